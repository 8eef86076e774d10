#pragma once

// A *stencil* is a convolution or a pooling whose vector lanes run along the pixels. That suits an image
// whose channels come first, and a convolution with too few filters to fill a vector.
//
//   formula                                                  batch   filters   pixels    channels
//   y[n, f, r, c] = sum x[n, ch, r + u, c + v] * w[f, ch, u, v]    -     f     n, r, c   ch
//   y[ch, r, c]   = sum x[ch, r + u, c + v] * w[ch, u, v]          ch    -     r, c      -
//   y[ch, r, c]   = max x[ch, 2*r + u, 2*c + v]                    -     -     ch, r, c  -

#include "opsmith/schedules/analysis/sliding.h"

namespace opsmith::detail {

struct Stencil {
  Expr image;  // In terms of the pixels' places.
  std::optional<Expr> weight;
  std::vector<Dim> batch;     // The parallel axes that both use,
  std::vector<Dim> filters;   // and those that the image does not.
  std::vector<Slide> pixels;  // Those that only the image uses. One with no window has a tap of extent 1.
  std::vector<Dim> channels;  // The reduction axes that are no taps.

  std::vector<Dim> taps() const;
  bool has_windows() const { return count_of(taps()) != 1; }
};

/// Any reduction can be read this way, if it has a pixel. A product's first factor is the image.
std::optional<Stencil> as_stencil(const Reduce& reduce, const std::vector<Dim>& parallel_axes);

/// The same for a group that is marked as one, with the pixels in the order of the image's memory.
std::optional<Stencil> find_stencil(const Group& group);

}  // namespace opsmith::detail
