#pragma once

#include "opsmith/compiler/inference_session.h"
#include "opsmith/compiler/phases/phases.h"

namespace opsmith::detail {

/// What the search made of the launches that share one structure.
struct TunedKernel {
  std::string name;  // Of the first.
  int launches = 0;
  double milliseconds = 0;  // Of all together, untuned.
  double ratio = 1;         // Their time with `knobs` over that.
  KnobValues knobs = {};    // Empty if nothing was faster.
};

struct TuningReport {
  int rounds = 0;
  std::vector<TunedKernel> kernels;  // The slowest first.
};

/// Tries other values for the knobs of a model's kernels for about `seconds`, and stores those that give the
/// same answer sooner.
TuningReport tune(const Graph& graph, const CompileOptions& options, const Feeds& feeds, double seconds);

}  // namespace opsmith::detail
