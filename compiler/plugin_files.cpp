#include "opsmith/compiler/plugin_files.h"

#include <dlfcn.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <iostream>
#include <iterator>
#include <sstream>

#include "opsmith/base/files.h"
#include "opsmith/base/text.h"
#include "opsmith/codegen/cache.h"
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

/// A hash of every file that a compiler's dependency listing names, so that editing a header counts too.
std::string hash_of_sources(const std::string& listing) {
  std::string contents;
  std::string path;
  for (size_t i = listing.find(':') + 1; i < listing.size(); ++i) {
    const bool is_escape = listing[i] == '\\' || (listing[i] == '$' && listing[i + 1] == '$');
    const char c = is_escape ? listing[++i] : listing[i];
    if (c != '\n' && (c != ' ' || is_escape)) {
      path += c;
    } else if (!path.empty()) {
      contents += fs::exists(path) ? content_hash(read_file(path)) : "gone";
      path.clear();
    }
  }
  return content_hash(contents);
}

}  // namespace

fs::path own_prefix() {
  Dl_info library = {};
  dladdr(reinterpret_cast<void*>(&own_prefix), &library);
  return fs::canonical(library.dli_fname).parent_path().parent_path();
}

fs::path compiled_plugin(const fs::path& source) {
  const fs::path prefix = own_prefix();
  std::istringstream compiler(environment("CXX").empty() ? "c++" : environment("CXX"));
  std::vector<std::string> command{std::istream_iterator<std::string>(compiler), {}};
  command.insert(command.end(), {"-std=c++20", "-shared", "-fPIC", "-I", prefix / "include", source.string(),
                                 "-L", prefix / "lib", "-lopsmith", "-lopsmith_runtime"});
  const fs::path directory = cache_directory() / "ops";
  const std::string key =
      content_hash(formatted("{} {} {}", version(), fs::absolute(source).string(), joined(command)));
  const auto library_for = [&](const std::string& listing) {
    return directory / formatted("{}-{}.so", key, hash_of_sources(listing));
  };

  const std::string listing_name = key + ".d";
  std::error_code ignored;
  fs::path previous =
      fs::exists(directory / listing_name, ignored) ? library_for(read_file(directory / listing_name)) : "";
  if (fs::exists(previous, ignored)) return previous;

  if (isatty(STDERR_FILENO) != 0) std::cerr << "opsmith: compiling " << source.string() << "\n";
  const fs::path output = temporary_name(directory);
  const fs::path listing_file = temporary_name(directory);
  write_files(directory, {{listing_file.filename(), ""}});
  command.insert(command.end(), {"-o", output, "-MMD", "-MT", "sources", "-MF", listing_file});
  if (!run_program(command)) {
    fs::remove(listing_file, ignored);
    fail("{} does not compile; the compiler's messages are above", source.string());
  }
  fs::path library = library_for(read_file(listing_file));
  fs::rename(output, library);
  fs::rename(listing_file, directory / listing_name);
  return library;
}

std::function<void(const fs::path&)>& python_loader() {
  static std::function<void(const fs::path&)> loader;
  return loader;
}

}  // namespace opsmith::detail
