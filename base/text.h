#pragma once

#include <fmt/core.h>

#include <string>
#include <string_view>
#include <type_traits>
#include <typeinfo>
#include <vector>

#include "opsmith/base/error.h"

namespace opsmith::detail {

std::string format_arguments(std::string_view pattern, fmt::format_args arguments);

template <class T>
decltype(auto) printable(const T& value) {
  if constexpr ((std::is_class_v<T> || std::is_enum_v<T>) && requires { to_string(value); }) {
    return to_string(value);
  } else {
    return value;
  }
}

/// `fmt::format`, extended to everything that has a `to_string`. fmt's body is compiled in one file only.
template <class... Arguments>
std::string formatted(std::string_view pattern, const Arguments&... arguments) {
  return [&](const auto&... values) {
    return format_arguments(pattern, fmt::make_format_args(values...));
  }(printable(arguments)...);
}

template <class Range>
std::string joined(const Range& items, std::string_view separator = ", ") {
  std::string text;
  std::string_view before;
  for (const auto& item : items) {
    text += formatted("{}{}", before, item);
    before = separator;
  }
  return text;
}

/// "file:line: message", or the message alone where the line is unknown.
std::string located(Location location, const std::string& message);

template <class... Arguments>
[[noreturn]] void fail_at(Location location, std::string_view pattern, const Arguments&... arguments) {
  throw Error(location, formatted(pattern, arguments...));
}

template <class... Arguments>
[[noreturn]] void fail(std::string_view pattern, const Arguments&... arguments) {
  throw Error(formatted(pattern, arguments...));
}

/// Runs `body`, and puts the caller's line and `subject` before any error.
template <class Body>
auto blaming(Location caller, std::string_view subject, const Body& body) {
  try {
    return body();
  } catch (const Error& error) {
    fail_at(caller, "{}: {}", subject, error.what());
  }
}

/// Runs `body`, and puts the caller's line and `prefix` before an error that has no line yet. One that a
/// caller may catch by its own class is left as it is.
template <class Body>
auto called_from(Location caller, std::string_view prefix, const Body& body) {
  try {
    return body();
  } catch (const Error& error) {
    if (error.location().known() || typeid(error) != typeid(Error)) throw;
    fail_at(caller, "{}{}", prefix, error.message());
  }
}

template <class Body>
auto called_from(Location caller, const Body& body) {
  return called_from(caller, "", body);
}

/// The enumerator at `name`'s position in `names`. `what` says what kind of thing it is, for the error.
template <class Enum, size_t count>
Enum parse_enum(std::string_view what, std::string_view name, const std::string_view (&names)[count]) {
  for (size_t i = 0; i < count; ++i) {
    if (names[i] == name) return static_cast<Enum>(i);
  }
  fail("got the {} `{}`, expected one of {}", what, name, joined(names));
}

/// "96 bytes", or "1.05 MB".
std::string size_text(int64_t bytes);

/// A line ends with LF, CR LF or CR.
std::vector<std::string> lines_of(std::string_view text);

bool is_identifier_character(char c);
/// Letters, digits and underscores, not starting with a digit.
bool is_identifier(std::string_view text);
/// The nearest thing to `text` that is an identifier.
std::string as_identifier(std::string_view text);

/// "; did you mean A or B?", or nothing if no name is near.
std::string spelling_advice(std::string_view name, const std::vector<std::string>& names);

/// Prints a line on stderr, unless this process has printed the same one before.
void warn_once(const std::string& message);

/// 32 hexadecimal digits of XXH3. It detects damage, not forgery.
std::string content_hash(std::string_view bytes);

}  // namespace opsmith::detail
