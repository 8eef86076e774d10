#pragma once

#include "opsmith/codegen/halide/launch_code.h"
#include "opsmith/schedules/launches.h"

namespace opsmith::detail {

/// Compiles `program` into a relocatable object, and adds its launches to `plan`, which is otherwise
/// complete. The object holds a function per launch, and `<name>_run` with a copy of the plan. The plan
/// holds any kernels for `device`.
std::string compile_object(const ScheduledProgram& program, Plan& plan, Device device);

/// The functions' names start with `name`.
LaunchCode compile_launch(const std::vector<LoopNest>& nests, const std::vector<Tensor>& buffers,
                          const std::string& name, Target target);

/// The same code as text.
std::string assembly_of(const std::vector<LoopNest>& nests, const std::vector<Tensor>& buffers,
                        const std::string& name, Target target);

}  // namespace opsmith::detail
