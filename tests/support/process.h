#pragma once

#include <gmock/gmock.h>

#include <filesystem>
#include <string>

#include "opsmith/base/error.h"

namespace opsmith::testing {

/// A fresh folder that is removed at the end of its scope.
class TemporaryFolder {
 public:
  TemporaryFolder();
  ~TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;

  const std::filesystem::path& path() const { return path_; }
  void write(const std::string& name, const std::string& contents) const;
  std::string read(const std::string& name) const;

 private:
  std::filesystem::path path_;
};

struct Outcome {
  int status;
  std::string out;
  std::string err;
};

/// Runs a shell command in `folder`, with the build tree's command and pkg-config files on their paths.
Outcome run_shell(const TemporaryFolder& folder, const std::string& command);

/// The text of the `Error` that `action` throws.
template <class Action>
std::string error_from(const Action& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return "no error";
}

/// Expects `statement` to throw an `Error` that leads with this line and holds `words`.
#define EXPECT_ERROR_HERE(statement, words)                                  \
  EXPECT_THAT(                                                               \
      ::opsmith::testing::error_from([&] { static_cast<void>(statement); }), \
      ::testing::AllOf(::testing::StartsWith(to_string(Location()) + ": "), ::testing::HasSubstr(words)))

}  // namespace opsmith::testing
