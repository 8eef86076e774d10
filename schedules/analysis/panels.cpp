#include "opsmith/schedules/analysis/panels.h"

#include <algorithm>

namespace opsmith::detail {

Panels panels_of(const Expr& factor, const std::vector<Dim>& outer, const Dim& n,
                 const std::vector<Dim>& k_axes) {
  const Dim& count = extent_of(n);
  const Dim panel = new_index("i", ceil_div(count, panel_width));
  const Dim lane = new_index("i", panel_width);
  const auto in_order = [&](const Dim& first, const Dim& last) {
    std::vector<Dim> axes = outer;
    axes.push_back(first);
    axes.insert(axes.end(), k_axes.begin(), k_axes.end());
    axes.push_back(last);
    return axes;
  };
  return {in_order(panel, lane), Rewriter({{n}, {min((panel * panel_width) + lane, count - 1)}})(factor),
          in_order(n / panel_width, n % panel_width)};
}

Expr main_load(const Expr& factor) {
  const auto bytes = [](const Expr& node) {
    return (tensor_of(node).shape().element_count() * size_of(node.dtype())).constant().value_or(0);
  };
  const std::vector<Expr> loads = loads_in({factor});
  return loads.empty() ? factor : std::ranges::max(loads, {}, bytes);
}

bool lies_in_panels(const Expr& factor, const Dim& n, const std::vector<Dim>& k_axes) {
  const auto is_load = [](const Expr& node) {
    return node->op == Op::read && node->operands.size() == 1 && node->operands[0]->op == Op::size;
  };
  const Expr main = main_load(factor);
  if (k_axes.empty() || !is_load(main) || !depends_on(main->operands[0]->size, n)) return false;
  if (node_of(main) == node_of(factor) ? stride_of(main->operands[0]->size, k_axes.back()) != Dim(panel_width)
                                       : !tensor_of(main)->weight_layout.is_in_panels) {
    return false;
  }
  const Dim panel = new_index("i", ceil_div(extent_of(n), panel_width));
  const Dim lane = new_index("i", panel_width);
  return std::ranges::all_of(post_order({factor}, is_load), [&](const Expr& node) {
    const Dim& offset = is_load(node) ? node->operands[0]->size : node->size;
    if (!depends_on(offset, n)) return true;
    const Dim start = Substitution({n}, {(panel * panel_width) + lane})(offset) - lane;
    return is_load(node) && !depends_on(start, lane) && proves_multiple(start, panel_width) &&
           proves_multiple(tensor_of(node).shape().element_count(), panel_width);
  });
}

}  // namespace opsmith::detail
