#pragma once

// A contraction's sweep, cut into blocks that its register tiles take one at a time.

#include "opsmith/schedules/ir/loop_nest.h"

namespace opsmith::detail {

/// A run along the axis that is cut.
struct SweepBlock {
  Dim first;
  Dim count;
  Dim next;  // The number of the one after it, among all of the sweep's.
};

using PointAt = std::function<Substitution(const Dim& term)>;

/// The sweep's axes, outermost first. A block is a run along `cut`, with all of the taps.
struct SweepBlocks {
  std::vector<Dim> outer;
  Dim cut;
  std::vector<Dim> taps;
  std::vector<Dim> written_taps;  // The last of the taps, which get no loop.
  int64_t size = 0;               // Of a block, along `cut`.
  int64_t unrolling = 1;          // Of the innermost loop.

  const Dim& depth() const { return extent_of(cut); }
  int64_t tap_count() const;
  int64_t terms_per_block() const { return size * tap_count(); }
  int64_t terms_per_turn() const;
  /// A *term* counts through the cut axis and the taps together, from `first`.
  Substitution at_term(const Dim& first, const Dim& term) const;

  /// Loops over the turns of a block, which has to be a whole number of them, with no taps written out.
  /// `body` gets a turn's number, and the point of each of its terms.
  Body over_turns(const SweepBlock& block,
                  const std::function<Body(const Dim& turn, const PointAt& point_at)>& body) const;

  /// Loops over the terms of a block, with a few written out in each turn. `first` starts each, and gets its
  /// number. `around` gets the loops for one position along the cut axis, so it needs a tap that has a loop.
  Body over_terms(const SweepBlock& block, const std::function<Body(const Dim& turn)>& first,
                  const std::function<Body(const Substitution& point, const Dim& term)>& body,
                  const std::function<Body(const Substitution& point, const Body& loops)>& around = {}) const;
};

/// Starts with every axis outer, but for the last ones, which are written out if they have at most
/// `most_written` points. A turn then has at least `least_per_turn` terms.
SweepBlocks with_written_taps(const std::vector<Dim>& sweep, int64_t most_written, int64_t least_per_turn);

/// Finishes that, with blocks of about `terms`. Weights in panels can be read in any order, so theirs are
/// even, and their last axes are taken whole, up to `most_taps` points.
SweepBlocks cut_into_blocks(SweepBlocks blocks, int64_t terms, bool is_in_panels, int64_t most_taps);

}  // namespace opsmith::detail
