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
  const auto body_of = [&](const std::vector<Group>& parts) {
    Body body;
    for (const Group& part : parts) {
      machine.has_b_in_cache =
          part.matmul && part.matmul->b_is_packed &&
          std::ranges::count(fusion.scratch, stage_of(tensor_of(main_load(part.matmul->b))), stage_of) > 0;
      const LoopNest own = schedule_part(part, machine, knobs);
      if (&parts == &fusion.parts) rules.push_back(own.rule);
      Body whole = as_part_of(together, own);
      if (const std::optional<Condition>& condition = part.condition) {
        whole = nest(condition->for_each, {IfAnyLane{new_index("lane", 1), condition->holds, whole, {}}});
      }
      body = body + whole;
    }
    return body;
  };
  together.body = body_of(fusion.setup);
  together.body = together.body + nest(fusion.block_axes, body_of(fusion.parts));
  together.rule =
      fusion.rule.empty() ? formatted("{}, block by block", joined(rules, " then ")) : fusion.rule;
  return together;
}

std::vector<LoopNest> variants_of(const FusedKernel& kernel, const std::vector<SizeCheck>& checks,
                                  const Machine& machine, Knobs& knobs) {
  if (!kernel.tile_fusion) {
    std::vector<LoopNest> variants = special_cases(kernel.groups[0], checks, machine);
    variants.push_back(schedule_group(kernel.groups[0], machine, knobs));
    return variants;
  }
  const TileFusion& fusion = *kernel.tile_fusion;
  std::vector<LoopNest> variants = {schedule_tile_fusion(fusion, machine, knobs)};
  if (proves_nonnegative(fusion.when)) return variants;
  if (fusion.otherwise) {
    Knobs defaults;
    LoopNest special = schedule_tile_fusion(*fusion.otherwise, machine, defaults);
    special.when = -1 - std::exchange(variants[0].when, 0);
    return {special, variants[0]};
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
