#include "opsmith/schedules/cpu/kernel.h"

#include <algorithm>
#include <utility>

#include "opsmith/base/text.h"
#include "opsmith/schedules/analysis/panels.h"
#include "opsmith/schedules/cpu/matmul/matmul.h"
#include "opsmith/schedules/cpu/rules.h"
#include "opsmith/schedules/cpu/variants.h"
#include "opsmith/schedules/ir/verifier.h"

namespace opsmith::detail {

namespace {

LoopNest schedule_part(const Group& part, const Machine& machine, Knobs& knobs) {
  Knobs defaults;
  return schedule_group(part, machine, part.matmul && !part.is_guard ? knobs : defaults);
}

/// Each part is scheduled as if for one thread, and its grid becomes loops inside the task.
LoopNest schedule_tile_fusion(const TileFusion& fusion, Machine machine, Knobs& knobs) {
  LoopNest together{.grid = fusion.grid, .scratch = fusion.scratch, .when = fusion.when};
  machine.threads = 1;
  std::vector<std::string> rules;
  const auto body_of = [&](std::span<const Group> parts) {
    Body body;
    for (const Group& part : parts) {
      machine.has_b_in_cache =
          part.matmul && part.matmul->b_is_packed &&
          std::ranges::count(fusion.scratch, stage_of(tensor_of(main_load(part.matmul->b))), stage_of) > 0;
      const LoopNest own = schedule_part(part, machine, knobs);
      rules.push_back(own.rule);
      Body whole = as_part_of(together, own);
      if (const std::optional<Condition>& condition = part.condition) {
        whole = nest(condition->for_each, {IfAnyLane{condition->lane, condition->holds, whole, {}}});
      }
      body = body + whole;
    }
    return body;
  };
  together.body = body_of(fusion.setup);
  const std::span parts(fusion.parts);
  const size_t loading = fusion.loaded_indices.empty() ? 0 : 1;
  Body block = body_of(parts.first(loading));
  rules.clear();
  block = block + where_in_range(fusion.loaded_indices, body_of(parts.subspan(loading)));
  together.body = together.body + nest(fusion.block_axes, block);
  together.rule =
      fusion.rule.empty() ? formatted("{}, block by block", joined(rules, " then ")) : fusion.rule;
  return together;
}

/// A task runs the tile of its own number from each nest in turn.
LoopNest side_by_side(const std::vector<LoopNest>& nests) {
  LoopNest together{.rule = formatted("{}, with its siblings", nests[0].rule)};
  Dim most = 0;
  for (const LoopNest& nest : nests) most = max(most, count_of(nest.grid));
  const Dim task = together.grid.emplace_back(new_index("task", most));
  for (LoopNest nest : nests) {
    const std::vector<Dim> grid = std::exchange(nest.grid, {});
    const std::vector<Dim> point = unflatten(task, extents_of(grid));
    std::vector<CheckedIndex> indices;
    indices.reserve(grid.size());
    for (size_t i = 0; i < grid.size(); ++i) indices.push_back({grid[i], point[i]});
    const Body body = where_in_range(indices, as_part_of(together, nest));
    together.body = together.body + if_at_most(task + 1, count_of(grid), [&] { return Body(body); });
  }
  return together;
}

/// They have one M, so any that has a special case has it for the same sizes.
std::vector<LoopNest> schedule_siblings(const std::vector<Group>& parts, const std::vector<SizeCheck>& checks,
                                        const Machine& machine, Knobs& knobs) {
  std::vector<LoopNest> general;
  std::vector<LoopNest> special;
  std::optional<Dim> when;
  for (const Group& part : parts) {
    general.push_back(schedule_group(part, machine, knobs));
    const std::vector<LoopNest> own = special_cases(part, checks, machine);
    if (!own.empty()) when = own[0].when;
    special.push_back(own.empty() ? general.back() : own[0]);
  }
  if (!when) return {side_by_side(general)};
  std::vector<LoopNest> variants = {side_by_side(special), side_by_side(general)};
  variants[0].when = *when;
  return variants;
}

std::vector<LoopNest> variants_of(const FusedKernel& kernel, const std::vector<SizeCheck>& checks,
                                  const Machine& machine, Knobs& knobs) {
  const bool has_fast_bytes =
      machine.byte_products != ByteProducts::in_16_bits && machine.byte_products != ByteProducts::none;
  if (!kernel.tile_fusion || (kernel.tile_fusion->is_for_slow_bytes && has_fast_bytes)) {
    std::vector<LoopNest> variants = special_cases(kernel.groups[0], checks, machine);
    variants.push_back(schedule_group(kernel.groups[0], machine, knobs));
    return variants;
  }
  const TileFusion& fusion = *kernel.tile_fusion;
  if (fusion.are_siblings) return schedule_siblings(fusion.parts, checks, machine, knobs);
  std::vector<LoopNest> variants = {schedule_tile_fusion(fusion, machine, knobs)};
  if (proves_nonnegative(fusion.when)) return variants;
  if (fusion.otherwise) {
    Knobs defaults;
    std::vector<LoopNest> chain = {schedule_tile_fusion(*fusion.otherwise, machine, defaults)};
    for (const Group& group : fusion.otherwise->sequel) {
      chain.back().continues = true;
      chain.push_back(schedule_group(group, machine, defaults));
    }
    for (LoopNest& nest : chain) nest.when = -1 - fusion.when;
    chain.emplace_back(variants[0]).when = 0;
    return chain;
  }
  for (const Group& group : kernel.groups) {
    variants.push_back(schedule_part(group, machine, knobs));
    variants.back().continues = &group != &kernel.groups.back();
  }
  return variants;
}

}  // namespace

std::vector<LoopNest> schedule_for_cpu(const FusedKernel& kernel, const std::vector<SizeCheck>& checks,
                                       Target target, Knobs& knobs) {
  std::vector<LoopNest> variants = variants_of(kernel, checks, machine_for(target), knobs);
  if (is_verifying()) std::ranges::for_each(variants, verify_nest);
  return variants;
}

bool has_dot_products(const FusedKernel& kernel) {
  return std::ranges::any_of(
      kernel.groups, [](const Group& group) { return group.matmul && uses_dot_products(*group.matmul); });
}

}  // namespace opsmith::detail
