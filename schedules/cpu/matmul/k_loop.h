#pragma once

// The loops over K, which may be several axes. One of them is cut into blocks, and a block takes the axes
// inside it whole. For a 3 x 3 convolution of 512 channels:
//
//                     K's axes                 outer   blocked        inner   KC
//   channels last     u < 3, v < 3, c < 512    u, v    c, by 256      -       256
//   channels first    c < 512, u < 3, v < 3    -       c, by 64       u, v    576, with u and v unrolled

#include "opsmith/schedules/ir/loop_nest.h"

namespace opsmith::detail {

/// A run along the blocked axis.
struct KBlock {
  Dim first;
  Dim count;
  Dim next;  // The number of the block after it, among all of K's.
};

/// Gives the axes of K the point of one of an iteration's unrolled steps.
using AtK = std::function<Substitution(const Dim& step)>;

struct KLoop {
  std::vector<Dim> outer;
  Dim blocked;
  std::vector<Dim> inner;
  std::vector<Dim> unrolled_axes;  // The last of `inner`, which get no loop.
  int64_t block_extent = 0;        // Along `blocked`.
  int64_t unroll = 1;              // Of the innermost loop that is left.

  int64_t inner_points() const;
  int64_t kc() const { return block_extent * inner_points(); }
  int64_t k_per_iteration() const;
  Dim blocks_along_axis() const { return ceil_div(extent_of(blocked), block_extent); }
  Dim block_count() const { return blocks_along_axis() * count_of(outer); }

  /// The point that is `k` into a block that starts at `first`.
  Substitution at(const Dim& first, const Dim& k) const;

  Body for_each_block(const std::function<Body(const KBlock& block)>& body) const;

  /// Loops over a block, with a few of its points unrolled in each iteration. `first` starts each iteration.
  /// `around` gets the loops for one position along the blocked axis, so it needs an inner axis that has a
  /// loop.
  Body for_each_k(const KBlock& block, const std::function<Body(const Dim& iteration)>& first,
                  const std::function<Body(const Substitution& at_k, const Dim& k)>& body,
                  const std::function<Body(const Substitution& at_k, const Body& loops)>& around = {}) const;

  /// The same, but `body` does the unrolling. The block has to be a whole number of iterations, with no
  /// unrolled axes.
  Body for_each_iteration(const KBlock& block,
                          const std::function<Body(const Dim& iteration, const AtK& at_k)>& body) const;
};

/// Starts with every axis outer, but for the last ones, which are unrolled if they have at most
/// `most_unrolled` points. An iteration then has at least `least_per_iteration`.
KLoop unroll_k(const std::vector<Dim>& k, int64_t most_unrolled, int64_t least_per_iteration);

/// Finishes that, with blocks of about `kc`. Packed weights can be read in any order, so their blocks are
/// even, and their last axes are taken whole, up to `most_inner_points`.
KLoop block_k(KLoop loop, int64_t kc, bool b_is_packed, int64_t most_inner_points);

}  // namespace opsmith::detail
