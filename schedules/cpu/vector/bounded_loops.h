#pragma once

#include "opsmith/schedules/ir/loop_nest.h"
#include "opsmith/schedules/ir/machine.h"

namespace opsmith::detail {

/// Makes the write at those points of `axes` where none of `margins` is negative. Each margin becomes a bound
/// of the innermost loop that it depends on, which then needs no test and no clamp:
///
///   for i < 72, where 1 <= i <= 70:  y[i] = x[clamp(i - 1, 0, 69)]    ->    for i < 70:  y[1 + i] = x[i]
///
/// One that is not linear in that axis is passed over, so the value has to allow for it.
Body loops_within(const std::vector<Dim>& margins, std::vector<Dim> axes, Write write,
                  const Machine& machine);

/// `map_loops`, once the axes that lie end to end in every buffer are one.
Body merged_loops(const std::vector<Dim>& axes, const std::vector<Write>& writes, const Machine& machine);

}  // namespace opsmith::detail
