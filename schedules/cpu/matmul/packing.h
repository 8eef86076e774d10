#pragma once

#include "opsmith/schedules/cpu/matmul/blocking.h"

namespace opsmith::detail {

/// Fills `packed_b` with one block of K by the task's columns, if the task packs B itself. Columns past the
/// end of N repeat the last, and what they add up to is never read.
Body pack_b(const MatmulBlocking& blocking, const KBlock& block);

}  // namespace opsmith::detail
