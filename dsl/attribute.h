#pragma once

#include <concepts>
#include <limits>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "opsmith/base/dtype.h"

namespace opsmith {

namespace detail {

/// The enumerator's own name, as the compiler spells it in a signature; empty if `value` has none.
std::string enumerator_in(std::string_view signature);

template <auto value>
std::string enumerator_name() {
  return enumerator_in(__PRETTY_FUNCTION__);
}

/// The names of an enum's values from 0 to 63, by value.
template <class Enum>
const std::vector<std::string>& enumerator_names() {
  static const std::vector<std::string> names = []<size_t... value>(std::index_sequence<value...>) {
    return std::vector<std::string>{enumerator_name<static_cast<Enum>(value)>()...};
  }(std::make_index_sequence<64>());
  return names;
}

template <class T>
inline constexpr bool is_optional = false;
template <class T>
inline constexpr bool is_optional<std::optional<T>> = true;

template <class T>
concept List =
    requires { typename T::value_type; } && std::derived_from<T, std::vector<typename T::value_type>>;

}  // namespace detail

/// The value of an operator's attribute: a number, a text or a list. It converts to the type of the parameter
/// that it is passed to, and a text is parsed as that type.
class Attribute {
 public:
  template <class T>
    requires std::is_arithmetic_v<T>
  Attribute(T number) : value_(static_cast<Number>(number)) {}
  template <class T>
    requires std::is_enum_v<T>
  Attribute(T enumerator) : value_(static_cast<Number>(enumerator)) {}
  Attribute(const char* text) : value_(std::string(text)) {}
  Attribute(std::string text) : value_(std::move(text)) {}
  Attribute(std::initializer_list<Attribute> items) : value_(std::vector<Attribute>(items)) {}
  template <class T>
  Attribute(const std::vector<T>& items) : value_(std::vector<Attribute>(items.begin(), items.end())) {}

  /// Throws if the value does not fit `T`: a bool, a number, a string, an enum, or a vector or optional of
  /// those.
  template <class T>
  T as() const {
    if constexpr (detail::is_optional<T>) {
      return as<typename T::value_type>();
    } else if constexpr (detail::List<T>) {
      T list;
      for (const Attribute& item : items()) list.push_back(item.as<typename T::value_type>());
      return list;
    } else if constexpr (std::is_same_v<T, DType>) {
      return dtype();
    } else if constexpr (std::is_enum_v<T>) {
      return static_cast<T>(enumerator(detail::enumerator_names<T>()));
    } else if constexpr (std::is_same_v<T, Number>) {
      return number(f64);
    } else if constexpr (std::is_arithmetic_v<T>) {
      return static_cast<T>(number(dtype_of<T>()));
    } else {
      static_assert(std::is_same_v<T, std::string>,
                    "an attribute is a bool, a number, a std::string, an enum, or a vector of those");
      return text();
    }
  }

  friend std::string to_string(const Attribute& attribute);
  /// Whether both were written alike. 0 is not -0, and a text is not the number that it spells.
  friend bool operator==(const Attribute& a, const Attribute& b);

 private:
  Number number(DType dtype) const;
  std::string text() const;
  DType dtype() const;
  int64_t enumerator(const std::vector<std::string>& names) const;
  std::vector<Attribute> items() const;

  std::variant<Number, std::string, std::vector<Attribute>> value_;
};

using Attributes = std::map<std::string, Attribute>;

}  // namespace opsmith
