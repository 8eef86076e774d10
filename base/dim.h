#pragma once

#include <concepts>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace opsmith {

namespace detail {
struct Polynomial;
}

/// The values of symbolic sizes, by name.
using Sizes = std::map<std::string, int64_t, std::less<>>;

/// A size: a constant, a named symbol that is known only at run time, or an expression over those.
///
/// Expressions are kept in a normal form, so `==` sees that `2 * (n + 1)` is `n + n + 2`.
/// It answers "always equal?": two different symbols compare unequal, though they may agree at run time.
class Dim {
 public:
  Dim() = default;
  template <std::integral T>
  Dim(T value) : constant_(static_cast<int64_t>(value)) {}
  /// A symbol, which stands for any size from 0 up. Its name is a C identifier.
  explicit Dim(std::string_view symbol);

  bool is_constant() const { return terms_ == nullptr; }
  /// The value, if it is known at compile time.
  std::optional<int64_t> constant() const { return is_constant() ? std::optional(constant_) : std::nullopt; }
  /// The value, given those of the symbols. Throws if one is missing, or on overflow.
  int64_t evaluate(const Sizes& sizes = {}) const;
  /// The symbols used, each once.
  std::vector<std::string> symbols() const;

  friend bool operator==(const Dim& a, const Dim& b);
  friend Dim operator+(const Dim& a, const Dim& b);
  friend Dim operator-(const Dim& a, const Dim& b);
  friend Dim operator*(const Dim& a, const Dim& b);
  /// Rounds down. A divisor below 1 counts as 1, so that sizes derived from an empty tensor stay harmless.
  friend Dim operator/(const Dim& a, const Dim& b);
  friend Dim operator%(const Dim& a, const Dim& b) { return a - (b * (a / b)); }
  friend Dim operator-(const Dim& a) { return Dim() - a; }

 private:
  friend struct detail::Polynomial;
  int64_t constant_ = 0;
  std::shared_ptr<const detail::Polynomial> terms_;
};

Dim min(const Dim& a, const Dim& b);
Dim max(const Dim& a, const Dim& b);
/// `a / b`, rounded up.
Dim ceil_div(const Dim& a, const Dim& b);

std::string to_string(const Dim& dim);
/// Reads what `to_string` writes, such as `2*n + min(m, 8)`.
Dim parse_dim(std::string_view text);

}  // namespace opsmith
