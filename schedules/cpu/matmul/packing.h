#pragma once

#include "opsmith/schedules/cpu/matmul/blocking.h"

namespace opsmith::detail {

/// Fills `packed_b` with one block of K by the task's columns, if the task packs B itself. Columns past the
/// end of N repeat the last, and what they add up to is never read.
Body pack_b(const MatmulBlocking& blocking, const KBlock& block);

/// Fills `packed_a` and `row_values`, where there are those, for the MR rows from the task's `first_row`.
Body pack_a(const MatmulBlocking& blocking, const KBlock& block, const Dim& first_row, const Machine& machine,
            LoopNest& nest);

}  // namespace opsmith::detail
