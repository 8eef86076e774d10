// The innermost loop of a matmul. Each k broadcasts MR values of A, loads NR of B, and adds their outer
// product to sums that stay in registers. With MR = 3 and NR of two vectors:
//
//                 B[k, 0..7]   B[k, 8..15]
//     A[0, k]       sum 0        sum 1          5 loads for 6 FMAs
//     A[1, k]       sum 2        sum 3
//     A[2, k]       sum 4        sum 5
//
// Quantised factors are summed in a second, unscaled tile, which is scaled into the first after each block.

#include "opsmith/schedules/cpu/matmul/micro_kernel.h"

namespace opsmith::detail {
namespace {

constexpr int32_t one_in_each_byte = 0x01010101;
constexpr int32_t one_in_each_half = 0x00010001;

}  // namespace

MicroKernel::MicroKernel(const MatmulBlocking& blocking)
    : blocking_(blocking),
      instructions_(blocking.instructions),
      vectors_(blocking.nr / blocking.lanes),
      registers_{new_buffer("sum", blocking.dtype, (blocking.mr + zero_rows()) * blocking.nr)} {
  if (instructions_.scale || instructions_.blocks) {
    registers_.push_back(new_buffer("unscaled", instructions_.blocks ? i32 : blocking.dtype,
                                    blocking.mr * (vectors_ + vectors_of_ones()) * blocking.lanes));
  }
}

/// A signed instruction takes each activation less 128. A further row of zeros measures what that loses.
int64_t MicroKernel::zero_rows() const {
  return instructions_.bytes == ByteProducts::signed_by_signed && !instructions_.blocks ? 1 : 0;
}

/// The weights' offset is multiplied by the sum of the activations, which is their product with ones.
int64_t MicroKernel::vectors_of_ones() const {
  return instructions_.blocks && instructions_.blocks->weights.offset ? 1 : 0;
}

Body MicroKernel::cleared(const Tensor& registers, int64_t rows, int64_t vectors) const {
  return step(blocking_.lanes, [&](const Dim& lane) {
    std::vector<Write> writes;
    while (std::ssize(writes) < rows * vectors) {
      writes.push_back(
          {registers, (std::ssize(writes) * blocking_.lanes) + lane, blocking_.identity(registers.dtype())});
    }
    return writes;
  });
}

Expr MicroKernel::with_pairwise_term(const Expr& total, const Expr& a, const Expr& b,
                                     const Substitution& at_k) const {
  const Matmul& matmul = blocking_.matmul;
  Rewriter rewrite(at_k);
  rewrite.replace(matmul.a, a);
  rewrite.replace(matmul.b, b);
  const Expr term = rewrite(matmul.product);
  return matmul.combine == Op::add && term->op == Op::multiply
             ? product_added(term->operands[0], term->operands[1], total)
             : make(matmul.combine, {total, term});
}

Expr MicroKernel::with_product(const Expr& sum, const Expr& a, const Expr& b, ByteProducts way) const {
  if (instructions_.blocks) {  // The weights are small enough to pass as signed or as unsigned.
    if (way == ByteProducts::none) return make(Op::dot_bytes, {b, a}) + sum;
    return make(way == ByteProducts::in_16_bits ? Op::add_byte_pairs : Op::add_dot_bytes, {b, a, sum});
  }
  if (instructions_.op == Op::multiply) return product_added(b, a, sum);
  if (way == ByteProducts::none) {
    return make(instructions_.op, instructions_.b_is_second ? std::vector{a, b} : std::vector{b, a}) + sum;
  }
  const Expr top_bits = constant(static_cast<int32_t>(0x80808080), i32);
  return make(Op::add_dot_bytes, {zero_rows() > 0 ? a ^ top_bits : a, b, sum});
}

/// One k: a column of A times a row of B, added to the sums.
Body MicroKernel::outer_product(const Substitution& at_k, const Dim& k, const TilePlace& tile,
                                ByteProducts way) const {
  return step(blocking_.lanes, [&](const Dim& lane) {
    std::vector<Expr> b_row;
    for (int64_t v = 0; blocking_.packed_b && v < vectors_; ++v) {
      b_row.push_back(
          load(*blocking_.packed_b, blocking_.packed_b_offset(tile.n_tile, k, (v * blocking_.lanes) + lane)));
    }
    if (!blocking_.packed_b) b_row = blocking_.in_vectors(blocking_.matmul.b, at_k, tile.n_tile, lane);
    if (vectors_of_ones() > 0) b_row.push_back(constant(one_in_each_byte, i32));
    std::vector<Expr> a_column = blocking_.in_rows(blocking_.matmul.a, at_k, tile);
    if (zero_rows() > 0) a_column.push_back(constant(0, i32));
    std::vector<Write> writes;
    for (const Expr& a : a_column) {
      for (const Expr& b : b_row) {
        const Dim slot = (std::ssize(writes) * blocking_.lanes) + lane;
        const Expr sum = load(unscaled_sums(), slot);
        writes.push_back({unscaled_sums(), slot,
                          blocking_.matmul.is_pairwise ? with_pairwise_term(sum, a, b, at_k)
                                                       : with_product(sum, a, b, way)});
      }
    }
    return writes;
  });
}

/// Adds a run of K, in 16 bits if none of them could saturate.
Body MicroKernel::guarded_run(const RiskLoads& loads, const AtK& at_k, const TilePlace& tile) const {
  const auto run_in = [&](ByteProducts way) {
    return unrolled_loop(
        "k", loads.run, way == ByteProducts::none ? 1 : 2, [](const Dim&) { return Body(); },
        [&](const Dim& k) { return outer_product(at_k(k), 0, tile, way); });
  };
  const Dim lane = new_index("lane", 4 * loads.run);
  return {IfAnyLane{lane,
                    may_saturate(blocking_.in_rows(loads.activations, at_k(0), tile),
                                 blocking_.in_vectors(loads.risks, at_k(0), tile.n_tile, 0), lane),
                    run_in(ByteProducts::none), run_in(ByteProducts::in_16_bits)}};
}

Body MicroKernel::add_scaled(const Substitution& at_k, const TilePlace& tile) const {
  const std::optional<ScaledBlocks>& blocks = instructions_.blocks;
  return step(blocking_.lanes, [&](const Dim& lane) {
    const auto in_vectors = [&](const std::optional<Expr>& value) {
      return value ? blocking_.in_vectors(*value, at_k, tile.n_tile, lane) : std::vector<Expr>();
    };
    const std::vector<Expr> scales = in_vectors(blocks ? blocks->weights.scale : instructions_.scale);
    const std::vector<Expr> offsets = in_vectors(blocks ? blocks->weights.offset : std::nullopt);
    const std::vector<Expr> row_scales =
        blocks ? blocking_.in_rows(blocks->activations.scale, at_k, tile) : std::vector<Expr>();
    std::vector<Write> writes;
    for (int64_t row = 0; row < tile.rows; ++row) {
      const auto unscaled = [&](int64_t v) {
        const int64_t place = (row * (vectors_ + vectors_of_ones())) + v;
        const Expr sum = load(unscaled_sums(), (place * blocking_.lanes) + lane);
        const bool is_in_halves = blocks && instructions_.bytes == ByteProducts::in_16_bits;
        return cast(is_in_halves ? make(Op::dot, {sum, constant(one_in_each_half, i32)}) : sum,
                    blocking_.dtype);
      };
      for (int64_t v = 0; v < vectors_; ++v) {
        const Dim slot = (std::ssize(writes) * blocking_.lanes) + lane;
        const Expr sum = offsets.empty() ? unscaled(v) : unscaled(v) + (offsets[v] * unscaled(vectors_));
        const Expr scale = blocks ? scales[v] * row_scales[row] : scales[v];
        writes.push_back({sums(), slot, product_added(sum, scale, load(sums(), slot))});
      }
    }
    return writes;
  });
}

Body MicroKernel::accumulate(const KBlock& block, const TilePlace& tile,
                             const std::function<Body(const Dim&)>& first) const {
  const Body start = cleared(sums(), tile.rows + zero_rows(), vectors_);
  if (const std::optional<RiskLoads>& risks = instructions_.risks) {
    return start + blocking_.k.for_each_iteration(block, [&](const Dim& iteration, const AtK& at_k) {
      return first(iteration) + guarded_run(*risks, at_k, tile);
    });
  }
  const auto products = [&](const Substitution& at_k, const Dim& k) {
    return outer_product(at_k, k, tile, instructions_.bytes);
  };
  if (registers_.size() == 1) return start + blocking_.k.for_each_k(block, first, products);
  return start +
         blocking_.k.for_each_k(block, first, products, [&](const Substitution& at_k, const Body& loops) {
           return cleared(unscaled_sums(), tile.rows, vectors_ + vectors_of_ones()) + loops +
                  add_scaled(at_k, tile);
         });
}

Body MicroKernel::for_each_sum(const TilePlace& tile,
                               const std::function<Write(int64_t, const Dim&, const Expr&)>& write) const {
  return step(blocking_.lanes, [&](const Dim& lane) {
    std::vector<Write> writes;
    for (int64_t first = 0; first < tile.rows * blocking_.nr; first += blocking_.lanes) {
      const Dim column = (first % blocking_.nr) + lane;
      Expr sum = load(sums(), first + lane);
      if (zero_rows() > 0) sum = sum - load(sums(), (tile.rows * blocking_.nr) + column);
      writes.push_back(write(first / blocking_.nr, column, sum));
    }
    return writes;
  });
}

}  // namespace opsmith::detail
