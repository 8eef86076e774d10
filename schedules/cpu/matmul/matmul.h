#pragma once

#include "opsmith/schedules/ir/knobs.h"
#include "opsmith/schedules/ir/loop_nest.h"
#include "opsmith/schedules/ir/machine.h"

namespace opsmith::detail {

LoopNest matmul_rule(const Matmul& matmul, const Machine& machine, Knobs& knobs);

/// Whether that rule would use the instructions that multiply several small integers in each lane.
bool uses_dot_products(const Matmul& matmul);

}  // namespace opsmith::detail
