#pragma once

// Two products, of which the first's result is a factor of the second, perhaps after reductions along its
// rows. Attention is the usual one. Here all three groups are in terms of the last one's axes:
//
//   score[row, column]  = f(sum over k of query[row, k] * key[column, k])
//   peak[row], sum[row] = reductions over column, of the scores
//   result[row, n]      = g(scale[row] * sum over column of weight(score, peak, sum) * value[column, n])

#include "opsmith/schedules/ir/group.h"

namespace opsmith::detail {

struct ChainedProducts {
  std::vector<size_t> groups;  // Their places in the kernel, in order.
  std::vector<Dim> batch;
  std::vector<Dim> rows;
  Dim column;
  std::vector<Dim> k;
  std::vector<Dim> n;

  Expr query = 0;
  Expr key = 0;
  Expr first_total = 0;  // What stands for their sum,
  Expr score = 0;        // in this.

  Expr any_score = 0;  // What stands for that, in the rest.
  std::vector<Reduction> reductions;
  Expr weight = 0;
  /// With a scale, the row is a running softmax: as the first pass's totals change, `rescaling` says how the
  /// other totals and the sums of weighted values do. Without one, each pass needs the last one's whole
  /// total.
  std::optional<Expr> scale;
  std::vector<Write> row_writes;

  Expr value = 0;
  Expr second_total = 0;
  std::vector<Write> epilogue;
};

/// The chain that ends at the kernel's group `last`, if nothing else reads what passes along it.
std::optional<ChainedProducts> find_chained_products(const FusedKernel& kernel, size_t last);

/// What a sum of `term` is multiplied by when the totals in that change, if there is such a factor.
std::optional<Expr> rescaling(const Expr& term, Rewriter& before, Rewriter& after);

}  // namespace opsmith::detail
