#pragma once

#include "opsmith/schedules/ir/group.h"

namespace opsmith::detail {

/// A pooling's work grows with its window, though neighbours share nearly all of it. So a wide one goes an
/// axis at a time, and a long one in steps that each cover eight times more:
///
///   y[r, c] = max x[r + u, c + v], u, v < 7    ->    t[r, c] = max x[r + u, c];  y[r, c] = max t[r, c + v]
///   y[i] = sum x[i + u], u < 64                ->    t[i] = sum x[i + u], u < 8;  y[i] = sum t[i + 8*j], j <
///   8
std::vector<Tensor> split_wide_windows(const std::vector<Tensor>& tensors);

}  // namespace opsmith::detail
