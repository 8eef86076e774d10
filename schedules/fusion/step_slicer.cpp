#include "opsmith/schedules/fusion/step_slicer.h"

#include <algorithm>

#include "opsmith/schedules/analysis/axes.h"
#include "opsmith/schedules/analysis/estimates.h"
#include "opsmith/schedules/analysis/inlining.h"
#include "opsmith/schedules/ir/machine.h"

namespace opsmith::detail {
namespace {

/// An axis of one point is always at 0.
Dim point_of(const Dim& index) { return extent_of(index) == 1 ? 0 : index; }

bool overhangs(const StateBlock& block) { return !proves_multiple(block.axis.extent, block.size); }

bool is_identity_read(const Stage& map) {
  const std::optional<std::vector<Dim>> indices =
      map.value()->op == Op::read ? static_indices(map.value()) : std::nullopt;
  return indices && tensor_of(map.value()).shape() == map.shape &&
         std::ranges::equal(*indices, map.indices,
                            [](const Dim& a, const Dim& b) { return a == b || a == point_of(b); });
}

}  // namespace

template <class T>
std::vector<T> StepSlicer::in_new_order(std::vector<T> items, const Cuts& cuts) const {
  const int axis = blocks_.moved ? cuts[*blocks_.moved] : no_axis;
  if (axis != no_axis) std::rotate(items.begin() + axis, items.begin() + axis + 1, items.end());
  return items;
}

StepSlicer::Cuts StepSlicer::cuts_of(size_t component) const {
  Cuts cuts;
  for (const StateBlock& block : blocks_.blocks) cuts.push_back(block.axis.in_results[component]);
  return cuts;
}

Tensor StepSlicer::own(Stage stage) {
  const Tensor tensor = make_tensor(std::move(stage));
  return own_.emplace(stage_of(tensor), tensor).first->second;
}

Tensor StepSlicer::block_of(const Expr& read, size_t component) {
  const Tensor& whole = tensor_of(read);
  const std::vector<Dim> indices = new_indices(whole.shape());
  Stage copy = with_cuts({.name = whole.name(),
                          .location = whole.location(),
                          .node = whole->node,
                          .dtype = whole.dtype(),
                          .indices = indices,
                          .body = Map{element(whole, indices)}},
                         cuts_of(component));
  const bool needs_no_copy = is_identity_read(copy) && !tensor_of(copy.value())->is_placeholder() &&
                             returned_.insert(stage_of(tensor_of(copy.value()))).second;
  return needs_no_copy ? tensor_of(copy.value()) : own(std::move(copy));
}

Tensor StepSlicer::first_state(size_t number) {
  is_before_steps_ = true;
  const Tensor block = block_of(loop_.first[number], number);
  is_before_steps_ = false;
  return block;
}

Tensor StepSlicer::sliced(const Tensor& stage, const Cuts& cuts) {
  const std::pair key(stage_of(stage), cuts);
  if (const auto known = sliced_.find(key); known != sliced_.end()) return known->second;
  Stage block = with_cuts(*stage_of(stage), cuts);
  const auto is_it = [&](const Expr& read) { return tensor_of(read).is(stage); };
  if (std::ranges::any_of(loop_.current, is_it)) block.body = Placeholder{};
  // In a loop of its own, a state can be written over the last one.
  block.is_fence |= std::ranges::any_of(loop_.next, is_it);
  return sliced_.emplace(key, own(std::move(block))).first->second;
}

Stage StepSlicer::with_cuts(Stage stage, const Cuts& cuts) {
  const std::vector<Dim> whole = stage.indices;
  Substitution to_block;
  for (size_t i = 0; i < cuts.size(); ++i) {
    if (cuts[i] == no_axis) continue;
    const auto& [axis, size, first] = blocks_.blocks[i];
    const Dim place = first + point_of(stage.indices[cuts[i]] = new_index("i", size));
    const Dim& extent = extent_of(whole[cuts[i]]);
    const Dim inside = overhangs(blocks_.blocks[i]) ? min(place, axis.extent - 1) : place;
    to_block.set(whole[cuts[i]], extent == axis.extent ? inside : inside * min(extent / 2, 1));
  }
  const bool has_lane = blocks_.moved && cuts[*blocks_.moved] != no_axis;
  const std::optional<Dim> lane =
      has_lane ? std::optional(stage.indices[cuts[*blocks_.moved]]) : std::nullopt;

  Rewriter rewrite(to_block);
  for (const Expr& node : post_order(stage.formulas())) {
    if (node->op != Op::read) continue;
    const Tensor& source = tensor_of(node);
    std::vector<Expr> indices = node->operands;
    for (Expr& index : indices) index = rewrite(index);
    if (source.is(tensor_of(loop_.position))) {
      rewrite.replace(node, position_);
    } else if (!context_.steps.is_in_a_step(source)) {
      rewrite.replace(node, from_outside(read(source, indices, node->may_be_empty), stage, lane));
    } else {
      Cuts theirs(cuts.size(), no_axis);
      for (size_t i = 0; i < cuts.size(); ++i) {
        if (cuts[i] != no_axis) theirs[i] = axis_read_at(node, whole[cuts[i]]);
        if (theirs[i] != no_axis) indices[theirs[i]] = point_of(stage.indices[cuts[i]]);
      }
      rewrite.replace(node, read(sliced(source, theirs), in_new_order(indices, theirs), node->may_be_empty));
    }
  }
  rewrite_body(stage, rewrite);
  stage.indices = in_new_order(stage.indices, cuts);
  stage.shape = extents_of(stage.indices);
  return stage;
}

/// Views are taken in. So are the maps behind a slice or a first state, if each element is still computed
/// once.
Expr StepSlicer::from_outside(const Expr& read, const Stage& reader, const std::optional<Dim>& lane) {
  if (reader.reads_whole_tensors()) return detail::read(stand_in(tensor_of(read)), read->operands);
  const bool is_invariant = !is_before_steps_ && !uses_any(read, indices_in(position_));
  const bool is_read_once = reader.as<Map>() != nullptr && reader.value()->op == Op::read && !is_invariant &&
                            (is_before_steps_ || used_by(read, blocks_.grid).size() == blocks_.grid.size());
  const Expr opened = with_maps_inlined(read, reader, context_.separation, [&](const Tensor& map) {
    return !own_.contains(stage_of(map)) && !map->is_rearranged &&
           (cost_of({map->value()}) == 0 ||
            (is_read_once && context_.is_read_once(map) &&
             map.shape().element_count() == tensor_of(read).shape().element_count()));
  });
  return Rewriter({}, [&](const Expr& node) {
    if (node->op != Op::read || own_.contains(stage_of(tensor_of(node)))) return node;
    Expr given = detail::read(stand_in(tensor_of(node)), node->operands, node->may_be_empty);
    // What the lanes would gather in every step is transposed once.
    if (!lane || !static_indices(node) || !uses(node, *lane) || uses(node->operands.back(), *lane) ||
        is_before_steps_ || uses_any(node, indices_in(position_))) {
      return given;
    }
    std::vector<Dim> axes = indices_in(node);
    std::erase_if(
        axes, [&](const Dim& axis) { return axis == *lane || std::ranges::count(blocks_.grid, axis) > 0; });
    axes.push_back(*lane);
    if (has_index(count_of(axes)) || estimate_count(axes) * size_of(node.dtype()) > l2_bytes) return given;
    locals_.push_back(own({.name = tensor_of(node).name() + " transposed",
                           .dtype = node.dtype(),
                           .shape = extents_of(axes),
                           .indices = axes,
                           .body = Map{given}}));
    return element(stand_in(locals_.back()), axes);
  })(opened);
}

Tensor StepSlicer::stand_in(const Tensor& tensor) {
  const auto known =
      std::ranges::find_if(stand_ins_, [&](const auto& pair) { return pair.second.is(tensor); });
  if (known != stand_ins_.end()) return known->first;
  // Winograd's method needs a launch of its own, so a convolution in a step is summed directly.
  const WeightLayout layout{.is_in_panels = tensor->weight_layout.is_in_panels};
  const Tensor placeholder = own({.name = tensor.name(),
                                  .dtype = tensor.dtype(),
                                  .shape = tensor.shape(),
                                  .indices = tensor->indices,
                                  .is_fence = tensor->is_fence,
                                  .weight_layout = layout});
  return stand_ins_.emplace_back(placeholder, tensor).first;
}

Group StepSlicer::writer(const Tensor& block, size_t component, const Tensor& result,
                         std::optional<int> stacked) const {
  Shape shape = result.shape();
  if (stacked) shape.erase(shape.begin() + *stacked);
  std::vector<Dim> firsts(shape.size());
  const Cuts cuts = cuts_of(component);
  for (size_t i = 0; i < cuts.size(); ++i) {
    const auto& [axis, size, first] = blocks_.blocks[i];
    firsts[cuts[i]] = first;
    shape[cuts[i]] = overhangs(blocks_.blocks[i]) ? min(size, axis.extent - first) : size;
  }
  const std::vector<Dim> axes = new_indices(shape);
  std::vector<Dim> within(axes.size());
  std::ranges::transform(axes, within.begin(), point_of);
  std::vector<Dim> places(axes.size());
  std::ranges::transform(firsts, within, places.begin(), std::plus());
  if (stacked) places.insert(places.begin() + *stacked, position_);
  const Expr value = load(block, flatten(in_new_order(within, cuts), block.shape()));
  return {.parallel_axes = without_units(axes),
          .outer_writes = {{result, flatten(places, result.shape()), value}}};
}

}  // namespace opsmith::detail
