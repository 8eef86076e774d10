#pragma once

#include "opsmith/schedules/ir/knobs.h"
#include "opsmith/schedules/ir/loop_nest.h"
#include "opsmith/schedules/ir/machine.h"

namespace opsmith::detail {

/// Tiles of the output, with lanes along its last axis.
LoopNest map_rule(const Group& group, const Machine& machine, Knobs& knobs);

/// A tile follows a few source rows for a long way, and writes whole cache lines.
LoopNest transpose_rule(const Group& group, const Machine& machine, Knobs& knobs);

}  // namespace opsmith::detail
