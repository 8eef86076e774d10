#pragma once

// Quoting the user's own lines.

#include <map>
#include <vector>

#include "opsmith/base/error.h"

namespace opsmith::detail {

/// Reads each file once.
class SourceLines {
 public:
  /// Empty if the file cannot be read from here.
  std::string line_at(Location location);
  /// "# In file net.cpp:15:20/  the line/"
  std::string quoted(Location location);

 private:
  std::map<std::string, std::vector<std::string>> files_;
};

/// Each line with a caret under its call. `lines` are innermost first, and are shown outermost first.
std::string traceback(const std::vector<Location>& lines);

}  // namespace opsmith::detail
