#pragma once

// Whether a convolution should go by Winograd's method, which fusion/winograd.cpp has.

#include "opsmith/schedules/analysis/sliding.h"

namespace opsmith::detail {

/// The image, if K is one or two windows of three neighbouring taps and then the channels.
std::optional<Sliding> winograd_windows(const Expr& image, const std::vector<Dim>& parallel_axes,
                                        const std::vector<Dim>& k_axes);

/// The m of the F(m, 3) that suits a convolution of `image` with constant filters: 4, 2, or 0 if it would not
/// pay.
int winograd_m_for(const Expr& image, const std::vector<Dim>& parallel_axes, const std::vector<Dim>& k_axes,
                   const Dim& n);

}  // namespace opsmith::detail
