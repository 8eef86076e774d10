#pragma once

// Tile fusion is Halide's `compute_at`. A draft is cut into blocks, and a task takes one block through it and
// through its producers, so that what passes between them stays in L2:
//
//   s = q @ k.T          parallel head, task:
//   p = softmax(s)   ->    pack k and v
//   y = p @ v              for each 24 rows:  s[24, :] = ...;  p[24, :] = ...;  y[rows] = ...
//
// cluster.h infers what each producer has to compute, and cluster_cost.h says what that gains. This searches
// for the cuts and the producers that gain most.

#include "opsmith/schedules/fusion/draft.h"

namespace opsmith::detail {

/// Gives a `TileFusion` to the groups that gain by one, and moves those together. `groups` are the finished
/// `drafts`, in running order.
std::vector<Group> fuse_tiles(const std::vector<Draft>& drafts, std::vector<Group> groups,
                              const std::vector<Tensor>& results, const std::vector<Tensor>& constants,
                              const Separation& separation, bool is_for_gpu);

/// A kernel for the groups of each tile fusion that is still whole, and one for each other group.
std::vector<FusedKernel> gather_kernels(std::vector<Group> groups);

}  // namespace opsmith::detail
