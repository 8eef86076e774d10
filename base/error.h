#pragma once

#include <source_location>
#include <stdexcept>
#include <string>

namespace opsmith {

/// A line of source code. As a defaulted parameter, `Location caller = {}`, it is the line of the call.
struct Location {
  Location(std::source_location where = std::source_location::current())
      : file(where.file_name()),
        line(static_cast<int>(where.line())),
        column(static_cast<int>(where.column())) {}
  Location(const char* file, int line, int column = 0) : file(file), line(line), column(column) {}

  /// For faults that no line of the user's is to blame for, such as a bad flag.
  static Location unknown() { return {"", 0}; }
  bool known() const { return line > 0; }

  const char* file;
  int line;
  int column;  // From 1, or 0 if it is not known.
};

std::string to_string(Location location);

/// A fault in the caller's input. `what()` leads with the caller's line where there is one.
class Error : public std::runtime_error {
 public:
  Error(Location location, const std::string& message);
  explicit Error(const std::string& message) : Error(Location::unknown(), message) {}

  Location location() const { return location_; }
  /// `what()` without the location.
  const char* message() const { return what() + message_start_; }

 private:
  Location location_;
  size_t message_start_;
};

/// A bug in opsmith: no input should cause one.
class InternalError : public std::logic_error {
 public:
  explicit InternalError(const std::string& message, Location where = {});
};

}  // namespace opsmith
