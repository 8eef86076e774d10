#pragma once

// The gradient of a scan is a scan the other way, over the states that a forward one has kept. Where those
// would take much memory, it goes by chunks, and keeps only the state at the start of each:
//
//   forward    s0 . . . s4 . . . s8 . . .       keeps s0, s4 and s8
//   backward                     s8 s9 s10 s11  worked out again, and then undone
//                       s4 s5 s6 s7             and so on

#include "opsmith/dsl/gradients/activity.h"
#include "opsmith/dsl/gradients/stage_writer.h"

namespace opsmith::detail {

/// `results` are the cotangents of its components.
Contributions through_recurrence(const StageWriter& writer, const Tensor& recurrence,
                                 const Contributions& results, const Activity& activity);

}  // namespace opsmith::detail
