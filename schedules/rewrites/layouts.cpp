#include "opsmith/schedules/rewrites/layouts.h"

#include <algorithm>
#include <map>

#include "opsmith/base/text.h"
#include "opsmith/schedules/analysis/saturation.h"
#include "opsmith/schedules/fusion/draft.h"
#include "opsmith/schedules/analysis/contractions.h"
#include "opsmith/schedules/analysis/inlining.h"
#include "opsmith/schedules/rewrites/narrow_weights.h"
#include "opsmith/schedules/analysis/panels.h"
#include "opsmith/schedules/rewrites/rewrites.h"
#include "opsmith/schedules/fusion/winograd.h"

namespace opsmith::detail {
namespace {

constexpr int64_t fewest_lanes = 4;  // A shorter axis does not repay going last.

Dim bytes_of(const Tensor& tensor) { return tensor.shape().element_count() * size_of(tensor.dtype()); }

template <class T>
std::vector<T> with_last(std::vector<T> items, int axis) {
  std::rotate(items.begin() + axis, items.begin() + axis + 1, items.end());
  return items;
}

/// Whether any axis after this one has more than one element.
bool is_outer(const Shape& shape, int axis) {
  return std::any_of(shape.begin() + axis + 1, shape.end(), [](const Dim& size) { return size != 1; });
}

/// Those of `axes` that `value` uses.
std::vector<Dim> used_by(const Expr& value, std::vector<Dim> axes) {
  const std::vector<Dim> used = indices_in(value);
  std::erase_if(axes, [&](const Dim& axis) { return std::ranges::count(used, axis) == 0; });
  return axes;
}

/// The one of `axes` that moves `index` a step at a time.
std::optional<Dim> leading_axis(const Expr& index, const std::vector<Dim>& axes) {
  if (index->op != Op::size) return std::nullopt;
  const std::vector<Dim> used = used_by(index, axes);
  if (used.size() == 1) return used[0];
  const auto found =
      std::ranges::find_if(used, [&](const Dim& axis) { return stride_of(index->size, axis) == Dim(1); });
  return found != used.end() ? std::optional(*found) : std::nullopt;
}

class Arranger {
 public:
  Arranger(const std::vector<Tensor>& tensors, const std::vector<bool>& is_constant,
           const Separation& separation)
      : separation_(separation) {
    for (size_t i = 0; i < tensors.size(); ++i) {
      arguments_.insert(stage_of(tensors[i]));
      if (i < is_constant.size() && is_constant[i]) given_constants_.insert(stage_of(tensors[i]));
    }
    result_.tensors = rewrite_stages(tensors, {}, [&](Stage stage, const Tensor& original) {
      return arranged(std::move(stage), original);
    });
  }

  const Arrangement& result() const { return result_; }

 private:
  /// A stage with one axis moved to the end.
  struct Moved {
    Tensor stage;
    int axis;
  };

  Tensor arranged(Stage stage, const Tensor& original) {
    Rewriter redirect({}, [&](const Expr& node) {
      const auto moved = node->op == Op::read ? moved_.find(stage_of(tensor_of(node))) : moved_.end();
      if (moved == moved_.end()) return node;
      return read(moved->second.stage, with_last(node->operands, moved->second.axis), node->may_be_empty);
    });
    rewrite_body(stage, redirect);
    const bool is_argument = arguments_.contains(stage_of(original));
    const bool is_of_weights =
        !is_argument && stage.as<Map>() != nullptr && reads_only_weights(stage.value(), /*widened_too=*/true);
    if (is_of_weights) {
      // What has grown on the way, as a broadcast scale has, may leave the result no larger.
      Stage direct = stage;
      direct.body = Map{from_weights(stage.value(), stage)};
      if (is_constant(direct)) stage = std::move(direct);
    }
    if (given_constants_.contains(stage_of(original)) || (!is_argument && is_constant(stage))) {
      constants_.insert(stage_of(kept_.emplace_back(make_tensor(std::move(stage)))));
      return kept_.back();
    }
    if (is_of_weights) {
      widened_.insert(stage_of(kept_.emplace_back(make_tensor(std::move(stage)))));
      return kept_.back();
    }
    if (stage.as<Map>() == nullptr && stage.reduction() == nullptr) return make_tensor(std::move(stage));

    drop_unit_axes(stage);
    std::optional<Dim> lanes = pack_weights(stage);
    const bool contracts = is_contraction(stage);
    if (!contracts) lanes = inherited_axis(stage);
    if (!lanes || proves_at_most(extent_of(*lanes), fewest_lanes - 1)) return make_tensor(std::move(stage));
    if (stage.reduction() != nullptr && !contracts) turn_weights(stage, *lanes);
    const int axis = static_cast<int>(std::ranges::find(stage.indices, *lanes) - stage.indices.begin());
    if (!is_outer(stage.shape, axis)) {
      if (contracts) return with_lanes_along(make_tensor(std::move(stage)), axis);
      // What was a reduction along rows may now run down columns, which threads share less easily.
      return with_lanes_along(split_if_long(std::move(stage)), axis);
    }
    if (is_argument || stage.is_fence) return make_tensor(std::move(stage));

    // Its readers are sent past what stands for it.
    const Tensor stand_in = kept_.emplace_back(make_tensor({.dtype = stage.dtype, .shape = stage.shape}));
    stage.name += formatted(" with axis {} last", axis);
    stage.indices = with_last(stage.indices, axis);
    stage.shape = extents_of(stage.indices);
    const Tensor moved = make_tensor(std::move(stage));
    moved_.emplace(stage_of(stand_in), Moved{with_lanes_along(moved, moved.rank() - 1), axis});
    return stand_in;
  }

  Tensor with_lanes_along(const Tensor& tensor, int axis) {
    lane_axes_[stage_of(tensor)] = axis;
    return kept_.emplace_back(tensor);
  }

  bool is_constant_read(const Expr& node) const {
    return node->op == Op::read && constants_.contains(stage_of(tensor_of(node)));
  }

  /// Narrow weights stay narrow, so a stage that widens or repeats constants is none itself.
  bool is_constant(const Stage& stage) const {
    const bool is_formula = stage.as<Map>() != nullptr || stage.reduction() != nullptr;
    if (!is_formula || !stage.shape.is_constant() || !Shape(extents_of(stage.inner_axes())).is_constant()) {
      return false;
    }
    Dim bytes = stage.shape.element_count() * size_of(stage.dtype);
    std::unordered_set<const Stage*> sources;
    for (const Expr& node : post_order(stage.formulas())) {
      if (!node->size.symbols().empty() || (node->op == Op::read && !is_constant_read(node))) return false;
      if (node->op == Op::read && sources.insert(stage_of(tensor_of(node))).second) {
        bytes = bytes - bytes_of(tensor_of(node));
      }
    }
    return proves_at_most(bytes, small_constant_bytes);
  }

  bool reads_only_weights(const Expr& value, bool widened_too = false) const {
    return std::ranges::all_of(post_order({value}), [&](const Expr& node) {
      return node->size.symbols().empty() && (node->op != Op::read || is_constant_read(node) ||
                                              (widened_too && widened_.contains(stage_of(tensor_of(node)))));
    });
  }

  Expr from_weights(const Expr& value, const Stage& reader) const {
    return written_out(value, reader, separation_,
                       [&](const Tensor& map) { return widened_.contains(stage_of(map)); });
  }

  /// Whether `factor` is a read of constants that takes each element about once.
  bool is_weight(const Expr& factor) const {
    if (!is_constant_read(factor) || !site_indices(factor)) return false;
    const auto has_symbols = [](const Expr& node) { return !node->size.symbols().empty(); };
    const Dim points = product_of(extents_of(indices_in(factor)));
    return std::ranges::none_of(factor->operands, has_symbols) && points.constant() > 0 &&
           proves_at_most(points, tensor_of(factor).shape().element_count());
  }

  /// A stored stage that holds `value` at `indices`. Readers that want the same elements share one.
  Tensor weight(const Stage& reader, const std::vector<Dim>& indices, const Expr& value, int winograd = 0) {
    const Tensor shared = shared_weights_[winograd].shared(
        make_tensor({.name = tensor_of(main_load(value)).name() + " rearranged",
                     .location = reader.location,
                     .node = reader.node,
                     .dtype = value.dtype(),
                     .shape = extents_of(indices),
                     .indices = indices,
                     .body = Map{value},
                     .is_fence = true}));
    result_.weights.insert(stage_of(shared));
    if (winograd > 0) result_.winograd[stage_of(shared)] = winograd;
    return shared;
  }

  /// The first of the four risks of the row of a panel that `packed` reads.
  Expr risks_of(const Expr& packed) {
    const Tensor& panels = tensor_of(packed);
    auto risks = risks_.find(stage_of(panels));
    if (risks == risks_.end()) risks = risks_.emplace(stage_of(panels), saturation_risks(panels)).first;
    result_.weights.insert(stage_of(risks->second));
    std::vector<Expr> places = packed->operands;
    places.back() = Dim(0);
    return read(risks->second, places);
  }

  /// Returns the axis of the columns, if one factor is constant.
  std::optional<Dim> pack_weights(Stage& stage) {
    if (stage.reduction() == nullptr) return std::nullopt;
    auto& reduce = std::get<Reduce>(stage.body);
    if (!is_sum_of_products(reduce.combine, reduce.value)) return std::nullopt;
    const int side = reads_only_weights(reduce.value->operands[1], /*widened_too=*/true) ? 1 : 0;
    const Expr factor = from_weights(reduce.value->operands[side], stage);
    const Expr direct = reduce.value->operands[1 - side];
    std::vector<Dim> sweep = without_units(reduce.axes);
    const std::optional<int64_t> points = product_of(extents_of(indices_in(factor))).constant();
    if (!reads_only_weights(factor) || points <= 0 || is_constant_read(direct) || sweep.empty() ||
        used_by(factor, sweep) != sweep ||
        (factor->op == Op::read && site_indices(factor) && !is_weight(factor))) {
      return std::nullopt;
    }
    // A single line has no reuse to gain, only an order in which memory streams faster.
    const bool is_one_line = own_rows(direct, factor, stage.indices).empty();
    if (own_rows(factor, direct, stage.indices).empty() || (is_one_line && points < 1024)) {
      return std::nullopt;
    }
    // Rows that both factors use go outermost.
    std::vector<Dim> outer = used_by(factor, stage.indices);
    std::ranges::stable_partition(outer, [&](const Dim& row) { return uses(direct, row); });
    Dim column = outer.back();
    outer.pop_back();
    if (!proves_at_most(is_one_line ? panel_columns : fewest_lanes, extent_of(column))) return std::nullopt;

    // The sweep follows the other factor's memory, so that neighbouring axes can merge.
    std::vector<Dim> order;
    for (const Expr& node : loads_in({direct})) {
      for (const Expr& index : node->operands) {
        std::ranges::copy(indices_in(index), std::back_inserter(order));
      }
    }
    std::ranges::stable_sort(sweep, {},
                             [&](const Dim& axis) { return std::ranges::find(order, axis) - order.begin(); });

    const bool has_channels_last = !order.empty() && order.back() == sweep.back();
    const int winograd = outer.empty() && has_channels_last && is_weight(factor)
                             ? winograd_side(direct, stage.indices, sweep, column)
                             : 0;
    const StorePanels store = [&](const Panels& panels) {
      return element(weight(stage, panels.indices, panels.value, winograd), panels.places);
    };
    const std::optional<Expr> packed = is_weight(factor)
                                           ? store(panels_of(factor, outer, column, sweep))
                                           : in_narrow_panels(factor, outer, column, sweep, store);
    if (!packed) return std::nullopt;
    std::vector<Expr> operands = {direct, *packed};
    if (reduce.value->op == Op::dot_bytes && (*packed)->op == Op::read) operands.push_back(risks_of(*packed));
    reduce = {Op::add, sweep, make(reduce.value->op, operands)};
    return column;
  }

  /// The axis that follows the lanes of the largest tensor that the stage reads.
  std::optional<Dim> inherited_axis(const Stage& stage) const {
    const std::vector<Dim> own = without_units(stage.indices);
    std::optional<Dim> best;
    std::pair<size_t, bool> best_claim = {0, false};
    for (const Expr& node : loads_in({stage.value()})) {
      if (is_constant_read(node)) continue;
      const auto axis = lane_axes_.find(stage_of(tensor_of(node)));
      const std::optional<Dim> leading =
          axis != lane_axes_.end() ? leading_axis(node->operands[axis->second], own) : std::nullopt;
      const std::pair claim(used_by(node, own).size(), leading.has_value());
      if (claim > best_claim) std::tie(best_claim, best) = std::pair(claim, leading);
    }
    return best;
  }

  /// Lays the weights of a window out so that they too are contiguous along the lanes.
  void turn_weights(Stage& stage, const Dim& lanes) {
    Rewriter turn({}, [&](const Expr& node) {
      if (!is_weight(node)) return node;
      const std::vector<Dim> axes = indices_in(node);
      const auto axis = std::ranges::find(axes, lanes);
      if (axis == axes.end() || axis + 1 == axes.end()) return node;
      const std::vector<Dim> turned = with_last(axes, static_cast<int>(axis - axes.begin()));
      return element(weight(stage, turned, node), turned);
    });
    rewrite_body(stage, turn);
  }

  const Separation& separation_;
  std::unordered_set<const Stage*> arguments_;
  std::unordered_set<const Stage*> given_constants_;
  // The rest are by rewritten stages, which `kept_` keeps alive.
  std::vector<Tensor> kept_;
  std::unordered_set<const Stage*> constants_;
  std::unordered_set<const Stage*> widened_;  // Maps of constants that are too large to store.
  std::unordered_map<const Stage*, int> lane_axes_;
  std::unordered_map<const Stage*, Moved> moved_;
  std::map<int, SharedMaps> shared_weights_;        // By the side of Winograd's tiles.
  std::unordered_map<const Stage*, Tensor> risks_;  // By the panels.
  Arrangement result_;
};

}  // namespace

Arrangement choose_layouts(const std::vector<Tensor>& tensors, const std::vector<bool>& is_constant,
                           const Separation& separation) {
  if (std::ranges::none_of(is_constant, std::identity())) return {tensors};
  return Arranger(tensors, is_constant, separation).result();
}

}  // namespace opsmith::detail
