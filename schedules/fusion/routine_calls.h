#pragma once

#include "opsmith/schedules/ir/group.h"

namespace opsmith::detail {

/// Whether the stage is a join of whole tensors, which a routine can copy with no kernel to compile.
bool is_plain_join(const Tensor& stage);

/// The launch that computes such a join, a sort or a suppression. runtime/plan/routines.h says what each
/// routine takes.
RoutineCall call_for(const Tensor& stage);

}  // namespace opsmith::detail
