#pragma once

// From stages to kernels. `build` runs this on its formula, and `compile` on each piece of a graph between
// control flow.

#include "opsmith/schedules/ir/group.h"
#include "opsmith/schedules/ir/knobs.h"
#include "opsmith/schedules/rewrites/kv_cache.h"

namespace opsmith::detail {

struct PipelineOptions {
  ImplMode impl_mode = ImplMode::high_performance;
  bool packs_bools = false;
  bool is_for_gpu = false;  // As well as for the CPU. Each group then has to stand by itself.

  // A model's.
  Separation separation = {};
  std::vector<bool> constant_inputs = {};  // Those whose elements the caller can work on at compile time.
  std::vector<KvCache> kv_caches = {};

  // A `Schedule`'s.
  std::optional<std::vector<Knob>> knobs = std::nullopt;
  bool fuses_tiles = true;  // Knobs name single groups, so a schedule that has any turns this off.
};

/// A formula as kernels. Nothing in it depends on the target.
struct Program {
  std::vector<Tensor> arguments;  // What stands for the inputs, and then for the results.
  std::vector<SizeCheck> checks;
  std::vector<FusedKernel> kernels;  // In running order, with every group classified.
  std::vector<Knobs> knobs;          // For each kernel, if the options had any list of them.
};

/// `inputs` has to include every placeholder that `results` read. It never changes what they compute, beyond
/// the order of sums.
Program run_pipeline(const std::vector<Tensor>& inputs, const std::vector<Tensor>& results,
                     const PipelineOptions& options);

}  // namespace opsmith::detail
