#include "opsmith/schedules/rewrites/layouts.h"

#include <algorithm>

#include "opsmith/base/text.h"
#include "opsmith/schedules/analysis/axes.h"
#include "opsmith/schedules/analysis/contractions.h"
#include "opsmith/schedules/rewrites/long_reductions.h"

namespace opsmith::detail {

namespace {

/// Whether any axis after this one has more than one element.
bool is_outer(const Shape& shape, int axis) {
  return std::any_of(shape.begin() + axis + 1, shape.end(), [](const Dim& size) { return size != 1; });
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
  Arranger(const std::vector<Tensor>& tensors, const LayoutOptions& options) : weights_(tensors, options) {
    for (const Tensor& tensor : tensors) arguments_.insert(stage_of(tensor));
  }

  std::vector<Tensor> run(const std::vector<Tensor>& tensors) {
    return rewrite_stages(tensors, {}, [&](Stage stage, const Tensor& original) {
      return arranged(std::move(stage), original);
    });
  }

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
    if (const std::optional<Tensor> constant = weights_.as_constant(stage, original, is_argument)) {
      return *constant;
    }
    if (stage.as<Map>() == nullptr && stage.reduction() == nullptr) return make_tensor(std::move(stage));

    drop_unit_axes(stage);
    std::optional<Dim> lanes = weights_.pack(stage);
    const bool contracts = is_contraction(stage);
    if (!contracts) lanes = inherited_axis(stage);
    if (!lanes || proves_at_most(extent_of(*lanes), fewest_lanes - 1)) return make_tensor(std::move(stage));
    if (stage.reduction() != nullptr && !contracts) weights_.transpose_to_lanes(stage, *lanes);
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

  /// The axis that follows the lanes of the largest tensor that the stage reads.
  std::optional<Dim> inherited_axis(const Stage& stage) const {
    const std::vector<Dim> own = without_units(stage.indices);
    std::optional<Dim> best;
    std::pair<size_t, bool> best_claim = {0, false};
    for (const Expr& node : loads_in({stage.value()})) {
      if (weights_.is_constant_read(node)) continue;
      const auto axis = lane_axes_.find(stage_of(tensor_of(node)));
      const std::optional<Dim> leading =
          axis != lane_axes_.end() ? leading_axis(node->operands[axis->second], own) : std::nullopt;
      const std::pair claim(used_by(node, own).size(), leading.has_value());
      if (claim > best_claim) std::tie(best_claim, best) = std::pair(claim, leading);
    }
    return best;
  }

  WeightPacker weights_;
  std::unordered_set<const Stage*> arguments_;

  // These are by rewritten stages, which `kept_` keeps alive.
  std::vector<Tensor> kept_;
  std::unordered_map<const Stage*, int> lane_axes_;
  std::unordered_map<const Stage*, Moved> moved_;
};

}  // namespace

std::vector<Tensor> choose_layouts(const std::vector<Tensor>& tensors, const LayoutOptions& options) {
  if (std::ranges::none_of(options.is_constant, std::identity())) return tensors;
  return Arranger(tensors, options).run(tensors);
}

}  // namespace opsmith::detail
