#pragma once

#include "opsmith/schedules/ir/loop_nest.h"
#include "opsmith/schedules/ir/machine.h"

namespace opsmith::detail {

/// The part of C that one task computes: a range of M by a range of N.
struct TaskTile {
  Dim first_m;
  Dim m_count;
  Dim mc;  // The most that any task has. It is a multiple of MR.
  Dim first_n;
  Dim n_count;
};

/// Fills in the nest's grid. The order of a sum does not depend on its task, so this may follow the number of
/// threads.
TaskTile cut_into_tasks(const Matmul& matmul, int64_t mr, int64_t nc, const Machine& machine, LoopNest& nest);

}  // namespace opsmith::detail
