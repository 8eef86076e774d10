#pragma once

// A transposed convolution is an ordinary one over an image that has zeros between its elements. With a
// stride of 2 and three taps, each *phase* of the result meets only some of the taps:
//
//   image with zeros   a 0 b 0 c
//   y[0]               w0 . w2            the even results are a convolution of a, b, c with w0 and w2
//   y[1]                 . w1 .           the odd ones, with w1
//
// So it becomes a plain convolution for each number of taps, whose phases are further filters, and a map that
// interleaves those. With many channels and few filters, it is a matmul and an overlap-add by the same
// phases.

#include "opsmith/schedules/ir/group.h"

namespace opsmith::detail {

/// Rewrites each sum whose terms are 0 unless a result's index and a tap add up to a multiple of some stride.
std::vector<Tensor> split_into_phases(const std::vector<Tensor>& tensors, const Separation& separation);

}  // namespace opsmith::detail
