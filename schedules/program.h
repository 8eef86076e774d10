#pragma once

#include "opsmith/schedules/knobs.h"
#include "opsmith/schedules/loops.h"

namespace opsmith::detail {

/// One group, scheduled.
struct ProgramStep {
  std::vector<LoopNest> variants;  // The last suits all sizes.
  std::vector<Offer> knobs;
  std::optional<Tensor> verdict;  // A bool that it writes, which ends the run if it is false.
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
};

/// `inputs` has to include every placeholder that `results` read.
Program schedule_program(const std::vector<Tensor>& inputs, const std::vector<Tensor>& results,
                         const ProgramOptions& options);

/// For each result, the position of the input that it may overwrite. Of several results, the first gets it.
std::vector<std::optional<int>> updated_inputs(const std::vector<Tensor>& inputs,
                                               const std::vector<Tensor>& results);

std::string describe(const Program& program, bool with_loops);

}  // namespace opsmith::detail
