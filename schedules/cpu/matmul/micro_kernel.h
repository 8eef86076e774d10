#pragma once

// The innermost loops of a contraction: how the terms of one block reach the sums in a register tile.

#include "opsmith/schedules/analysis/saturation.h"
#include "opsmith/schedules/cpu/matmul/blocking.h"
#include "opsmith/schedules/analysis/scaled_blocks.h"

namespace opsmith::detail {

/// Which instructions make the products.
struct Products {
  Op op;
  bool packs_second_factor;
  ByteProducts bytes = ByteProducts::none;
  std::optional<RiskLoads> risks = std::nullopt;      // If those are in 16 bits, and could saturate.
  std::optional<Expr> scale = std::nullopt;           // What has been taken out of the packed factor.
  std::optional<ScaledBlocks> blocks = std::nullopt;  // Instead of the roles' factors.

  /// How many of the machine's registers are left for a plain tile.
  int registers(const Machine& machine) const;
};

Products products_of(const Group& group, const Roles& roles, const Machine& machine);

class TileSums {
 public:
  TileSums(const ContractionShape& shape, const Products& products);

  const std::vector<Tensor>& registers() const { return registers_; }

  /// Adds up a block from zero. Each turn of the loop starts with `first`.
  Body add_up(const SweepBlock& block, const TilePart& part,
              const std::function<Body(const Dim& turn)>& first) const;

  /// A step with a write for each vector of the tile.
  Body for_each_sum(
      const TilePart& part,
      const std::function<Write(int64_t line, const Dim& column, const Expr& sum)>& write) const;

 private:
  const Tensor& sums() const { return registers_.front(); }
  const Tensor& unscaled_sums() const { return registers_.back(); }

  int64_t zero_lines() const;
  int64_t vectors_of_ones() const;
  Body cleared(const Tensor& registers, int64_t lines, int64_t vectors) const;
  Expr with_product(const Expr& sum, const Expr& scalar, const Expr& vector, ByteProducts way) const;
  Body add_products(const Substitution& point, const Dim& term, const TilePart& part, ByteProducts way) const;
  Body add_run(const RiskLoads& loads, const PointAt& point_at, const TilePart& part) const;
  Body add_scaled(const Substitution& point, const TilePart& part) const;

  const ContractionShape& shape_;
  const Products& products_;
  int64_t vectors_;
  std::vector<Tensor> registers_;
};

}  // namespace opsmith::detail
