#pragma once

#include "opsmith/schedules/analysis/contractions.h"
#include "opsmith/schedules/ir/loop_nest.h"
#include "opsmith/schedules/ir/machine.h"

namespace opsmith::detail {

/// The results of a contraction that one task works out: a *share* of the lines by a *span* of the columns.
struct Patch {
  Dim first_line;
  Dim lines;
  Dim most_lines;  // Of any task. A multiple of the register tile's height.
  Dim first_column;
  Dim columns;
};

/// Fills in the nest's grid. The order of a sum does not depend on its patch, so this may follow the number
/// of threads.
Patch share_out(const Group& group, const Roles& roles, int64_t height, int64_t span, const Machine& machine,
                LoopNest& nest);

}  // namespace opsmith::detail
