#pragma once

#include "opsmith/codegen/cache.h"
#include "opsmith/compiler/lowering.h"
#include "opsmith/runtime/model_state.h"

namespace opsmith::detail {

struct BuiltKernels {
  CompiledPlan compiled;
  std::vector<std::string> keys;       // For each launch.
  std::vector<std::string> schedules;  // Likewise.
  int compiled_count = 0;
  int cached_count = 0;
};

/// Gives every launch its code for one target. Equal kernels are compiled once, several at a time, unless the
/// cache has them.
BuiltKernels build_kernels(const LoweredGraph& lowered, Target target, const KernelCache& cache);

/// Compiles a group with constant sizes for this CPU, and runs it once.
std::vector<Array> run_on_host(const Group& group, const std::vector<Array>& inputs,
                               const KernelCache& cache);

}  // namespace opsmith::detail
