#pragma once

// A block of a cluster's rows skips the columns that a mask hides from all of them. With a causal window:
//
//          columns j ->
//   rows   x x . . . . . .                   scores[i, j]   for j in the block's range
//    i     x x x . . . . .                   softmax        over that range
//          .[x x x . .]. .   <- a block      sum of p * v   over that range
//          .[. x x x .]. .
//          .[. . x x x]. .
//
// Nothing here knows softmax. The mask's constant is carried through the parts, and has to leave each term of
// each reduction along j at its identity.

#include <map>

#include "opsmith/schedules/analysis/masks.h"
#include "opsmith/schedules/tiles/cluster.h"
#include "opsmith/schedules/tiles/row_pieces.h"

namespace opsmith::detail {

struct MaskedColumns {
  size_t scores;               // The draft in whose epilogue the masks are.
  std::map<size_t, Dim> axes;  // By draft: the axis that runs along the columns.
  /// What a row of the scores needs. One that is all masked needs every column: a softmax of those is NaN, or
  /// with a finite mask their mean.
  ColumnRange range;
  /// Where the range has no closed form, as that of padding has not, this finds it for each row of the mask.
  std::optional<Group> summary;
};

std::optional<MaskedColumns> find_masked_columns(const Cluster& cluster);

/// The columns that some rows need, among a run of them.
class BlockColumns {
 public:
  /// Gives the fusion its first part, and the indices that it loads. `to_block` takes the axes of the scores
  /// to those of the fusion and to `rows`. Columns are skipped `step` at a time.
  BlockColumns(const MaskedColumns& masked, const Substitution& to_block, const std::vector<Dim>& rows,
               const Run& among, int64_t step, TileFusion& fusion);
  /// In whole panels. `scores` is that draft's box.
  static BlockColumns of_box(const MaskedColumns& masked, const Box& scores, TileFusion& fusion);

  const Run& run() const { return run_; }
  /// With only those along `axis`.
  Group restricted(Group part, const Dim& axis) const;

 private:
  Run run_;
};

}  // namespace opsmith::detail
