#pragma once

#include "opsmith/runtime/plan.h"
#include "opsmith/schedules/program.h"

namespace opsmith::detail {

/// Compiles `program` into a relocatable object, and adds its launches to `plan`, which is otherwise
/// complete. The object holds a function per launch, and `<name>_run` with a copy of the plan.
std::string compile_object(const Program& program, Plan& plan);

}  // namespace opsmith::detail
