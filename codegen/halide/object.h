#pragma once

#include "opsmith/runtime/plan/plan.h"
#include "opsmith/schedules/pipeline.h"

namespace opsmith::detail {

/// Compiles `program` into a relocatable object, and adds its launches to `plan`, which is otherwise
/// complete. The object holds a function per launch, and `<name>_run` with a copy of the plan. The plan
/// holds any kernels for `device`.
std::string compile_object(const Program& program, Plan& plan, Device device);

/// Halide's own errors become ours.
void with_halide(const std::string& name, const std::function<void()>& work);

/// The code of one launch by itself.
struct LaunchCode {
  std::vector<Variant> variants;  // Their buffers are positions among those that it was compiled for.
  std::string rule;               // That of its main variant.
  std::string object;             // Empty if every variant is a routine.
};

/// The functions' names start with `name`.
LaunchCode compile_launch(const std::vector<LoopNest>& nests, const std::vector<Tensor>& buffers,
                          const std::string& name, Target target);

/// The same code as text.
std::string assembly_of(const std::vector<LoopNest>& nests, const std::vector<Tensor>& buffers,
                        const std::string& name, Target target);

}  // namespace opsmith::detail
