#pragma once

// How a recurrence is shared among threads. There are two ways:
//
//   in blocks    parallel block:  for t:  the step, on a state that stays in L1
//   launched     for t:  parallel:  each part of the step
//
// The first needs independent axes, or a step too small to share. The second suits a large step with none,
// and one whose weights would not stay in the cache of each thread.

#include "opsmith/schedules/analysis/independent_axes.h"

namespace opsmith::detail {

struct StateBlock {
  IndependentAxis axis;
  int64_t size;
  Dim first;
};

struct StepBlocks {
  bool is_launched = false;
  bool is_for_gpu = false;
  std::vector<Dim> grid;
  std::vector<StateBlock> blocks;
  std::optional<size_t> moved;  // The block whose axis goes last in each stage, for the lanes to run along.
};

/// `is_nested` says that it lies in the step of one that is in blocks.
StepBlocks choose_step_blocks(const Tensor& recurrence, const std::vector<bool>& is_wanted,
                              const Steps& steps, bool is_nested, bool is_for_gpu);

}  // namespace opsmith::detail
