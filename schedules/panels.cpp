#include "opsmith/schedules/panels.h"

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

bool lies_in_panels(const Expr& factor, const Dim& column, const std::vector<Dim>& sweep) {
  if (factor->op != Op::read || factor->operands.size() != 1 || factor->operands[0]->op != Op::size ||
      sweep.empty() || stride_of(factor->operands[0]->size, sweep.back()) != Dim(panel_columns)) {
    return false;
  }
  const Dim panel = new_index("i", ceil_div(extent_of(column), panel_columns));
  const Dim lane = new_index("i", panel_columns);
  const Dim start =
      Substitution({column}, {(panel * panel_columns) + lane})(factor->operands[0]->size) - lane;
  return !depends_on(start, lane) && proves_multiple(start, panel_columns) &&
         proves_multiple(tensor_of(factor).shape().element_count(), panel_columns);
}

}  // namespace opsmith::detail
