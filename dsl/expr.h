#pragma once

#include <memory>
#include <type_traits>
#include <vector>

#include "opsmith/base/dim.h"
#include "opsmith/base/dtype.h"
#include "opsmith/base/error.h"

namespace opsmith {

namespace detail {
struct ExprNode;
}

/// One element of a formula: a constant, a size, an index, an element of a tensor, or arithmetic on those.
///
/// Operands must have one dtype, and nothing is promoted. Literals, sizes and indices take the dtype of what
/// they meet. Alone, a literal is f32 or i32, and a size or an index is i64.
class Expr {
 public:
  template <class T>
    requires std::is_arithmetic_v<T>
  Expr(T literal)
      : Expr(static_cast<Number>(literal), std::is_floating_point_v<T> ? f32
                                           : std::is_same_v<T, bool>   ? boolean
                                                                       : i32) {}
  Expr(const Dim& size);

  DType dtype() const;

  friend Expr operator+(const Expr& a, const Expr& b);
  friend Expr operator-(const Expr& a, const Expr& b);
  friend Expr operator*(const Expr& a, const Expr& b);
  /// Integers round down, and give 0 for a divisor of 0.
  friend Expr operator/(const Expr& a, const Expr& b);
  /// `a - floor(a / b) * b` with no rounding on the way, so the sign is that of `b`. Integers give 0 for a
  /// divisor of 0.
  friend Expr operator%(const Expr& a, const Expr& b);
  friend Expr operator-(const Expr& a);

  friend Expr operator<(const Expr& a, const Expr& b);
  friend Expr operator<=(const Expr& a, const Expr& b);
  friend Expr operator>(const Expr& a, const Expr& b) { return b < a; }
  friend Expr operator>=(const Expr& a, const Expr& b) { return b <= a; }
  friend Expr operator==(const Expr& a, const Expr& b);
  friend Expr operator!=(const Expr& a, const Expr& b) { return !(a == b); }

  friend Expr operator&&(const Expr& a, const Expr& b);
  friend Expr operator||(const Expr& a, const Expr& b);
  friend Expr operator!(const Expr& a);
  friend Expr operator&(const Expr& a, const Expr& b);
  friend Expr operator|(const Expr& a, const Expr& b);
  friend Expr operator^(const Expr& a, const Expr& b);
  friend Expr operator~(const Expr& a);
  /// A count outside [0, bits) shifts everything out. Signed values shift their sign in from the left.
  friend Expr operator<<(const Expr& a, const Expr& count);
  friend Expr operator>>(const Expr& a, const Expr& count);

  explicit Expr(std::shared_ptr<const detail::ExprNode> node) : node_(std::move(node)) {}
  const detail::ExprNode* operator->() const { return node_.get(); }

 private:
  Expr(Number literal, DType fallback);

  std::shared_ptr<const detail::ExprNode> node_;
};

using Index = Expr;
using Indices = std::vector<Index>;

/// A constant of a definite dtype, converted as `convert` does.
Expr constant(Number value, DType dtype);
Expr cast(const Expr& x, DType dtype);
/// The same bits as another dtype of their width. A bool is a byte. A NaN may lose its sign and payload.
Expr bit_cast(const Expr& x, DType dtype);
/// Both sides are evaluated, which is safe: a read outside a tensor is clamped to its edge.
Expr select(const Expr& condition, const Expr& if_true, const Expr& if_false);

/// These pass a NaN through from either side.
Expr min(const Expr& a, const Expr& b);
Expr max(const Expr& a, const Expr& b);
Expr abs(const Expr& x);

Expr sqrt(const Expr& x);
Expr rsqrt(const Expr& x);
Expr exp(const Expr& x);
Expr expm1(const Expr& x);
Expr log(const Expr& x);
Expr log1p(const Expr& x);
Expr tanh(const Expr& x);
Expr sigmoid(const Expr& x);
Expr erf(const Expr& x);
Expr sin(const Expr& x);
Expr cos(const Expr& x);
Expr tan(const Expr& x);
Expr asin(const Expr& x);
Expr acos(const Expr& x);
Expr atan(const Expr& x);
Expr sinh(const Expr& x);
Expr cosh(const Expr& x);
Expr asinh(const Expr& x);
Expr acosh(const Expr& x);
Expr atanh(const Expr& x);
Expr atan2(const Expr& y, const Expr& x);
/// C's `pow` for floats. Integers wrap, and a negative power truncates toward 0.
Expr pow(const Expr& base, const Expr& exponent);

/// Whole numbers of the same dtype. `round` takes ties to even.
Expr floor(const Expr& x);
Expr ceil(const Expr& x);
Expr trunc(const Expr& x);
Expr round(const Expr& x);

std::string to_string(const Expr& expr);

}  // namespace opsmith
