#include "opsmith/compiler/plugins/plugin_files.h"

#include <dlfcn.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <iostream>
#include <iterator>
#include <sstream>

#include "opsmith/base/files.h"
#include "opsmith/base/text.h"
#include "opsmith/codegen/cache/cache.h"
#include "opsmith/runtime/context.h"

namespace opsmith::detail {

namespace fs = std::filesystem;

namespace {

/// Returns whether the program succeeded. What it prints goes to stderr.
bool run_program(std::vector<std::string> words) {
  std::vector<char*> arguments(words.size() + 1);
  for (size_t i = 0; i < words.size(); ++i) arguments[i] = words[i].data();
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, STDERR_FILENO, STDOUT_FILENO);
  pid_t child = 0;
  const int error = posix_spawnp(&child, arguments[0], &actions, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) {
    fail("cannot run `{}`: {}; expected a C++20 compiler there or in CXX, or operators in a shared library",
         words[0], std::generic_category().message(error));
  }
  int status = 0;
  return waitpid(child, &status, 0) == child && WIFEXITED(status) && WEXITSTATUS(status) == 0;
}

/// A folder that only this user can enter, for as long as this lives.
class ScratchFolder {
 public:
  ScratchFolder() {
    const std::string parent = environment("TMPDIR");
    std::string name = fs::path(parent.empty() ? "/tmp" : parent) / "opsmith-XXXXXX";
    if (mkdtemp(name.data()) == nullptr) {
      fail("cannot make {}: {}; expected a folder that can be written to in TMPDIR", name,
           std::generic_category().message(errno));
    }
    path_ = name;
  }
  ~ScratchFolder() {
    std::error_code ignored;
    fs::remove_all(path_, ignored);
  }
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;

  fs::path operator/(const std::string& name) const { return path_ / name; }

 private:
  fs::path path_;
};

/// Every file that a compiler's dependency listing names, as it is at one moment.
struct Sources {
  explicit Sources(std::string_view listing) {
    std::string path;
    for (size_t i = listing.find(':') + 1; i < listing.size(); ++i) {
      const bool is_escape = i + 1 < listing.size() && (listing[i] == '\\' || listing.substr(i, 2) == "$$");
      const char c = is_escape ? listing[++i] : listing[i];
      if (c != '\n' && (c != ' ' || is_escape)) {
        path += c;
      } else if (!path.empty()) {
        std::error_code is_gone;
        times.push_back(fs::last_write_time(path, is_gone));
        hash = content_hash(hash + (is_gone ? "gone" : content_hash(read_file(path))));
        path.clear();
      }
    }
  }
  bool operator==(const Sources&) const = default;

  std::string hash;
  std::vector<fs::file_time_type> times;  // These show an edit that was undone.
};

std::vector<std::string> compiler_command(const fs::path& source) {
  std::istringstream compiler(environment("CXX").empty() ? "c++" : environment("CXX"));
  std::vector<std::string> command{std::istream_iterator<std::string>(compiler), {}};
  // With its symbols visible, a plugin would share its inline variables with the versions loaded before it.
  command.insert(command.end(), {"-std=c++20", "-fPIC", "-fvisibility=hidden", "-I", own_prefix() / "include",
                                 source.string()});
  return command;
}

/// Covers all that decides which files a compile reads.
std::string key_of(const std::vector<std::string>& command, const fs::path& source) {
  std::string key = formatted("{} {} {}", version(), fs::absolute(source).string(), joined(command));
  for (const char* variable : {"CPATH", "CPLUS_INCLUDE_PATH"}) key += "\n" + environment(variable);
  return content_hash(key);
}

std::string library_name(const std::string& key, const Sources& sources) {
  return formatted("{}-{}.so", key, sources.hash);
}

/// A library in the cache ends with its own hash. A damaged one is a miss.
std::optional<fs::path> cached_library(const KernelCache& cache, const std::string& key) {
  try {
    const std::string name = library_name(key, Sources(cache.map(KernelCache::plugins, key + ".d").bytes));
    const SharedBytes file = cache.map(KernelCache::plugins, name);
    const bool is_whole =
        file.bytes.ends_with(content_hash(file.bytes.substr(0, file.bytes.size() - key.size())));
    return is_whole ? std::optional(cache.path_of(KernelCache::plugins, name)) : std::nullopt;
  } catch (const Error&) {
    return std::nullopt;
  }
}

}  // namespace

fs::path own_prefix() {
  Dl_info library = {};
  dladdr(reinterpret_cast<void*>(&own_prefix), &library);
  return fs::canonical(library.dli_fname).parent_path().parent_path();
}

void with_compiled_plugin(const fs::path& source, const fs::path& cache_folder,
                          const std::function<void(const fs::path&)>& load) {
  const KernelCache cache(cache_folder);
  const std::vector<std::string> command = compiler_command(source);
  const std::string key = key_of(command, source);
  if (const std::optional<fs::path> library = cached_library(cache, key)) {
    load(*library);
    return;
  }

  if (isatty(STDERR_FILENO) != 0) std::cerr << "opsmith: compiling " << source.string() << "\n";
  const auto compile_with = [&](std::vector<std::string> flags) {
    flags.insert(flags.begin(), command.begin(), command.end());
    if (!run_program(flags)) fail("{} does not compile; the compiler's messages are above", source.string());
  };
  // The listing comes first, so that a file which is saved during the compile is noticed.
  const ScratchFolder scratch;
  compile_with({"-M", "-MT", "sources", "-MF", scratch / "before.d"});
  const std::string listing = read_file(scratch / "before.d");
  const Sources before(listing);
  const std::string name = library_name(key, before);
  compile_with({"-shared", "-L", own_prefix() / "lib", "-lopsmith", "-lopsmith_runtime", "-o", scratch / name,
                "-MD", "-MT", "sources", "-MF", scratch / "after.d"});

  const std::string library = read_file(scratch / name);
  const bool is_kept = Sources(read_file(scratch / "after.d")) == before &&
                       cache.store(KernelCache::plugins, {name, library + content_hash(library)}) &&
                       cache.store(KernelCache::plugins, {key + ".d", listing});
  load(is_kept ? cache.path_of(KernelCache::plugins, name) : scratch / name);
  cache.trim(cache_limit_bytes());
}

std::function<bool(const fs::path&)>& python_loader() {
  static std::function<bool(const fs::path&)> loader;
  return loader;
}

}  // namespace opsmith::detail
