// The operators and functions that formulas are written with. They check and settle dtypes.

#include "opsmith/dsl/expr.h"

#include "opsmith/base/bits.h"
#include "opsmith/base/text.h"
#include "opsmith/dsl/ir/expr_node.h"

namespace opsmith {

using namespace detail;

namespace {

DType common_dtype(const Expr& a, const Expr& b) {
  if (a->is_literal && b->is_literal) {
    const auto rank = [](DType dtype) { return (is_float(dtype) ? 100 : 0) + size_of(dtype); };
    return rank(a.dtype()) >= rank(b.dtype()) ? a.dtype() : b.dtype();
  }
  if (!is_adaptable(a) && is_adaptable(b)) return common_dtype(b, a);
  if (a->op == Op::size) return is_float(b.dtype()) || b.dtype() == u64 ? b.dtype() : i64;
  if (a->is_literal && b->op == Op::size) return common_dtype(b, a);
  return b.dtype();
}

std::vector<Expr> matched(std::string_view name, const Expr& a, const Expr& b) {
  const DType dtype = common_dtype(a, b);
  // Narrowing an index to meet a small integer could change it, so the integer widens instead.
  const bool has_size = a->op == Op::size || b->op == Op::size;
  const auto settle = [&](const Expr& x) {
    return has_size && is_integer(x.dtype()) ? cast(x, dtype) : adapted(x, dtype);
  };
  std::vector<Expr> operands = {settle(a), settle(b)};
  if (operands[0].dtype() != operands[1].dtype()) {
    fail("`{}`: got {} and {}, expected one dtype; convert one with cast(value, {})", name, a.dtype(),
         b.dtype(), dtype);
  }
  return operands;
}

Expr checked(Op op, std::vector<Expr> operands) {
  if (!traits(op).operands.contains(operands[0].dtype())) {
    fail("`{}`: got {}, expected {}", traits(op).name, operands[0].dtype(), traits(op).operands.name);
  }
  return make(op, std::move(operands));
}

Expr unary(Op op, const Expr& x) {
  const bool takes_only_floats = !traits(op).operands.contains(i64);
  return checked(op,
                 {takes_only_floats && is_adaptable(x) && !is_float(x.dtype()) ? cast(x, f32) : typed(x)});
}

Expr binary(Op op, const Expr& a, const Expr& b) { return checked(op, matched(traits(op).name, a, b)); }

Expr condition_of(std::string_view name, const Expr& x) {
  if (x.dtype() != boolean) fail("`{}`: got {}, expected a boolean, such as `value != 0`", name, x.dtype());
  return typed(x);
}

}  // namespace

Expr operator+(const Expr& a, const Expr& b) { return binary(Op::add, a, b); }
Expr operator-(const Expr& a, const Expr& b) { return binary(Op::subtract, a, b); }
Expr operator*(const Expr& a, const Expr& b) { return binary(Op::multiply, a, b); }
Expr operator/(const Expr& a, const Expr& b) { return binary(Op::divide, a, b); }
Expr operator-(const Expr& a) { return unary(Op::negate, a); }

Expr operator%(const Expr& a, const Expr& b) { return binary(Op::modulo, a, b); }

Expr operator<(const Expr& a, const Expr& b) { return binary(Op::less, a, b); }
Expr operator<=(const Expr& a, const Expr& b) { return binary(Op::less_equal, a, b); }
Expr operator==(const Expr& a, const Expr& b) { return binary(Op::equal, a, b); }

Expr operator&&(const Expr& a, const Expr& b) { return condition_of("&&", a) & condition_of("&&", b); }
Expr operator||(const Expr& a, const Expr& b) { return condition_of("||", a) | condition_of("||", b); }
Expr operator!(const Expr& a) { return ~condition_of("!", a); }
Expr operator&(const Expr& a, const Expr& b) { return binary(Op::bit_and, a, b); }
Expr operator|(const Expr& a, const Expr& b) { return binary(Op::bit_or, a, b); }
Expr operator^(const Expr& a, const Expr& b) { return binary(Op::bit_xor, a, b); }
Expr operator~(const Expr& a) { return unary(Op::bit_not, a); }
Expr operator<<(const Expr& a, const Expr& count) { return binary(Op::shift_left, a, count); }
Expr operator>>(const Expr& a, const Expr& count) { return binary(Op::shift_right, a, count); }

Expr select(const Expr& condition, const Expr& if_true, const Expr& if_false) {
  const std::vector<Expr> values = matched("select", if_true, if_false);
  return make(Op::select, {condition_of("select", condition), values[0], values[1]});
}

Expr bit_cast(const Expr& x, DType dtype) {
  const auto width = [](DType each) { return each == boolean ? 8 : bit_width(each); };
  if (width(x.dtype()) != width(dtype)) {
    fail("`bit_cast`: got {} and {}, expected dtypes of one width", x.dtype(), dtype);
  }
  if (x.dtype() == dtype) return typed(x);
  if (x.dtype() == boolean) return bit_cast(cast(x, u8), dtype);
  return dtype == boolean ? cast(bit_cast(x, u8), boolean) : bitcast(typed(x), dtype);
}

Expr min(const Expr& a, const Expr& b) { return binary(Op::min, a, b); }
Expr max(const Expr& a, const Expr& b) { return binary(Op::max, a, b); }
Expr abs(const Expr& x) { return x->op == Op::size ? max(x, -x) : unary(Op::abs, x); }

Expr sqrt(const Expr& x) { return unary(Op::sqrt, x); }
Expr rsqrt(const Expr& x) { return unary(Op::rsqrt, x); }
Expr exp(const Expr& x) { return unary(Op::exp, x); }
Expr expm1(const Expr& x) { return unary(Op::expm1, x); }
Expr log(const Expr& x) { return unary(Op::log, x); }
Expr log1p(const Expr& x) { return unary(Op::log1p, x); }
Expr tanh(const Expr& x) { return unary(Op::tanh, x); }
Expr sigmoid(const Expr& x) { return unary(Op::sigmoid, x); }
Expr erf(const Expr& x) { return unary(Op::erf, x); }
Expr sin(const Expr& x) { return unary(Op::sin, x); }
Expr cos(const Expr& x) { return unary(Op::cos, x); }
Expr tan(const Expr& x) { return unary(Op::tan, x); }
Expr asin(const Expr& x) { return unary(Op::asin, x); }
Expr acos(const Expr& x) { return unary(Op::acos, x); }
Expr atan(const Expr& x) { return unary(Op::atan, x); }
Expr sinh(const Expr& x) { return unary(Op::sinh, x); }
Expr cosh(const Expr& x) { return unary(Op::cosh, x); }
Expr asinh(const Expr& x) { return unary(Op::asinh, x); }
Expr acosh(const Expr& x) { return unary(Op::acosh, x); }
Expr atanh(const Expr& x) { return unary(Op::atanh, x); }
Expr atan2(const Expr& y, const Expr& x) { return binary(Op::atan2, y, x); }
Expr pow(const Expr& base, const Expr& exponent) { return binary(Op::pow, base, exponent); }

Expr floor(const Expr& x) { return unary(Op::floor, x); }
Expr ceil(const Expr& x) { return unary(Op::ceil, x); }
Expr trunc(const Expr& x) { return unary(Op::trunc, x); }
Expr round(const Expr& x) { return unary(Op::round, x); }

}  // namespace opsmith
