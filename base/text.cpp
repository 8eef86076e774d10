#define FMT_HEADER_ONLY
#define XXH_INLINE_ALL
#include "opsmith/base/text.h"

#include <fmt/format.h>
#include <xxhash.h>

#include <algorithm>

namespace opsmith::detail {
namespace {

bool is_digit(char c) { return c >= '0' && c <= '9'; }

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

std::string content_hash(std::string_view bytes) {
  const XXH128_hash_t hash = XXH3_128bits(bytes.data(), bytes.size());
  return formatted("{:016x}{:016x}", hash.high64, hash.low64);
}

}  // namespace opsmith::detail
