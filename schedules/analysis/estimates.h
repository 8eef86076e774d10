#pragma once

// Sizes and offsets as plain numbers, for the choices that only have to be about right.

#include <set>

#include "opsmith/schedules/ir/group.h"

namespace opsmith::detail {

/// The guess for any size that is known only at run time.
inline constexpr int64_t unknown_size = 256;

/// The symbols that stand for a batch, for which the guess is 1.
using Batches = std::set<std::string>;

/// Adds the tensor's first size, if it is an input other than a matrix of floats.
void note_batch(const Tensor& tensor, Batches& batches);

/// With each symbol at its guess, and each index in the middle of its range.
double estimate(const Dim& dim, const Batches& batches = {});

/// The points that `axes` have between them.
double estimate_count(const std::vector<Dim>& axes, const Batches& batches = {});

/// How far `offset` moves for a step along `axis`, away from any border.
double estimate_stride(const Dim& offset, const Dim& axis);

}  // namespace opsmith::detail
