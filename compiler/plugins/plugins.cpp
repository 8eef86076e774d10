#include "opsmith/compiler/plugins.h"

#include <dlfcn.h>

#include <mutex>
#include <set>

#include "opsmith/base/files.h"
#include "opsmith/base/text.h"
#include "opsmith/codegen/cache/cache.h"
#include "opsmith/compiler/plugins/plugin_files.h"
#include "opsmith/dsl/ir/operator.h"

namespace opsmith {

using namespace detail;
namespace fs = std::filesystem;

namespace {

constexpr const char* kinds_of_file = "a .cpp file, a .py file or a shared library";

/// "0.1" of "0.1.0". Releases that share it lay their types out alike.
std::string_view series_of(std::string_view release) { return release.substr(0, release.rfind('.')); }

/// It reads the file, since loading it would run its code.
void check_release(const SharedBytes& file) {
  constexpr std::string_view own_mark = plugin_mark;
  constexpr std::string_view lead = own_mark.substr(0, own_mark.rfind(' ') + 1);
  if (!file.bytes.starts_with("\177ELF")) fail("got some other kind of file, expected {}", kinds_of_file);
  size_t place = file.bytes.find(lead);
  if (place == std::string_view::npos) {
    fail(
        "got a library with no opsmith operators in it, expected one that is built with <opsmith/opsmith.h>");
  }
  for (; place != std::string_view::npos; place = file.bytes.find(lead, place + 1)) {
    std::string_view release = file.bytes.substr(place + lead.size(), 20);
    release = release.substr(0, release.find_first_not_of("0123456789."));
    if (!release.empty() && series_of(release) != series_of(OPSMITH_VERSION)) {
      fail("got a plugin that was built with opsmith {}, expected {}.x; build it again with this release, {}",
           release, series_of(OPSMITH_VERSION), OPSMITH_VERSION);
    }
  }
}

/// The loader never opens one name twice, even if its file is another by now. So each later version of a
/// library gets another spelling of its path, with one more `./`.
fs::path unused_spelling(const fs::path& library) {
  static std::map<fs::path, int> versions;
  fs::path folder = library.parent_path();
  for (int earlier = versions[library]++; earlier > 0; --earlier) folder /= ".";
  return folder / library.filename();
}

/// What a library registered when it was opened, since that happens only once; or why it was refused.
using Outcome = std::variant<Operators, Error>;

Operators load_library(const std::string& file, const fs::path& library) {
  static auto& outcomes = *new std::map<std::string, Outcome>;  // By contents. Plugins may end before it.
  static std::set<void*> handles;
  const SharedBytes contents = map_file(library);
  check_release(contents);
  const std::string hash = content_hash(contents.bytes);
  if (const auto known = outcomes.find(hash); known != outcomes.end()) {
    if (const Error* refusal = std::get_if<Error>(&known->second)) throw Error(*refusal);
    return register_file(file, [&] { register_again(std::get<Operators>(known->second)); });
  }
  void* handle = nullptr;
  try {
    Operators own = register_file(file, [&] {
      handle = dlopen(unused_spelling(fs::absolute(library)).c_str(), RTLD_NOW | RTLD_LOCAL);
      if (handle == nullptr) fail("cannot load it: {}", dlerror());
      if (!handles.insert(handle).second) {
        fail("got a library that was written over while it was loaded, expected a new file in its place");
      }
    });
    outcomes.emplace(hash, own);
    return own;
  } catch (const Error& error) {
    if (handle != nullptr) outcomes.emplace(hash, error);
    throw;
  }
}

Operators load_script(const std::string& file) {
  static auto& last_run = *new std::map<std::string, Operators>;
  if (!python_loader()) {
    fail("got a .py file in a C++ program, expected it in Python or with the `opsmith` command");
  }
  Operators own = register_file(file, [&] {
    if (!python_loader()(file)) register_again(last_run.at(file));
  });
  last_run[file] = own;
  return own;
}

Operators load_file(const fs::path& file, const std::optional<fs::path>& cache_dir) {
  if (std::error_code error; !fs::is_regular_file(file, error)) {
    fail("--ops: got {}, which is not a file; expected {}", file.string(), kinds_of_file);
  }
  const fs::path kind = file.extension();
  Operators own;
  const auto load = [&](const fs::path& code) {
    try {
      own = kind == ".py" ? load_script(fs::canonical(file)) : load_library(fs::canonical(file), code);
    } catch (const Error& error) {
      if (fs::path(error.location().file).filename() == file.filename()) throw;
      fail_at(error.location(), "--ops {}: {}", file.string(), error.message());
    }
  };
  if (kind == ".cpp" || kind == ".cc" || kind == ".cxx") {
    with_compiled_plugin(file.string().starts_with('-') ? "." / file : file, cache_directory(cache_dir),
                         load);
  } else {
    load(file);
  }
  return own;
}

}  // namespace

Operators detail::load_operator_files(const std::vector<fs::path>& files,
                                      const std::optional<fs::path>& cache_dir) {
  if (files.empty()) return current_operators();
  static std::recursive_mutex mutex;  // A `.py` file may load others.
  const std::scoped_lock lock(mutex);
  std::vector<Operators> loaded;
  for (const fs::path& file : files) {
    const Operators own = load_file(file, cache_dir);
    for (const Operators& earlier : loaded) refuse_conflicts(earlier, own);
    loaded.push_back(own);
  }
  return current_operators();
}

void load_operators(const fs::path& file) { load_operator_files({file}, std::nullopt); }

}  // namespace opsmith
