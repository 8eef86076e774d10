#pragma once

// One operator, scheduled whole, as `build` compiles it. A model's kernels go through the same rules one at a
// time, and only if the cache lacks them.

#include "opsmith/schedules/gpu/rules.h"
#include "opsmith/schedules/pipeline.h"

namespace opsmith::detail {

struct KernelLaunch {
  FusedKernel kernel;
  std::vector<LoopNest> variants;
  std::vector<Offer> offers;
  Placement on_gpu;
};

struct ScheduledProgram {
  std::vector<Tensor> buffers;  // The inputs, the results, and then the temporaries between the launches.
  size_t argument_count;
  std::vector<SizeCheck> checks;
  std::vector<KernelLaunch> launches;
};

/// Runs the pipeline, and then the rules. It throws unless some launch takes each of the options' knobs.
ScheduledProgram schedule_program(const std::vector<Tensor>& inputs, const std::vector<Tensor>& results,
                                  PipelineOptions options, Target target);

/// Each launch with its rules and knobs, and each temporary with its size and the reason for it.
std::string describe(const ScheduledProgram& program, bool with_loops);

}  // namespace opsmith::detail
