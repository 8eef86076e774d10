#pragma once

#include "opsmith/schedules/ir/group.h"

namespace opsmith::detail {

/// A sampler gathers several pixels for each result, and the same ones from every channel. With the channels
/// last, each of those is a plain vector load, and its position is worked out once:
///
///   y[c, p] = sum w[p, k] * x[c, at[p, k]]    ->    t[p, c] = sum w[p, k] * x.T[at[p, k], c];  y = t.T
std::vector<Tensor> transpose_gathers(const std::vector<Tensor>& tensors);

}  // namespace opsmith::detail
