#pragma once

#include "opsmith/schedules/fusion/fusion.h"
#include "opsmith/schedules/rewrites/kv_cache.h"
#include "opsmith/schedules/ir/knobs.h"
#include "opsmith/schedules/ir/loop_nest.h"

namespace opsmith::detail {

/// One group, scheduled.
struct ProgramStep {
  std::vector<LoopNest> variants;  // The last suits all sizes.
  std::vector<Offer> knobs;
  std::optional<Tensor> assertion;  // A bool that it writes, which ends the run if it is false.
  std::optional<LoopNest> on_gpu = std::nullopt;
  std::vector<Tensor> outputs = {};
};

/// A whole formula, scheduled.
struct Program {
  std::vector<Tensor> buffers;  // The inputs, the results, and then the temporaries between the steps.
  std::vector<SizeCheck> checks;
  std::vector<ProgramStep> steps;  // In the order that they run.
};

struct ProgramOptions {
  Target target = Target::host;
  ImplMode impl_mode = ImplMode::high_performance;
  bool packs_bools = false;
  std::vector<Knob> knobs = {};
  FusionOptions fusion = {};
  std::vector<bool> constant_inputs = {};  // Those whose elements the caller can work on beforehand.
  std::vector<Growth> growths = {};
  bool is_for_gpu = false;  // As well as for the CPU. Each group then has to stand by itself.
};

/// A formula, rewritten and fused. Nothing in it depends on the target yet.
struct FusedProgram {
  std::vector<Tensor> arguments;  // What stands for the inputs, and then for the results.
  std::vector<SizeCheck> checks;
  std::vector<Group> groups;  // In the order that they run.
};

FusedProgram fuse_program(const std::vector<Tensor>& inputs, const std::vector<Tensor>& results,
                          const ProgramOptions& options);

/// Adds the limits that a simplified group's loops put on the sizes.
void check_sweep(const Group& group, std::vector<SizeCheck>& checks);

/// The loops for a simplified group. The last suits all the sizes that pass `checks`.
std::vector<LoopNest> variants_of(const Group& group, const std::vector<SizeCheck>& checks, Target target,
                                  Knobs& knobs);

/// `inputs` has to include every placeholder that `results` read.
Program schedule_program(const std::vector<Tensor>& inputs, const std::vector<Tensor>& results,
                         const ProgramOptions& options);

/// For each result, the position of the input that it may overwrite. Of several results, the first gets it.
std::vector<std::optional<int>> updated_inputs(const std::vector<Tensor>& inputs,
                                               const std::vector<Tensor>& results);

std::string describe(const Program& program, bool with_loops);

}  // namespace opsmith::detail
