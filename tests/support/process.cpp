#include "support/process.h"

#include <sys/wait.h>

#include <cstdlib>

#include "opsmith/base/files.h"

namespace opsmith::testing {

namespace fs = std::filesystem;

TemporaryFolder::TemporaryFolder() : path_(detail::temporary_name(fs::temp_directory_path())) {
  fs::create_directories(path_);
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

void TemporaryFolder::write(const std::string& name, const std::string& contents) const {
  detail::write_files(path_, {{name, contents}});
}

std::string TemporaryFolder::read(const std::string& name) const { return detail::read_file(path_ / name); }

Outcome run_shell(const TemporaryFolder& folder, const std::string& command) {
  const TemporaryFolder logs;
  logs.write("script", "set -e\nexport PATH='" BUILD_DIR "/bin':\"$PATH\" PKG_CONFIG_PATH='" BUILD_DIR
                       "/lib/pkgconfig'\ncd '" +
                           folder.path().string() + "'\nexport OPSMITH_CACHE_DIR=\"$PWD/cache\"\n" + command +
                           "\n");
  const std::string at = "'" + logs.path().string() + "'";
  const std::string line = "sh " + at + "/script >" + at + "/out 2>" + at + "/err";
  const int status =
      std::system(line.c_str());  // NOLINT(bugprone-command-processor): as a user would run it.
  return {WIFEXITED(status) ? WEXITSTATUS(status) : -1, logs.read("out"), logs.read("err")};
}

}  // namespace opsmith::testing
