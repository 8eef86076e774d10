// A block takes a square tile of C, and each of its 16 x 16 threads keeps a smaller square in registers. A
// and B pass through shared memory a few k at a time, and whatever pads or widens them is done on the way in:
//
//   fetch the first block of K into registers
//   for each block of K:
//     store it to shared memory;  barrier
//     fetch the next block, which is on its way while this one is multiplied
//     for k:  sums[4, 4] += A[:, k] * B[k, :];  barrier
//   the epilogue, through shared memory

#include "opsmith/schedules/gpu/matmul.h"

#include "opsmith/schedules/analysis/locality.h"
#include "opsmith/schedules/gpu/nest.h"

namespace opsmith::detail {
namespace {

constexpr int64_t threads_per_side = 16;
constexpr int64_t run = 4;  // A thread's neighbouring rows, which it takes from shared memory in one load.
constexpr int64_t staged_bytes = 16 << 10;  // Of totals in shared memory, beside A and B.
constexpr int64_t large_result = 1 << 21;   // 128 large tiles, which is about one for each multiprocessor.

/// A with the axes of M, or B with N.
struct Side {
  Expr factor;
  std::vector<Dim> axes;
  Dim first = 0;
};

class GpuMatmulWriter {
 public:
  explicit GpuMatmulWriter(const Matmul& matmul)
      : matmul_(matmul),
        dtype_(matmul.b.dtype()),
        sides_({Side{matmul.a, matmul.m}, Side{matmul.b, {matmul.n}}}) {
    // The second side runs across the threads, so it should be the one along which the result lies.
    if (stride_of(matmul.epilogue[0].offset, matmul.m.back()) == Dim(1)) std::swap(sides_[0], sides_[1]);
    // Larger tiles load half as much, but only a large result has enough of them to fill a GPU.
    const bool is_large =
        size_of(dtype_) == 4 &&
        proves_at_most(large_result, count_of(matmul.batch) * matmul.m_extent() * matmul.n_extent()) &&
        proves_at_most(2 * run * threads_per_side, min(matmul.m_extent(), matmul.n_extent()));
    each_ = is_large ? 2 * run : run;
    tile_ = each_ * threads_per_side;
    kc_ = run * threads_per_block / tile_;
    nest_.grid = matmul.batch;
    for (Side& side : sides_) {
      side.first = tile_ * nest_.grid.emplace_back(new_index("tile", ceil_div(count_of(side.axes), tile_)));
      nest_.scratch.push_back(new_buffer("factor", dtype_, kc_ * pitch()));
    }
    nest_.scratch.push_back(new_buffer("totals", dtype_, staged_bytes / size_of(dtype_)));
    nest_.registers = {new_buffer("sum", dtype_, each_ * each_), new_buffer("next", dtype_, 2 * run)};
  }

  LoopNest write() {
    std::vector<Write> zeros;
    while (std::ssize(zeros) < each_ * each_) {
      zeros.push_back({sums(), std::ssize(zeros), constant(0, dtype_)});
    }
    const Dim k_extent = count_of(matmul_.k);
    nest_.body = one_step(zeros) + if_at_most(1, k_extent, [&] { return fetch(0); }) +
                 loop("block", ceil_div(k_extent, kc_), [&](const Dim& block) {
                   return store_to_shared() + Body{Barrier()} + fetch((block + 1) * kc_) +
                          loop("k", kc_, [&](const Dim& k) { return multiply(k); }) + Body{Barrier()};
                 });
    const int64_t rows = staged_bytes / size_of(dtype_) / tile_ / threads_per_side;
    for (int64_t first = 0; first < each_; first += rows) nest_.body = nest_.body + epilogue(first, rows);
    return nest_;
  }

 private:
  const Tensor& sums() const { return nest_.registers[0]; }
  const Tensor& next() const { return nest_.registers[1]; }
  int64_t pitch() const { return tile_ + run; }  // Neighbours along K then fall in other banks.

  Dim thread_along(int side) const {
    return side == 0 ? nest_.own_thread() / threads_per_side : nest_.own_thread() % threads_per_side;
  }

  /// Where a thread's row `i` lies in the tile.
  static Dim row_in_tile(const Dim& thread, const Dim& i) {
    return (i / run * run * threads_per_side) + (thread * run) + (i % run);
  }

  /// The row and the k of an element that this thread brings. Threads follow the factor's memory.
  std::pair<Dim, Dim> brought(const Side& side, int64_t i) const {
    const Dim number = (i * threads_per_block) + nest_.own_thread();
    const bool lies_along_k =
        is_contiguous(side.factor, matmul_.k.back()) && !is_contiguous(side.factor, side.axes.back());
    return lies_along_k ? std::pair(number / kc_, number % kc_) : std::pair(number % tile_, number / tile_);
  }

  /// Rows past the last repeat it, and elements past the end of K are 0.
  Body fetch(const Dim& first_k) const {
    const Dim k_extent = count_of(matmul_.k);
    std::vector<Write> writes;
    for (const Side& side : sides_) {
      for (int64_t i = 0; i < run; ++i) {
        const auto [row, k] = brought(side, i);
        const Expr at_row =
            Rewriter(at_position(side.axes, min(side.first + row, count_of(side.axes) - 1)))(side.factor);
        const Expr value = Rewriter(at_position(matmul_.k, min(first_k + k, k_extent - 1)))(at_row);
        writes.push_back(
            {next(), std::ssize(writes), select(Expr(first_k + k) < k_extent, value, constant(0, dtype_))});
      }
    }
    return one_step(writes);
  }

  Body store_to_shared() const {
    std::vector<Write> writes;
    for (int64_t i = 0; i < 2 * run; ++i) {
      const auto [row, k] = brought(sides_[i / run], i % run);
      writes.push_back({nest_.scratch[i / run], (k * pitch()) + row, load(next(), i)});
    }
    return one_step(writes);
  }

  Body multiply(const Dim& k) const {
    std::vector<Expr> values[2];
    for (const int side : {0, 1}) {
      for (int64_t i = 0; i < each_; ++i) {
        values[side].push_back(load(nest_.scratch[side], (k * pitch()) + row_in_tile(thread_along(side), i)));
      }
    }
    const Expr& product = matmul_.product;
    const bool is_in_order = node_of(sides_[0].factor) == node_of(product->operands[0]);
    std::vector<Write> writes;
    for (const Expr& a : values[0]) {
      for (const Expr& b : values[1]) {
        const Expr sum = load(sums(), std::ssize(writes));
        writes.push_back(
            {sums(), std::ssize(writes),
             product->op == Op::multiply
                 ? product_added(a, b, sum)
                 : make(product->op, is_in_order ? std::vector{a, b} : std::vector{b, a}) + sum});
      }
    }
    return one_step(writes);
  }

  /// A few of each thread's rows pass through shared memory, so that the epilogue is a
  /// loop, and its stores run along rows.
  Body epilogue(int64_t first, int64_t rows) const {
    const Tensor& totals = nest_.scratch[2];
    std::vector<Write> writes;
    for (int64_t i = 0; i < rows * each_; ++i) {
      const Dim tile_row = (thread_along(0) * rows) + (i / each_);
      writes.push_back({totals, (tile_row * tile_) + row_in_tile(thread_along(1), i % each_),
                        load(sums(), (first * each_) + i)});
    }
    const auto finish_one = [&](const Dim& i) {
      const Dim place = (i * threads_per_block) + nest_.own_thread();
      const Dim tile_row = row_in_tile(place / tile_ / rows, first + (place / tile_ % rows));
      return if_below(sides_[0].first + tile_row, count_of(sides_[0].axes), [&](const Dim& row) {
        return if_below(sides_[1].first + (place % tile_), count_of(sides_[1].axes), [&](const Dim& column) {
          Rewriter at_row(at_position(sides_[0].axes, row));
          at_row.replace(matmul_.total, load(totals, place));
          Rewriter at_column(at_position(sides_[1].axes, column));
          return one_step(rewritten(rewritten(matmul_.epilogue, at_row), at_column));
        });
      });
    };
    return (first > 0 ? Body{Barrier()} : Body()) + one_step(writes) + Body{Barrier()} +
           loop("i", rows * each_, finish_one);
  }

  const Matmul& matmul_;
  DType dtype_;
  std::vector<Side> sides_;
  int64_t each_ = 0;  // The side of a thread's square.
  int64_t tile_ = 0;  // That of the block's.
  int64_t kc_ = 0;    // KC: how much of K is in shared memory at a time.
  GpuNest nest_{"contraction"};
};

}  // namespace

std::optional<LoopNest> gpu_matmul_rule(const Matmul& matmul) {
  if (matmul.is_pairwise || is_too_short_for_lanes(min(matmul.m_extent(), matmul.n_extent()))) {
    return std::nullopt;
  }
  return GpuMatmulWriter(matmul).write();
}

}  // namespace opsmith::detail
