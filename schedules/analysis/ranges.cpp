#include "opsmith/schedules/analysis/ranges.h"

#include <algorithm>
#include <cmath>

namespace opsmith::detail {
namespace {

/// As if nothing wrapped.
std::optional<Interval> exact_range(const Expr& node, const std::vector<Interval>& operands) {
  if (node->op == Op::constant) return Interval{node->value, node->value};
  if (operands.empty() || node->op == Op::read || !is_whole_number(node->operands.back().dtype())) {
    return std::nullopt;
  }
  const Interval& a = operands[node->op == Op::select ? 1 : 0];
  const Interval& b = operands.back();
  switch (node->op) {
    case Op::cast: return a;
    case Op::select: return Interval{std::min(a.low, b.low), std::max(a.high, b.high)};
    case Op::add: return Interval{a.low + b.low, a.high + b.high};
    case Op::subtract: return Interval{a.low - b.high, a.high - b.low};
    case Op::negate: return Interval{-a.high, -a.low};
    case Op::min: return Interval{std::min(a.low, b.low), std::min(a.high, b.high)};
    case Op::max: return Interval{std::max(a.low, b.low), std::max(a.high, b.high)};
    case Op::multiply: {
      const auto [low, high] = std::minmax({a.low * b.low, a.low * b.high, a.high * b.low, a.high * b.high});
      return Interval{low, high};
    }
    case Op::bit_and:
      if (a.low < 0 && b.low < 0) return std::nullopt;
      return Interval{0, std::min(a.low < 0 ? b.high : a.high, b.low < 0 ? a.high : b.high)};
    case Op::modulo: return b.low > 0 ? std::optional(Interval{0, b.high - 1}) : std::nullopt;
    case Op::divide:
    case Op::shift_right: {
      const Number least = node->op == Op::divide ? b.low : std::exp2(std::clamp<Number>(b.low, 0, 64));
      if (least < 1) return std::nullopt;
      return Interval{std::min<Number>(std::floor(a.low / least), 0),
                      std::max<Number>(std::floor(a.high / least), 0)};
    }
    default: return std::nullopt;
  }
}

}  // namespace

Interval range_of(const Expr& value) {
  std::unordered_map<const ExprNode*, Interval> ranges;
  for (const Expr& node : post_order({value})) {
    std::vector<Interval> operands;
    for (const Expr& operand : node->operands) operands.push_back(ranges.at(node_of(operand)));
    const std::optional<Interval> exact =
        is_whole_number(node.dtype()) ? exact_range(node, operands) : std::nullopt;
    ranges[node_of(node)] =
        exact && exact->fits(node.dtype()) ? *exact : Interval{lowest(node.dtype()), highest(node.dtype())};
  }
  return ranges.at(node_of(value));
}

}  // namespace opsmith::detail
