#pragma once

#include "opsmith/codegen/cache/cache.h"
#include "opsmith/compiler/kernels/knob_overrides.h"
#include "opsmith/runtime/state/model_state.h"
#include "opsmith/schedules/ir/loop_nest.h"

namespace opsmith::detail {

struct BuiltKernels {
  CompiledPlan compiled;
  std::vector<std::string> keys;        // For each launch.
  std::vector<std::string> structures;  // Likewise.
  std::vector<std::string> schedules;   // Likewise.
  std::vector<std::string> devices;     // Likewise: the one that is preferred, or the CPU.
  std::vector<std::string> fallbacks;   // Likewise: why it is the CPU, if another is preferred.
  int compiled_count = 0;
  int cached_count = 0;
};

/// Gives every launch its code for one target. Equal kernels are compiled once, several at a time, unless the
/// cache has them.
BuiltKernels build_kernels(const LoweredGraph& lowered, Target target, const KernelCache& cache,
                           const Tuning& tuning = {}, const Steering& steering = {});

/// One launch's loops, as `build_kernels` makes them.
struct ScheduledLaunch {
  std::vector<LoopNest> nests;
  std::vector<Tensor> buffers;
  std::vector<Offer> offers;
  KnobValues chosen;
};

ScheduledLaunch schedule_launch(const LoweredGraph& lowered, size_t launch, Target target,
                                const Tuning& tuning, const Steering& steering);

/// The choices that a launch leaves open.
struct Tunable {
  std::string launch;
  std::string structure;
  std::vector<Offer> offers;
};

std::vector<Tunable> tunables_of(const LoweredGraph& lowered, Target target);

/// What the launch is compiled for, in a plan for `target`.
Target target_for(const PendingLaunch& launch, Target target);

}  // namespace opsmith::detail
