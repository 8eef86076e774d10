#include "opsmith/schedules/gpu/matmul.h"

#include "opsmith/schedules/analysis/locality.h"
#include "opsmith/schedules/gpu/tile_product.h"

namespace opsmith::detail {
namespace {

constexpr int64_t staged_bytes = 16 << 10;  // Of totals in shared memory, beside A and B.
constexpr int64_t large_result = 1 << 21;   // 128 large tiles, which is about one for each multiprocessor.

using Sides = std::array<TileProduct::Side, 2>;

/// The second side runs across the threads, so it should be the one along which the result lies.
Sides sides_of(const Matmul& matmul) {
  const TileProduct::Side a{matmul.a, matmul.m};
  const TileProduct::Side b{matmul.b, {matmul.n}};
  return stride_of(matmul.epilogue[0].offset, matmul.m.back()) == Dim(1) ? Sides{b, a} : Sides{a, b};
}

/// Larger tiles load half as much, but only a large result has enough of them to fill a GPU.
int64_t square_for(const Matmul& matmul) {
  constexpr int64_t large = 2 * TileProduct::run;
  const bool is_large =
      size_of(matmul.b.dtype()) == 4 &&
      proves_at_most(large_result, count_of(matmul.batch) * matmul.m_extent() * matmul.n_extent()) &&
      proves_at_most(TileProduct::tile_for(large), min(matmul.m_extent(), matmul.n_extent()));
  return is_large ? large : TileProduct::run;
}

TileProduct::AddProduct adder_for(const Expr& product, const Expr& first_factor) {
  if (product->op == Op::multiply) return product_added;
  const bool is_in_order = node_of(first_factor) == node_of(product->operands[0]);
  return [op = product->op, is_in_order](const Expr& a, const Expr& b, const Expr& sum) {
    return make(op, is_in_order ? std::vector{a, b} : std::vector{b, a}) + sum;
  };
}

class GpuMatmulWriter {
 public:
  explicit GpuMatmulWriter(const Matmul& matmul)
      : matmul_(matmul),
        sides_(sides_of(matmul)),
        each_(square_for(matmul)),
        tile_(TileProduct::tile_for(each_)),
        product_(nest_, sides_, matmul.k, adder_for(matmul.product, sides_[0].factor), each_) {
    nest_.grid = matmul.batch;
    for (const int side : {0, 1}) {
      firsts_[side] =
          tile_ * nest_.grid.emplace_back(new_index("tile", ceil_div(count_of(sides_[side].axes), tile_)));
    }
  }

  LoopNest write() {
    const DType dtype = matmul_.b.dtype();
    const int64_t staged = staged_bytes / size_of(dtype);
    const Tensor totals = nest_.scratch.emplace_back(new_buffer("totals", dtype, staged));
    nest_.body = product_.multiply(firsts_, 0, count_of(matmul_.k));
    const int64_t rows = staged / tile_ / TileProduct::threads_per_side;
    for (int64_t first = 0; first < each_; first += rows) {
      nest_.body = nest_.body + epilogue(totals, first, rows);
    }
    return nest_;
  }

 private:
  /// A few of each thread's rows pass through shared memory, so that the epilogue is a loop, and its stores
  /// run along rows.
  Body epilogue(const Tensor& totals, int64_t first, int64_t rows) const {
    std::vector<Write> writes;
    for (int64_t i = 0; i < rows * each_; ++i) {
      const Dim tile_row = (TileProduct::thread_along(0) * rows) + (i / each_);
      writes.push_back(
          {totals, (tile_row * tile_) + TileProduct::row_in_tile(TileProduct::thread_along(1), i % each_),
           product_.total(first + (i / each_), i % each_)});
    }
    const auto finish_one = [&](const Dim& i) {
      const Dim place = (i * threads_per_block) + GpuNest::own_thread();
      const Dim tile_row = TileProduct::row_in_tile(place / tile_ / rows, first + (place / tile_ % rows));
      return if_below(firsts_[0] + tile_row, count_of(sides_[0].axes), [&](const Dim& row) {
        return if_below(firsts_[1] + (place % tile_), count_of(sides_[1].axes), [&](const Dim& column) {
          Rewriter at_row(at_position(sides_[0].axes, row));
          at_row.replace(matmul_.total, load(totals, place));
          Rewriter at_column(at_position(sides_[1].axes, column));
          return one_step(rewritten(rewritten(matmul_.epilogue, at_row), at_column));
        });
      });
    };
    return (first > 0 ? barrier() : Body()) + one_step(writes) + barrier() +
           loop("i", rows * each_, finish_one);
  }

  const Matmul& matmul_;
  Sides sides_;
  int64_t each_;  // The side of a thread's square.
  int64_t tile_;  // That of the block's.
  GpuNest nest_{"contraction"};
  TileProduct product_;
  std::array<Dim, 2> firsts_;
};

}  // namespace

std::optional<LoopNest> gpu_matmul_rule(const Matmul& matmul) {
  if (matmul.is_pairwise || is_too_short_for_lanes(min(matmul.m_extent(), matmul.n_extent()))) {
    return std::nullopt;
  }
  return GpuMatmulWriter(matmul).write();
}

}  // namespace opsmith::detail
