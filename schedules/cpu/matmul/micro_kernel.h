#pragma once

#include "opsmith/schedules/cpu/matmul/blocking.h"

namespace opsmith::detail {

/// The innermost loops of a matmul: how one block of K reaches the sums in a register tile.
class MicroKernel {
 public:
  explicit MicroKernel(const MatmulBlocking& blocking);

  const std::vector<Tensor>& registers() const { return registers_; }

  /// Adds up a block from zero. Each iteration of the loop starts with `first`.
  Body accumulate(const KBlock& block, const TilePlace& tile,
                  const std::function<Body(const Dim& iteration)>& first) const;

  /// A step with a write for each vector of the tile.
  Body for_each_sum(const TilePlace& tile,
                    const std::function<Write(int64_t row, const Dim& column, const Expr& sum)>& write) const;

 private:
  const Tensor& sums() const { return registers_.front(); }
  /// Where the products go first, if a scale is applied afterwards. Otherwise they are the sums.
  const Tensor& unscaled_sums() const { return registers_.back(); }
  int64_t zero_rows() const;
  int64_t vectors_of_ones() const;

  Body cleared(const Tensor& registers, int64_t rows, int64_t vectors) const;
  Expr with_pairwise_term(const Expr& total, const Expr& a, const Expr& b, const Substitution& at_k) const;
  Expr with_product(const Expr& sum, const Expr& a, const Expr& b, ByteProducts way) const;
  Body outer_product(const Substitution& at_k, const Dim& k, const TilePlace& tile, ByteProducts way) const;
  Body guarded_run(const RiskLoads& loads, const AtK& at_k, const TilePlace& tile) const;
  Body add_scaled(const Substitution& at_k, const TilePlace& tile) const;

  const MatmulBlocking& blocking_;
  const Instructions& instructions_;
  int64_t vectors_;  // In NR.
  std::vector<Tensor> registers_;
};

}  // namespace opsmith::detail
