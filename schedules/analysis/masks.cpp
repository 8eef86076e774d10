#include "opsmith/schedules/analysis/masks.h"

#include <algorithm>
#include <cmath>
#include <unordered_set>

#include "opsmith/dsl/ir/semantics.h"
#include "opsmith/schedules/analysis/axes.h"
#include "opsmith/schedules/analysis/contractions.h"

namespace opsmith::detail {
namespace {

// Exporters write the lowest finite number in place of -inf. From here down, a number drowns any score.
constexpr Number drowning_score = -1e30L;

bool is_drowning(const Expr& node) { return node->op == Op::constant && node->value <= drowning_score; }
bool is_zero(const Expr& node) { return node->op == Op::constant && node->value == 0; }

class MaskFinder {
 public:
  MaskFinder(const Dim& column, const std::function<bool(const Tensor&)>& is_constant)
      : column_(column), is_constant_(is_constant) {}

  const std::vector<Mask>& masks() const { return masks_; }

  /// `node` is an operand of `op`, whose other operands bring in the data.
  void look_at(const Expr& node, Op op) {
    if (!uses(node, column_) || !seen_.insert(node_of(node)).second) return;
    const std::vector<Expr>& operands = node->operands;
    if (node.dtype() == boolean) {
      masks_.push_back({node, constant(0, boolean), node});
      masks_.push_back({node, constant(1, boolean), !node});
    } else if (node->op == Op::cast || node->op == Op::select || node->op == Op::add) {
      for (const Expr& operand : operands) look_at(operand, op);
    } else if (!is_float(node.dtype())) {
      return;
    } else if (op != Op::multiply && (node->op == Op::read || std::ranges::any_of(operands, is_drowning))) {
      masks_.push_back(
          {node, constant(-INFINITY, node.dtype()), !(node <= constant(drowning_score, node.dtype()))});
    } else if (node->op == Op::read && is_constant_(tensor_of(node)) && indices_in(node).size() > 1) {
      masks_.push_back({node, constant(0, node.dtype()), node != 0});
    }
  }

 private:
  const Dim& column_;
  const std::function<bool(const Tensor&)>& is_constant_;
  std::unordered_set<const ExprNode*> seen_;
  std::vector<Mask> masks_;
};

/// `slope * column + rest`
struct Linear {
  int64_t slope;
  Expr rest;
};

std::optional<Linear> as_linear(const Expr& value, const Dim& column) {
  constexpr int64_t farthest = int64_t{1} << 40;  // Past any column, and far from wrapping.
  if (!is_signed_integer(value.dtype()) || size_of(value.dtype()) < 4) return std::nullopt;
  if (value->op == Op::size) {
    const std::optional<int64_t> slope = stride_of(value->size, column).value_or(column).constant();
    return slope ? std::optional(Linear{*slope, value->size - (*slope * column)}) : std::nullopt;
  }
  if (!uses(value, column)) return Linear{0, max(min(cast(value, i64), farthest), -farthest)};
  if (value->op == Op::cast && value->operands[0]->size == column) return Linear{1, Dim(0)};
  if (value.dtype() != i64 || (value->op != Op::add && value->op != Op::subtract)) return std::nullopt;
  const std::optional<Linear> a = as_linear(value->operands[0], column);
  const std::optional<Linear> b = as_linear(value->operands[1], column);
  if (!a || !b) return std::nullopt;
  return Linear{value->op == Op::add ? a->slope + b->slope : a->slope - b->slope,
                make(value->op, {a->rest, b->rest})};
}

/// Cuts the range down to where `condition` comes to `holds`.
bool narrow(ColumnRange& range, const Dim& column, const Expr& condition, bool holds) {
  const std::vector<Expr>& operands = condition->operands;
  if (!uses(condition, column)) {
    range.end = select(holds ? condition : !condition, range.end, Dim(0));
    return true;
  }
  if (condition->op == Op::bit_not) return narrow(range, column, operands[0], !holds);
  if (condition->op == (holds ? Op::bit_and : Op::bit_or)) {
    return narrow(range, column, operands[0], holds) && narrow(range, column, operands[1], holds);
  }
  if (condition->op != Op::less && condition->op != Op::less_equal) return false;
  const std::optional<Linear> low = as_linear(operands[holds ? 0 : 1], column);
  const std::optional<Linear> high = as_linear(operands[holds ? 1 : 0], column);
  if (!low || !high || low->slope == high->slope) return false;

  // Now slope * column + room >= 0.
  const int64_t slope = high->slope - low->slope;
  const Expr room = high->rest - low->rest - Dim((condition->op == Op::less) == holds ? 1 : 0);
  if (slope > 0) range.first = max(range.first, -(room / Dim(slope)));
  if (slope < 0) range.end = min(range.end, (room / Dim(-slope)) + 1);
  return true;
}

}  // namespace

std::vector<Mask> possible_masks(const Matmul& matmul, const Dim& column,
                                 const std::function<bool(const Tensor&)>& is_given,
                                 const std::function<bool(const Tensor&)>& is_constant) {
  MaskFinder finder(column, is_constant);
  std::unordered_set<const ExprNode*> of_data = {node_of(matmul.total)};
  const auto is_of_data = [&](const Expr& node) { return of_data.contains(node_of(node)); };
  for (const Expr& node : post_order(values_of(matmul.epilogue))) {
    if (node->op == Op::read && !is_given(tensor_of(node))) of_data.insert(node_of(node));
    if (std::ranges::none_of(node->operands, is_of_data)) continue;
    of_data.insert(node_of(node));
    for (const Expr& operand : node->operands) {
      if (!is_of_data(operand)) finder.look_at(operand, node->op);
    }
  }
  return finder.masks();
}

Expr fold_masked(const Expr& node) {
  const std::vector<Expr>& operands = node->operands;
  const auto is_constant = [](const Expr& operand) { return operand->op == Op::constant; };
  if (is_drowning(node)) return constant(-INFINITY, node.dtype());
  if (node->op == Op::cast) return cast(operands[0], node.dtype());
  if (node->op == Op::select) {
    const bool is_settled =
        is_constant(operands[1]) && is_constant(operands[2]) && operands[1]->value == operands[2]->value;
    return is_settled ? operands[1] : node;
  }
  if (node->op < Op::add || is_dot_product(node) || node->op == Op::widen_pair) return node;
  if (std::ranges::all_of(operands, is_constant)) {
    return constant(apply(node->op, operands[0].dtype(), operands[0]->value, operands.back()->value),
                    node.dtype());
  }
  const bool commutes = node->op == Op::add || node->op == Op::multiply;
  for (const Expr& operand : std::span(operands).first(commutes ? 2 : 1)) {
    if ((node->op == Op::add || node->op == Op::subtract) && is_drowning(operand)) return operand;
    if ((node->op == Op::multiply || node->op == Op::divide) && is_zero(operand)) return operand;
  }
  return node;
}

std::optional<ColumnRange> solve_for(const Dim& column, const Expr& shows) {
  ColumnRange range{Dim(0), extent_of(column)};
  return narrow(range, column, shows, /*holds=*/true) ? std::optional(range) : std::nullopt;
}

}  // namespace opsmith::detail
