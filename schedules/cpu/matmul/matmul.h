#pragma once

#include "opsmith/schedules/ir/knobs.h"
#include "opsmith/schedules/ir/loop_nest.h"
#include "opsmith/schedules/ir/machine.h"

namespace opsmith::detail {

/// Schedules a group whose one fold is a contraction, around a tile of accumulators that fills the registers.
std::optional<LoopNest> contraction_rule(const Group& group, const Machine& machine, Knobs& knobs);

/// Whether that rule would use the instructions that multiply several small integers in each lane.
bool multiplies_words(const Group& group);

}  // namespace opsmith::detail
