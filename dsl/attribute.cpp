#include "opsmith/dsl/attribute.h"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "opsmith/base/text.h"

namespace opsmith {

using namespace detail;

namespace {

std::string_view trimmed(std::string_view text) {
  while (text.starts_with(' ')) text.remove_prefix(1);
  while (text.ends_with(' ')) text.remove_suffix(1);
  return text;
}

std::optional<Number> parse_number(std::string_view text) {
  if (text == "true" || text == "True") return 1;
  if (text == "false" || text == "False") return 0;
  if (text.starts_with('+')) text.remove_prefix(1);
  Number value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  return error == std::errc() && end == text.data() + text.size() ? std::optional(value) : std::nullopt;
}

/// Splits "[1, 2]" or "1,2" at the commas that are outside any inner brackets.
std::vector<Attribute> parse_list(std::string_view text) {
  text = trimmed(text);
  if (text.starts_with('[') && text.ends_with(']')) text = trimmed(text.substr(1, text.size() - 2));
  std::vector<Attribute> items;
  int depth = 0;
  size_t start = 0;
  for (size_t i = 0; !text.empty() && i <= text.size(); ++i) {
    if (i == text.size() || (text[i] == ',' && depth == 0)) {
      items.emplace_back(std::string(trimmed(text.substr(start, i - start))));
      start = i + 1;
    } else if (text[i] == '[' || text[i] == ']') {
      depth += text[i] == '[' ? 1 : -1;
    }
  }
  return items;
}

}  // namespace

std::string detail::enumerator_in(std::string_view signature) {
  // "… [with auto value = Mode::fast; …]", or "= (Mode)7" where there is no such enumerator.
  std::string_view value = signature.substr(signature.find("value = "));
  value = value.substr(0, value.find_first_of(";]"));
  const std::string_view name = value.substr(value.find_last_of(" :)") + 1);
  return is_identifier(name) ? std::string(name) : "";
}

Number Attribute::number(DType dtype) const {
  std::optional<Number> value;
  if (const auto* number = std::get_if<Number>(&value_)) value = *number;
  if (const auto* text = std::get_if<std::string>(&value_)) value = parse_number(trimmed(*text));
  if (is_float(dtype)) {
    if (value && std::isinf(convert(*value, dtype)) == std::isinf(*value)) return *value;
    fail("got `{}`, expected a number that {} holds", *this, dtype);
  }
  if (value && convert(*value, dtype) == *value) return *value;
  fail("got `{}`, expected {}", *this,
       dtype == boolean ? "true or false" : formatted("an integer that {} holds", dtype));
}

std::string Attribute::text() const {
  if (const auto* text = std::get_if<std::string>(&value_)) return *text;
  fail("got `{}`, expected a string", *this);
}

DType Attribute::dtype() const {
  if (const auto* text = std::get_if<std::string>(&value_)) return parse_dtype(*text);
  const Number position = number(u8);
  if (position >= std::size(all_dtypes) + std::size(narrow_dtypes)) {
    fail("got `{}`, expected one of {}", *this, joined(all_dtypes));
  }
  return static_cast<DType>(position);
}

int64_t Attribute::enumerator(const std::vector<std::string>& names) const {
  const auto* text = std::get_if<std::string>(&value_);
  if (text == nullptr) return static_cast<int64_t>(number(i64));
  const auto found = std::ranges::find(names, *text);
  if (found != names.end() && !text->empty()) return found - names.begin();
  std::vector<std::string> known = names;
  std::erase(known, "");
  fail("got `{}`, expected one of {}", *text, joined(known));
}

std::vector<Attribute> Attribute::items() const {
  if (const auto* list = std::get_if<std::vector<Attribute>>(&value_)) return *list;
  if (const auto* text = std::get_if<std::string>(&value_)) return parse_list(*text);
  return std::vector<Attribute>(1, *this);
}

bool operator==(const Attribute& a, const Attribute& b) {
  const auto* number = std::get_if<Number>(&a.value_);
  return a.value_ == b.value_ &&
         (number == nullptr || std::signbit(*number) == std::signbit(std::get<Number>(b.value_)));
}

std::string to_string(const Attribute& attribute) {
  if (const auto* list = std::get_if<std::vector<Attribute>>(&attribute.value_)) {
    return "[" + joined(*list) + "]";
  }
  if (const auto* text = std::get_if<std::string>(&attribute.value_)) return *text;
  const Number value = std::get<Number>(attribute.value_);
  if (convert(value, i64) == value) return formatted("{}", static_cast<int64_t>(value));
  if (convert(value, f32) == value) return formatted("{}", static_cast<float>(value));
  return formatted("{}", static_cast<double>(value));
}

}  // namespace opsmith
