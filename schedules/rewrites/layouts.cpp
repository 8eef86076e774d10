#include "opsmith/schedules/rewrites/layouts.h"

#include <algorithm>

#include "opsmith/base/text.h"
#include "opsmith/schedules/analysis/axes.h"
#include "opsmith/schedules/analysis/contractions.h"
#include "opsmith/schedules/analysis/stencils.h"
#include "opsmith/schedules/rewrites/layout_choice.h"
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

/// What a stage's elements are made of. A join's pieces are put in terms of its own indices.
std::vector<Expr> pieces_of(const Stage& stage) {
  const auto* join = stage.as<Join>();
  if (join == nullptr) return {stage.value()};
  Rewriter rewrite({join->axes, std::vector(join->axes.size(), stage.indices[join->axis])});
  std::vector<Expr> values = join->pieces;
  for (Expr& value : values) value = rewrite(value);
  return values;
}

/// It walks the formula twice. The first walk puts channels last wherever it can, to find what each stage's
/// choices are. The second follows what has been chosen.
class Arranger {
 public:
  Arranger(const std::vector<Tensor>& tensors, const LayoutOptions& options,
           std::optional<ByStage<LayoutChoice>> choices = std::nullopt)
      : options_(options), weights_(tensors, options), choices_(std::move(choices)) {
    for (const Tensor& tensor : tensors) arguments_.insert(stage_of(tensor));
    for (const Tensor& stage : stages_of(tensors)) {
      if (!stage->reads_whole_tensors()) continue;
      for (const Expr& read : reads_of(stage)) arguments_.insert(stage_of(tensor_of(read)));
    }
  }

  std::vector<Tensor> run(const std::vector<Tensor>& tensors) {
    return rewrite_stages(tensors, {}, [&](Stage stage, const Tensor& original) {
      return arranged(std::move(stage), original);
    });
  }

  /// After the first walk.
  ByStage<LayoutChoice> choose() const {
    const auto is_constant = [&](const Expr& factor) {
      return factor->op == Op::read && constants_.contains(stage_of(tensor_of(factor)));
    };
    return cheapest_layouts(computed_, channels_, is_constant, !options_.is_for_gpu);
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
      constants_.insert(stage_of(original));
      return *constant;
    }
    if (!stage.is_given()) computed_.push_back(original);
    if (stage.as<Map>() == nullptr && stage.reduction() == nullptr && stage.as<Join>() == nullptr) {
      return make_tensor(std::move(stage));
    }
    drop_unit_axes(stage);

    const LayoutChoice choice = choices_ ? follow(choices_->at(stage_of(original)), stage)
                                         : propose(stage, original, !is_argument && !stage.is_fence);
    if (!choice.channel_axis) return make_tensor(std::move(stage));
    const int axis = *choice.channel_axis;
    if (!is_outer(stage.shape, axis)) {
      // What was a reduction along rows may now run down columns, which threads share less easily.
      const bool may_split = choice.has_lanes_along_channels && !is_contraction(stage);
      if (may_split) return with_lanes_along(split_if_long(std::move(stage)), axis);
      return with_lanes_along(make_tensor(std::move(stage)), axis);
    }
    if (!choice.has_channels_last) return make_tensor(std::move(stage));

    // Its readers are sent past what stands for it.
    const Tensor stand_in = kept_.emplace_back(make_tensor({.dtype = stage.dtype, .shape = stage.shape}));
    stage.name += formatted(" with axis {} last", axis);
    if (auto* join = std::get_if<Join>(&stage.body)) {
      join->axis = join->axis == axis ? stage.shape.rank() - 1 : join->axis - (join->axis > axis ? 1 : 0);
    }
    stage.indices = with_last(stage.indices, axis);
    stage.shape = extents_of(stage.indices);
    const Tensor moved = make_tensor(std::move(stage));
    moved_.emplace(stage_of(stand_in), Moved{with_lanes_along(moved, moved.rank() - 1), axis});
    return stand_in;
  }

  LayoutChoice propose(Stage& stage, const Tensor& original, bool may_move) {
    const std::optional<PackedWeights> packed = weights_.pack(stage);
    std::optional<Dim> lanes = packed ? std::optional(packed->n) : filters_of(stage);
    if (!is_contraction(stage)) lanes = inherited_axis(stage);
    if (!lanes || proves_at_most(extent_of(*lanes), fewest_lanes - 1)) return {};
    const int axis = static_cast<int>(std::ranges::find(stage.indices, *lanes) - stage.indices.begin());
    channels_[stage_of(original)] = {axis, may_move, packed.has_value(), packed ? packed->relative_cost : 1};
    return {axis, /*has_lanes_along_channels=*/false, may_move};
  }

  /// Those of a convolution whose weights are no constants.
  static std::optional<Dim> filters_of(const Stage& stage) {
    const std::optional<Reduce> form = stencil_form(stage, [](const Expr&) { return false; });
    const std::optional<Stencil> stencil =
        form ? as_stencil(*form, without_units(stage.indices)) : std::nullopt;
    return stencil && !stencil->filters.empty() ? std::optional(stencil->filters.back()) : std::nullopt;
  }

  LayoutChoice follow(const LayoutChoice& choice, Stage& stage) {
    if (choice.is_stencil) {
      if (stage.reduction()->value->op == Op::multiply) weights_.order_for_stencil(stage);
      stage.is_stencil = true;
    } else if (!weights_.pack(stage) && choice.has_lanes_along_channels && stage.reduction() != nullptr &&
               !is_contraction(stage)) {
      weights_.transpose_to_lanes(stage, stage.indices[choice.channel_axis.value_or(0)]);
    }
    return choice;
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
    for (const Expr& node : loads_in(pieces_of(stage))) {
      if (weights_.is_constant_read(node)) continue;
      const auto axis = lane_axes_.find(stage_of(tensor_of(node)));
      const std::optional<Dim> leading =
          axis != lane_axes_.end() ? leading_axis(node->operands[axis->second], own) : std::nullopt;
      const std::pair claim(used_by(node, own).size(), leading.has_value());
      if (claim > best_claim) std::tie(best_claim, best) = std::pair(claim, leading);
    }
    return best;
  }

  const LayoutOptions& options_;
  WeightPacker weights_;
  std::optional<ByStage<LayoutChoice>> choices_;
  // These are by original stages.
  std::unordered_set<const Stage*> arguments_;  // Of the kernel, a routine or a recurrence.
  std::unordered_set<const Stage*> constants_;
  std::vector<Tensor> computed_;
  ByStage<Channels> channels_;

  // These are by rewritten stages, which `kept_` keeps alive.
  std::vector<Tensor> kept_;
  std::unordered_map<const Stage*, int> lane_axes_;
  std::unordered_map<const Stage*, Moved> moved_;
};

}  // namespace

std::vector<Tensor> choose_layouts(const std::vector<Tensor>& tensors, const LayoutOptions& options) {
  Arranger survey(tensors, options);
  survey.run(tensors);
  return Arranger(tensors, options, survey.choose()).run(tensors);
}

}  // namespace opsmith::detail
