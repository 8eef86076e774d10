#include "opsmith/schedules/analysis/panels.h"

#include <algorithm>

namespace opsmith::detail {

Panels panels_of(const Expr& factor, const std::vector<Dim>& outer, const Dim& column,
                 const std::vector<Dim>& sweep) {
  const Dim& count = extent_of(column);
  const Dim panel = new_index("i", ceil_div(count, panel_columns));
  const Dim lane = new_index("i", panel_columns);
  const auto in_order = [&](const Dim& first, const Dim& last) {
    std::vector<Dim> axes = outer;
    axes.push_back(first);
    axes.insert(axes.end(), sweep.begin(), sweep.end());
    axes.push_back(last);
    return axes;
  };
  return {in_order(panel, lane),
          Rewriter({{column}, {min((panel * panel_columns) + lane, count - 1)}})(factor),
          in_order(column / panel_columns, column % panel_columns)};
}

bool holds_packed_weights(const Tensor& stage) {
  return stage->is_fence && stage.rank() >= 3 && stage.shape().back() == panel_columns;
}

Expr main_load(const Expr& factor) {
  const auto bytes = [](const Expr& node) {
    return (tensor_of(node).shape().element_count() * size_of(node.dtype())).constant().value_or(0);
  };
  const std::vector<Expr> loads = loads_in({factor});
  return loads.empty() ? factor : std::ranges::max(loads, {}, bytes);
}

bool lies_in_panels(const Expr& factor, const Dim& column, const std::vector<Dim>& sweep) {
  const auto is_load = [](const Expr& node) {
    return node->op == Op::read && node->operands.size() == 1 && node->operands[0]->op == Op::size;
  };
  const Expr main = main_load(factor);
  if (sweep.empty() || !is_load(main) || !depends_on(main->operands[0]->size, column)) return false;
  if (node_of(main) == node_of(factor)
          ? stride_of(main->operands[0]->size, sweep.back()) != Dim(panel_columns)
          : !holds_packed_weights(tensor_of(main))) {
    return false;
  }
  const Dim panel = new_index("i", ceil_div(extent_of(column), panel_columns));
  const Dim lane = new_index("i", panel_columns);
  return std::ranges::all_of(post_order({factor}, is_load), [&](const Expr& node) {
    const Dim& offset = is_load(node) ? node->operands[0]->size : node->size;
    if (!depends_on(offset, column)) return true;
    const Dim start = Substitution({column}, {(panel * panel_columns) + lane})(offset) - lane;
    return is_load(node) && !depends_on(start, lane) && proves_multiple(start, panel_columns) &&
           proves_multiple(tensor_of(node).shape().element_count(), panel_columns);
  });
}

}  // namespace opsmith::detail
