#pragma once

// Tile fusion is Halide's `compute_at`. Two groups that cannot share a loop are cut into blocks along axes
// that both have, and a task takes one block through both, so that what passes between them stays in L2:
//
//   t[r, c, f] = conv(x)            parallel block < 8:
//   y[r, c, f] = max_pool(t)   ->     t[r, c, 0 .. 15] = conv(x), for 16 filters      in scratch memory
//                                     y[r, c, 16*block ..] = max_pool(t)
//
// It finds attention, a matmul and the reduction after it, and a scatter with the maps before and after it.

#include "opsmith/schedules/fusion/draft.h"

namespace opsmith::detail {

/// Gives a `TileFusion` to the groups that can have one without repeating work, and moves those together.
/// `groups` are the finished `drafts`, in running order.
std::vector<Group> fuse_tiles(const std::vector<Draft>& drafts, std::vector<Group> groups,
                              const std::vector<Tensor>& results, const Separation& separation);

/// A kernel for the groups of each tile fusion that is still whole, and one for each other group.
std::vector<FusedKernel> gather_kernels(std::vector<Group> groups);

}  // namespace opsmith::detail
