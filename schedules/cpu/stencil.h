#pragma once

#include "opsmith/schedules/ir/knobs.h"
#include "opsmith/schedules/ir/loop_nest.h"
#include "opsmith/schedules/ir/machine.h"

namespace opsmith::detail {

LoopNest stencil_rule(const Group& group, const Machine& machine, Knobs& knobs);

}  // namespace opsmith::detail
