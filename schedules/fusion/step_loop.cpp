// A step is fused as any formula is. Its state then takes the memory of the last one, as an update in place
// does:
//
//   before   state = first
//   step     state = f(state, xs[t]);  y = g(state);  ys[t] = y
//   after    last = state

#include "opsmith/schedules/fusion/step_loop.h"

#include <algorithm>

#include "opsmith/schedules/analysis/axes.h"
#include "opsmith/schedules/analysis/contractions.h"
#include "opsmith/schedules/fusion/in_place.h"

namespace opsmith::detail {
namespace {

std::vector<Tensor> buffers_in(const std::vector<Group>& groups, std::vector<Tensor> (Group::*list)() const) {
  std::vector<Tensor> buffers;
  for (const Group& group : groups) std::ranges::copy((group.*list)(), std::back_inserter(buffers));
  return buffers;
}

bool is_among(const Tensor& tensor, const std::vector<Tensor>& list) {
  return std::ranges::count(list, stage_of(tensor), stage_of) > 0;
}

/// A matmul whose B is the same in every step packs it before the first.
void pack_weights_once(StepLoop& loop, const Dim& step) {
  const std::vector<Tensor> written = buffers_in(loop.step, &Group::outputs);
  const auto changes = [&](const Expr& node) { return is_among(tensor_of(node), written); };
  for (Group& part : loop.step) {
    part = simplify_axes(std::move(part));
    const std::optional<Matmul> matmul = find_matmul(part);
    if (!matmul || uses(matmul->b, step) || std::ranges::any_of(loads_in({matmul->b}), changes)) continue;
    if (const std::optional<Group> packing = pack_b_beforehand(part, *matmul)) {
      loop.before.push_back(*packing);
    }
  }
}

bool uses_index(const Group& group, const Dim& index) {
  const std::vector<Group> parts = group.step_loop ? group.step_loop->all_parts() : std::vector<Group>();
  return depends_on(count_of(group.reduction_axes), index) ||
         std::ranges::any_of(group.values(), [&](const Expr& value) { return uses(value, index); }) ||
         std::ranges::any_of(group.writes(),
                             [&](const Write& write) { return depends_on(write.offset, index); }) ||
         std::ranges::any_of(parts, [&](const Group& part) { return uses_index(part, index); });
}

/// `counters` are those of the loops round the group.
void add_launches(Group group, std::vector<CheckedIndex> counters, std::vector<FusedKernel>& kernels) {
  if (!group.step_loop || !group.step_loop->is_launched) {
    std::erase_if(counters, [&](const CheckedIndex& counter) { return !uses_index(group, counter.index); });
    group.loaded_indices.insert(group.loaded_indices.begin(), counters.begin(), counters.end());
    kernels.push_back({.groups = {std::move(group)}, .shares_outputs = true});
    return;
  }
  const auto add_all = [&](const std::vector<Group>& parts) {
    for (Group part : parts) {
      if (part.nodes.empty()) part.nodes = group.nodes;
      std::ranges::copy_if(group.reasons, std::back_inserter(part.reasons),
                           [&](const auto& reason) { return is_among(reason.first, part.outputs()); });
      add_launches(std::move(part), counters, kernels);
    }
  };
  const Dim& step = group.reduction_axes[0];
  const Tensor counter = new_buffer("step", i64, 1);
  const Tensor goes_on = new_buffer("goes_on", boolean, 1);
  const auto count = [&](const Expr& value) {
    add_all({{.outer_writes = {{counter, 0, value}, {goes_on, 0, value < extent_of(step)}}}});
  };
  add_all(group.step_loop->before);
  count(constant(0, i64));
  kernels.back().opens_loop = goes_on;
  counters.push_back({step, load(counter, 0)});
  add_all(group.step_loop->step);
  count(load(counter, 0) + 1);
  kernels.back().closes_loop = true;
  add_all(group.step_loop->after);
}

}  // namespace

Group step_loop_group(const Tensor& recurrence, const std::vector<std::optional<Tensor>>& components,
                      const StepBlocks& blocks, const StepContext& context, const FuseStages& fuse) {
  const Recurrence& body = *recurrence->as<Recurrence>();
  const Dim step = new_index("t", extent_of(body.axes[0]));
  StepSlicer slicer(body, blocks, context, body.is_reversed ? extent_of(step) - 1 - step : step);
  StepLoop loop{.is_launched = blocks.is_launched};

  std::vector<Tensor> firsts;
  std::vector<Tensor> made;
  std::vector<Update> states;
  std::vector<Group> emitters;
  for (size_t i = 0; i < components.size(); ++i) {
    const std::optional<Tensor>& result = components[i];
    if (i < body.next.size()) {
      firsts.push_back(slicer.first_state(i));
      states.push_back({slicer.state(i), made.emplace_back(slicer.block_of(body.next[i], i))});
      if (result) loop.after.push_back(slicer.writer(made.back(), i, *result, std::nullopt));
    } else if (result) {
      const Tensor& emitted = tensor_of(body.emitted[i - body.next.size()]);
      const auto is_it = [&](const Expr& next) { return tensor_of(next).is(emitted); };
      const size_t state = std::ranges::find_if(body.next, is_it) - body.next.begin();
      const auto has_same_axis = [&](const StateBlock& block) {
        return block.axis.in_results[i] == block.axis.in_results[state];
      };
      const bool is_a_state = state < states.size() && std::ranges::all_of(blocks.blocks, has_same_axis);
      const Tensor block =
          is_a_state ? made[state] : made.emplace_back(slicer.block_of(whole_read(emitted), i));
      emitters.push_back(slicer.writer(block, i, *result, (*result)->as<Component>()->axis));
    }
  }
  loop.step = fuse(made);
  loop.step.insert(loop.step.end(), emitters.begin(), emitters.end());
  loop.step = update_in_place(std::move(loop.step), states);
  std::vector<Tensor> early = firsts;
  std::ranges::copy(slicer.locals(), std::back_inserter(early));
  loop.before = fuse(early);
  for (size_t i = 0; i < states.size(); ++i) redirect(loop.before, firsts[i], states[i].result);

  std::vector<Tensor> outside;
  for (const auto& [stand_in, tensor] : slicer.stand_ins()) {
    redirect(loop.before, stand_in, tensor);
    redirect(loop.step, stand_in, tensor);
    if (!is_among(tensor, slicer.locals())) outside.push_back(tensor);
  }
  if (blocks.is_launched || !blocks.is_for_gpu) pack_weights_once(loop, step);  // Shared memory has no room.

  Group group{.parallel_axes = blocks.grid, .reduction_axes = {step}};
  for (const std::optional<Tensor>& result : components) {
    if (!result) continue;
    outside.push_back(*result);
    group.reasons.emplace_back(*result, "a recurrence gives it a step at a time");
  }
  const std::vector<Group> parts = loop.all_parts();
  for (const auto list : {&Group::outputs, &Group::inputs}) {
    for (const Tensor& buffer : buffers_in(parts, list)) {
      if (!is_among(buffer, outside) && !is_among(buffer, loop.scratch)) loop.scratch.push_back(buffer);
    }
  }
  std::set<int> nodes = {recurrence->node};
  for (const Group& part : parts) nodes.insert(part.nodes.begin(), part.nodes.end());
  group.nodes.assign(nodes.lower_bound(0), nodes.end());
  group.step_loop = std::make_shared<const StepLoop>(std::move(loop));
  return with_parts_changed(std::move(group), [](Group part) {
    part.reasons.clear();  // They are about scratch memory.
    return part;
  });
}

std::vector<FusedKernel> launch_steps(const std::vector<FusedKernel>& kernels) {
  std::vector<FusedKernel> all;
  for (const FusedKernel& kernel : kernels) {
    const Group& group = kernel.groups[0];
    if (group.step_loop && group.step_loop->is_launched) {
      add_launches(group, {}, all);
    } else {
      all.push_back(kernel);
    }
  }
  return all;
}

}  // namespace opsmith::detail
