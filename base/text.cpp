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

/// The fewest insertions, deletions, replacements and swaps of neighbours that turn one into the other,
/// ignoring case.
size_t edit_distance(std::string_view a, std::string_view b) {
  const auto is_same = [&](size_t i, size_t j) {
    return std::tolower(static_cast<unsigned char>(a[i])) == std::tolower(static_cast<unsigned char>(b[j]));
  };
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  std::vector<size_t> last = row;
  std::vector<size_t> before_last = row;
  for (size_t i = 0; i < a.size(); ++i) {
    before_last.swap(last);
    last.swap(row);
    row[0] = i + 1;
    for (size_t j = 0; j < b.size(); ++j) {
      row[j + 1] = std::min({row[j] + 1, last[j + 1] + 1, last[j] + (is_same(i, j) ? 0 : 1)});
      if (i > 0 && j > 0 && is_same(i, j - 1) && is_same(i - 1, j)) {
        row[j + 1] = std::min(row[j + 1], before_last[j - 1] + 1);
      }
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

std::string size_text(int64_t bytes) {
  std::string text = formatted("{} bytes", bytes);
  auto amount = static_cast<double>(bytes);
  for (const char* unit : {"kB", "MB", "GB", "TB"}) {
    if (amount < 999.5) break;
    amount /= 1000;
    text = formatted("{:.3g} {}", amount, unit);
  }
  return text;
}

std::vector<std::string> lines_of(std::string_view text) {
  std::vector<std::string> lines;
  while (!text.empty()) {
    text.remove_prefix(lines.emplace_back(text.substr(0, text.find_first_of("\r\n"))).size());
    text.remove_prefix(text.starts_with("\r\n") ? 2 : std::min<size_t>(text.size(), 1));
  }
  return lines;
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
