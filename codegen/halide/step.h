#pragma once

#include "opsmith/codegen/halide/scope.h"
#include "opsmith/schedules/ir/loop_nest.h"

namespace opsmith::detail {

void write_step(const Step& step, Scope& scope, Block& block);

/// Evaluates a formula that uses no lane.
hl::Expr write_scalar(const Expr& value, Scope& scope, Block& block);

hl::Expr write_condition(const IfAnyLane& any_lane, Scope& scope, Block& block);

}  // namespace opsmith::detail
