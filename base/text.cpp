#define FMT_HEADER_ONLY
#define XXH_INLINE_ALL
#include "opsmith/base/text.h"

#include <fmt/format.h>
#include <xxhash.h>

#include <algorithm>
#include <mutex>
#include <numeric>
#include <set>
#include <utility>

namespace opsmith::detail {
namespace {

bool is_digit(char c) { return c >= '0' && c <= '9'; }

/// The fewest insertions, deletions and replacements that turn one into the other, ignoring case.
size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const unsigned char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j < row.size(); ++j) {
      const bool is_same = std::tolower(letter) == std::tolower(static_cast<unsigned char>(b[j - 1]));
      diagonal = std::exchange(row[j], std::min({row[j] + 1, row[j - 1] + 1, diagonal + (is_same ? 0 : 1)}));
    }
  }
  return row.back();
}

}  // namespace

std::string format_arguments(std::string_view pattern, fmt::format_args arguments) {
  return fmt::vformat(pattern, arguments);
}

std::string located(Location location, const std::string& message) {
  return location.known() ? formatted("{}: {}", location, message) : message;
}

bool is_identifier_character(char c) {
  return is_digit(c) || c == '_' || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
}

bool is_identifier(std::string_view text) {
  return !text.empty() && !is_digit(text[0]) && std::ranges::all_of(text, is_identifier_character);
}

std::string as_identifier(std::string_view text) {
  std::string name(text);
  std::ranges::replace_if(name, [](char c) { return !is_identifier_character(c); }, '_');
  return is_identifier(name) ? name : "t" + name;
}

std::string spelling_advice(std::string_view name, const std::vector<std::string>& names) {
  std::set<std::pair<size_t, std::string>> near;
  for (const std::string& other : names) near.emplace(edit_distance(name, other), other);
  std::vector<std::string> best;
  for (const auto& [distance, other] : near) {
    if (best.size() < 3 && distance <= (name.size() + 4) / 4) best.push_back("`" + other + "`");
  }
  return best.empty() ? "" : formatted("; did you mean {}?", joined(best, " or "));
}

void warn_once(const std::string& message) {
  static std::mutex mutex;
  static std::set<std::string> printed;
  const std::scoped_lock lock(mutex);
  if (printed.insert(message).second) std::fprintf(stderr, "opsmith: warning: %s\n", message.c_str());
}

std::string content_hash(std::string_view bytes) {
  const XXH128_hash_t hash = XXH3_128bits(bytes.data(), bytes.size());
  return formatted("{:016x}{:016x}", hash.high64, hash.low64);
}

}  // namespace opsmith::detail
