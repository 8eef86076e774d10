#pragma once

#include "opsmith/schedules/cpu/matmul/blocking.h"

namespace opsmith::detail {

/// What a micro-kernel is written with: one register tile, and one block of K.
class TileWriter {
 public:
  /// From a register's place in the tile and its value to its next value.
  using Update = std::function<Expr(int64_t row, int64_t vector, const Expr& value)>;
  using Product = std::function<Expr(const Expr& sum, const Expr& a, const Expr& b)>;

  /// Each iteration of the loop over K starts with `first`.
  TileWriter(const MatmulBlocking& blocking, KBlock block, TilePlace place,
             std::function<Body(const Dim& iteration)> first, LoopNest& nest);

  const MatmulBlocking& blocking() const { return blocking_; }
  const Tensor& sums() const { return sums_; }
  /// A further tile, by default of as many rows.
  Tensor new_registers(const std::string& name, DType dtype,
                       std::optional<int64_t> rows = std::nullopt) const;
  Expr at(const Tensor& registers, int64_t row, int64_t vector, const Dim& lane) const;

  /// `value` at a point of K, for each row of the tile, and for each of its vectors.
  std::vector<Expr> in_rows(const Expr& value, const Substitution& at_k) const;
  std::vector<Expr> in_vectors(const Expr& value, const Substitution& at_k, const Dim& lane) const;
  std::vector<Expr> column_of_a(const Substitution& at_k) const;
  /// One of the micro-kernel's `row_values`.
  Expr row_value(int64_t which, int64_t row, const Substitution& at_k) const;

  /// A step that changes all of the registers at once.
  Body update(const Tensor& registers, const std::function<Update(const Dim& lane)>& for_lane) const;
  Body cleared(const Tensor& registers) const;
  /// One k: a column of A times a row of B.
  Body outer_product(const Tensor& registers, const Substitution& at_k, const Product& product) const;

  /// See `KLoop`.
  Body for_each_k(const std::function<Body(const Substitution& at_k)>& body,
                  const std::function<Body(const Substitution& at_k, const Body& loops)>& around = {}) const;
  Body for_each_iteration(const std::function<Body(const AtK& at_k)>& body) const;

  /// A step with a write for each vector of the sums.
  Body for_each_sum(const std::function<Write(int64_t row, const Dim& column, const Expr& sum)>& write) const;

 private:
  Dim k_in_block(const Substitution& at_k) const;

  const MatmulBlocking& blocking_;
  KBlock block_;
  TilePlace place_;
  std::function<Body(const Dim&)> first_;
  LoopNest& nest_;
  Tensor sums_;
};

}  // namespace opsmith::detail
