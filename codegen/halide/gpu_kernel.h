#pragma once

#include "opsmith/codegen/halide/launch_code.h"
#include "opsmith/schedules/ir/loop_nest.h"

namespace opsmith::detail {

/// A nest from `schedule_for_gpu` as one variant, whose function is `name`. Its object is PTX or OpenCL C,
/// and making it takes no driver. `Driver::launch` lists its arguments.
LaunchCode compile_gpu_kernel(const LoopNest& nest, const std::vector<Tensor>& buffers,
                              const std::string& name, Device device);

}  // namespace opsmith::detail
