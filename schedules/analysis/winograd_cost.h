#pragma once

// Whether a convolution should go by Winograd's method, which tiles/winograd.cpp has.

#include "opsmith/schedules/analysis/sliding.h"

namespace opsmith::detail {

/// In a block, which a task takes at a time.
inline constexpr int64_t most_winograd_filters = 64;

/// The image, if K is one or two windows of three neighbouring taps and then the channels.
std::optional<Sliding> winograd_windows(const Expr& image, const std::vector<Dim>& parallel_axes,
                                        const std::vector<Dim>& k_axes);

struct WinogradChoice {
  int m = 0;                 // Of F(m, 3): 4, 2, or 0 if it would not pay.
  double relative_cost = 1;  // Beside a direct sum.
};

/// For a convolution of `image` with constant filters. An image of bytes has four channels to each point of
/// K.
WinogradChoice choose_winograd(const Expr& image, const std::vector<Dim>& parallel_axes,
                               const std::vector<Dim>& k_axes, const Dim& n);

}  // namespace opsmith::detail
