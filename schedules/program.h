#pragma once

#include "opsmith/schedules/loops.h"

namespace opsmith::detail {

/// A whole formula, scheduled.
struct Program {
  std::vector<Tensor> buffers;  // The inputs, the results, and then the temporaries between the nests.
  std::vector<SizeCheck> checks;
  std::vector<LoopNest> nests;  // In the order that they run.
};

struct ProgramOptions {
  Target target = Target::host;
  ImplMode impl_mode = ImplMode::high_performance;
  bool packs_bools = false;
};

/// `inputs` has to include every placeholder that `results` read.
Program schedule_program(const std::vector<Tensor>& inputs, const std::vector<Tensor>& results,
                         const ProgramOptions& options);

std::string describe(const Program& program);

}  // namespace opsmith::detail
