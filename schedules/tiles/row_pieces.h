#pragma once

// Each piece of a row is reduced by itself, and a second group reduces the pieces. A sum of exponentials
// cannot wait for its row's peak, so a piece takes its own, and is rescaled afterwards. That is a running
// softmax:
//
//   the row                        a piece                          the pieces
//   peak = max x                   m = max x                        peak = max m
//   sum = add exp(x - peak)        s = add exp(x - m)               sum = add s * exp(m - peak)

#include "opsmith/schedules/ir/group.h"

namespace opsmith::detail {

/// A run along an axis.
struct Run {
  Dim first;
  Dim count;
};

/// The one at `index`, among the runs of `size` that cover `extent`.
Run run_at(const Dim& index, const Dim& size, const Dim& extent);

bool has_totals(const Expr& value);

class RowPieces {
 public:
  /// A term, as what a piece works out times what that is multiplied by once all pieces are known.
  struct Factors {
    Expr inner;
    Expr outer;
  };

  /// `whole` has one reduction axis, of which `piece` picks a part. Nothing, if its reductions cannot be
  /// split.
  static std::optional<RowPieces> split(const Group& whole, const Dim& piece);

  /// For each piece and row, though still in terms of the whole row's columns. It has no inner writes.
  Group& each() { return each_; }
  /// For each row, with the totals and the outer writes of `whole`.
  Group& all() { return all_; }

  /// Makes `each` store the value, and returns the load of that.
  Expr stored_for_each_piece(const Expr& value);
  std::optional<Factors> factors_of(const Expr& term) const;

 private:
  struct Peak {
    Reduction reduction;
    Expr in_piece;
    Expr of_piece;  // The same, as it is loaded afterwards.
  };

  RowPieces(const Group& whole, const Dim& piece);

  const Dim& column() const { return each_.reduction_axes[0]; }
  Expr in_each_piece(Reduction reduction, const Expr& term);
  const Peak* peak_of(const Expr& node) const;
  std::optional<Expr> sum_in_pieces(const Reduction& sum);
  std::optional<Expr> place_in_pieces(const Reduction& place);

  Group each_;
  Group all_;
  std::vector<Peak> extremes_;  // Each min and max of the first pass.
  std::vector<Peak> peaks_;     // Each max of floats, made finite.
};

}  // namespace opsmith::detail
