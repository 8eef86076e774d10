#include "opsmith/compiler/plugins.h"

#include <dlfcn.h>

#include <mutex>

#include "opsmith/base/files.h"
#include "opsmith/base/text.h"
#include "opsmith/compiler/plugin_files.h"
#include "opsmith/dsl/operator.h"

namespace opsmith {

using namespace detail;
namespace fs = std::filesystem;

namespace {

constexpr const char* kinds_of_file = "a .cpp file, a .py file or a shared library";

/// "0.1" of "0.1.0". Releases that share it lay their types out alike.
std::string_view series_of(std::string_view release) { return release.substr(0, release.rfind('.')); }

/// It reads the file, since loading it would run its code.
void check_release(const fs::path& library) {
  constexpr std::string_view own_mark = plugin_mark;
  constexpr std::string_view lead = own_mark.substr(0, own_mark.rfind(' ') + 1);
  const SharedBytes file = map_file(library);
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

void load_library(const fs::path& library) {
  // A library registers only when it is first opened, so later attempts have to be told what that one found.
  static std::map<void*, Error> refusals;
  static std::mutex mutex;
  check_release(library);
  const std::scoped_lock lock(mutex);
  void* handle = nullptr;
  try {
    register_all_or_none([&] {
      handle = dlopen(fs::absolute(library).c_str(), RTLD_NOW | RTLD_LOCAL);
      if (handle == nullptr) fail("cannot load it: {}", dlerror());
      if (const auto refusal = refusals.find(handle); refusal != refusals.end()) throw Error(refusal->second);
    });
  } catch (const Error& error) {
    if (handle != nullptr) refusals.emplace(handle, error);
    throw;
  }
}

}  // namespace

void load_operators(const fs::path& file) {
  if (std::error_code error; !fs::is_regular_file(file, error)) {
    fail("--ops: got {}, which is not a file; expected {}", file.string(), kinds_of_file);
  }
  const fs::path kind = file.extension();
  const bool is_source = kind == ".cpp" || kind == ".cc" || kind == ".cxx";
  const fs::path library =
      is_source ? compiled_plugin(file.string().starts_with('-') ? "." / file : file) : file;
  try {
    if (kind != ".py") {
      load_library(library);
    } else if (python_loader()) {
      register_all_or_none([&] { python_loader()(file); });
    } else {
      fail("got a .py file in a C++ program, expected it in Python or with the `opsmith` command");
    }
  } catch (const Error& error) {
    if (fs::path(error.location().file).filename() == file.filename()) throw;
    fail_at(error.location(), "--ops {}: {}", file.string(), error.message());
  }
}

}  // namespace opsmith
