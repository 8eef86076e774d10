#pragma once

#include "opsmith/schedules/ir/knobs.h"
#include "opsmith/schedules/ir/loop_nest.h"
#include "opsmith/schedules/ir/machine.h"

namespace opsmith::detail {

/// Schedules a group whose one fold runs over windows that overlap or are padded, as in a pooling or a
/// depthwise convolution.
std::optional<LoopNest> window_rule(const Group& group, const Machine& machine, Knobs& knobs);

}  // namespace opsmith::detail
