#pragma once

// A constant scale for each filter, as a BatchNorm has, goes into the weights:
//
//   y = (sum of x[k] * w[k, n]  - mean[n]) * s[n] + beta[n]
//   y =  sum of x[k] * (w[k, n] * s[n])  + (beta[n] - mean[n] * s[n])
//
// What is in brackets there is then worked out at compile time.

#include "opsmith/schedules/ir/group.h"

namespace opsmith::detail {

/// `tensors` are the inputs, for each of which `is_constant` has an entry, and then the results. Only f32
/// work in `high_performance` changes, and `impl_mode` is that of a stage that names none.
std::vector<Tensor> fold_scales(const std::vector<Tensor>& tensors, const std::vector<bool>& is_constant,
                                ImplMode impl_mode);

}  // namespace opsmith::detail
