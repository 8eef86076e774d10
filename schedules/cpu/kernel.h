#pragma once

#include "opsmith/schedules/ir/knobs.h"
#include "opsmith/schedules/ir/loop_nest.h"
#include "opsmith/schedules/ir/machine.h"

namespace opsmith::detail {

/// The variants of a kernel, of which the first whose `when` holds runs. The last suits all the sizes that
/// pass `checks`. In a tile-fused kernel, the knobs steer the matmuls.
std::vector<LoopNest> schedule_for_cpu(const FusedKernel& kernel, const std::vector<SizeCheck>& checks,
                                       Target target, Knobs& knobs);

/// Whether it would use the instructions that multiply several small integers in each lane.
bool has_dot_products(const FusedKernel& kernel);

}  // namespace opsmith::detail
