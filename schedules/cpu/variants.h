#pragma once

#include "opsmith/schedules/ir/loop_nest.h"
#include "opsmith/schedules/ir/machine.h"

namespace opsmith::detail {

/// Schedules of a classified group for sizes that the general one serves badly, each with the `when` that
/// picks it at run time. Each costs compile time, so there are none for sizes that `checks` rule out.
std::vector<LoopNest> special_cases(const Group& group, const std::vector<SizeCheck>& checks,
                                    const Machine& machine);

}  // namespace opsmith::detail
