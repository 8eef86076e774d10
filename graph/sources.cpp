#include "opsmith/graph/sources.h"

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <ranges>
#include <sstream>

#include "opsmith/base/text.h"

namespace opsmith::detail {
namespace {

std::string place_of(Location location) {
  return formatted("# In file {}{}", location, location.column > 0 ? formatted(":{}", location.column) : "");
}

}  // namespace

std::string SourceLines::line_at(Location location) {
  if (!location.known()) return "";
  const auto [file, is_new] = files_.try_emplace(location.file);
  if (std::error_code ignored; is_new && std::filesystem::is_regular_file(location.file, ignored)) {
    std::ostringstream text;
    text << std::ifstream(location.file).rdbuf();
    file->second = lines_of(text.str());
  }
  return location.line <= std::ssize(file->second) ? file->second[location.line - 1] : "";
}

std::string SourceLines::quoted(Location location) {
  const std::string line = line_at(location);
  return place_of(location) + (line.empty() ? "" : "/" + line + "/");
}

std::string traceback(const std::vector<Location>& lines) {
  SourceLines sources;
  std::string text = "Traceback, innermost call last:\n";
  for (const Location& location : lines | std::views::reverse) {
    if (!location.known()) continue;
    text += place_of(location) + "\n";
    const std::string line = sources.line_at(location);
    if (line.empty()) continue;
    std::string margin =
        line.substr(0, location.column > 0 ? location.column - 1 : line.find_first_not_of(" \t"));
    std::ranges::replace_if(margin, [](char c) { return c != '\t'; }, ' ');
    text += formatted("{}\n{}^\n", line, margin);
  }
  return text;
}

}  // namespace opsmith::detail
