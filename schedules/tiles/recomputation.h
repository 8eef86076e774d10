#pragma once

// The gradient of attention, or of a loss over a vocabulary, reads one wide matrix both ways:
//
//   p  = softmax(q @ k.T)       by rows, since each row has its own sum
//   dq = f(p) @ k               by rows too, so tile fusion keeps a few rows of p in the cache
//   dv = p.T @ dy               by columns, which would need all of p in memory
//
// So a product that reads it by columns gets a copy of its own, which is made transposed from q, k and the
// rows' sums. Tile fusion then stores neither, and skips what a mask hides from either.

#include "opsmith/schedules/fusion/draft.h"

namespace opsmith::detail {

std::vector<Tensor> recompute_wide_factors(const std::vector<Tensor>& tensors);

/// Moves each product of so wide a matrix up to just after what it reads. `groups` are the finished `drafts`.
void read_wide_factors_at_once(std::vector<Draft>& drafts, std::vector<Group>& groups);

}  // namespace opsmith::detail
