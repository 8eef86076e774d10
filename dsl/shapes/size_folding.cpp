#include "opsmith/dsl/shapes/size_folding.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "opsmith/base/bits.h"
#include "opsmith/dsl/ir/expr_node.h"
#include "opsmith/dsl/ir/semantics.h"

namespace opsmith::detail {
namespace {

/// A value as a fraction. A bool is 0 or 1. Sizes are taken to be small enough for the dtype to hold them.
struct Ratio {
  Dim top;
  int64_t bottom = 1;

  /// A float rounds any other, though never as far as the next whole number.
  bool is_exact() const { return std::has_single_bit(static_cast<uint64_t>(bottom)); }
};
using MaybeRatio = std::optional<Ratio>;

constexpr int64_t largest_bottom = 1024;

MaybeRatio ratio_of_constant(Number value) {
  for (int64_t bottom = 1; bottom <= largest_bottom; bottom *= 2) {
    const Number top = value * bottom;
    if (top == std::floor(top) && std::abs(top) < 1 << 30) return Ratio{static_cast<int64_t>(top), bottom};
  }
  return std::nullopt;
}

Dim is_positive(const Dim& dim) { return min(max(dim, 0), 1); }

MaybeRatio rounded(Op op, const Ratio& x) {
  if (x.bottom == 1) return x;
  if (op == Op::ceil) return Ratio{ceil_div(x.top, x.bottom)};
  const bool is_floor = op == Op::floor || (op == Op::trunc && proves_nonnegative(x.top));
  return is_floor ? MaybeRatio(Ratio{x.top / x.bottom}) : std::nullopt;
}

MaybeRatio quotient(const Ratio& a, const Ratio& b, DType dtype) {
  const int64_t divisor = b.top.constant().value_or(0);
  const int64_t sign = divisor < 0 ? -1 : 1;
  if (!is_float(dtype)) {
    if (divisor != 0) return Ratio{(sign * a.top) / (sign * divisor)};
    return proves_nonnegative(b.top) ? MaybeRatio(Ratio{(a.top / b.top) * min(b.top, 1)}) : std::nullopt;
  }
  if (divisor == 0 || std::abs(divisor) > largest_bottom) return std::nullopt;
  return Ratio{sign * a.top * b.bottom, sign * divisor * a.bottom};
}

MaybeRatio ratio_of(const Expr& node, const std::vector<Ratio>& operands) {
  if (node->op == Op::constant) return ratio_of_constant(node->value);
  if (node->op == Op::size) return Ratio{node->size};
  const DType dtype = node.dtype();
  if (operands.empty() ||
      (dtype != i32 && dtype != i64 && dtype != f32 && dtype != f64 && dtype != boolean)) {
    return std::nullopt;
  }
  const Ratio& a = operands.front();
  const Ratio& b = operands.back();
  if (node->op == Op::floor || node->op == Op::ceil || node->op == Op::trunc) return rounded(node->op, a);
  if (node->op == Op::cast && is_integer(dtype)) return rounded(Op::trunc, a);
  if (!std::ranges::all_of(operands, &Ratio::is_exact) || a.bottom * b.bottom > largest_bottom) {
    return std::nullopt;
  }
  const int64_t bottom = a.bottom * b.bottom;
  const Dim x = a.top * b.bottom;
  const Dim y = b.top * a.bottom;
  const auto if_bool = [&](const Dim& dim) {
    return dtype == boolean ? MaybeRatio(Ratio{dim}) : std::nullopt;
  };
  switch (node->op) {
    case Op::cast: return dtype == boolean ? Ratio{is_positive(max(x, -x))} : a;
    case Op::add: return Ratio{x + y, bottom};
    case Op::subtract: return Ratio{x - y, bottom};
    case Op::multiply: return Ratio{a.top * b.top, bottom};
    case Op::divide: return quotient(a, b, dtype);
    case Op::modulo:
      return proves_at_most(is_float(dtype) ? 1 : 0, y) ? MaybeRatio(Ratio{(x % y) * min(y, 1), bottom})
                                                        : std::nullopt;
    case Op::min: return Ratio{min(x, y), bottom};
    case Op::max: return Ratio{max(x, y), bottom};
    case Op::negate: return Ratio{-a.top, a.bottom};
    case Op::abs: return Ratio{max(a.top, -a.top), a.bottom};
    case Op::less: return Ratio{is_positive(y - x)};
    case Op::less_equal: return Ratio{is_positive(y - x + 1)};
    case Op::equal: return Ratio{1 - is_positive(max(x - y, y - x))};
    case Op::bit_and: return if_bool(min(x, y));
    case Op::bit_or: return if_bool(max(x, y));
    case Op::bit_not: return if_bool(1 - x);
    case Op::select:
      return operands[1].bottom * bottom == 1 ? MaybeRatio(Ratio{y + (x * (operands[1].top - y))})
                                              : std::nullopt;
    default: return std::nullopt;
  }
}

std::optional<Number> value_of(const Expr& node) {
  if (node->op == Op::constant) return node->value;
  if (node->op == Op::size && node->size.is_constant()) return node->size.evaluate();
  return std::nullopt;
}

}  // namespace

std::optional<Dim> as_size_exactly(const Expr& formula) {
  if (is_float(formula.dtype()) || is_narrow(formula.dtype())) return std::nullopt;
  if (formula->op == Op::constant) return static_cast<int64_t>(convert(formula->value, i64));
  std::unordered_map<const ExprNode*, Ratio> ratios;
  for (const Expr& node : post_order({formula})) {
    std::vector<Ratio> operands;
    for (const Expr& operand : node->operands) operands.push_back(ratios.at(node_of(operand)));
    const MaybeRatio ratio = node->op == Op::read ? std::nullopt : ratio_of(node, operands);
    if (!ratio) return std::nullopt;
    ratios.emplace(node_of(node), *ratio);
  }
  return ratios.at(node_of(formula)).top;
}

Expr folded(const Expr& node) {
  if (const std::optional<Number> value = value_of(node)) return constant(*value, node.dtype());
  if (node->op == Op::size || node->op == Op::read || node->op == Op::look_up) return node;
  const std::optional<Number> a = value_of(node->operands.front());
  const std::optional<Number> b = value_of(node->operands.back());
  if (a && b && node->op != Op::select) {
    const DType from = node->operands[0].dtype();
    return constant(node->op == Op::bitcast ? from_bits(to_bits(*a, from), node.dtype())
                    : node->op == Op::cast  ? apply_cast(*a, from, node.dtype())
                                            : apply(node->op, from, *a, *b),
                    node.dtype());
  }
  const std::optional<Dim> size = as_size_exactly(node);
  if (size && size->is_constant()) return constant(size->evaluate(), node.dtype());
  return size && node.dtype() != boolean ? cast(*size, node.dtype()) : node;
}

}  // namespace opsmith::detail
