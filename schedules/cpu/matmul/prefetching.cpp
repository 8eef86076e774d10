#include "opsmith/schedules/cpu/matmul/prefetching.h"

#include <algorithm>
#include <cmath>

#include "opsmith/base/memory.h"
#include "opsmith/schedules/analysis/contractions.h"
#include "opsmith/schedules/analysis/estimates.h"
#include "opsmith/schedules/analysis/locality.h"
#include "opsmith/schedules/analysis/panels.h"
#include "opsmith/schedules/analysis/tiling.h"

namespace opsmith::detail {
namespace {

constexpr int64_t most_fields_per_word = 32;
// The guess for a symbolic M. It is low, so that a short one still prefetches all of B.
constexpr int64_t usual_m = 48;
constexpr int64_t most_prefetches_at_once = 16;  // About as many misses as a core can have in flight.
constexpr int64_t long_iteration = 4;            // The points of K in one that hides a prefetch.
// Weights of this size are still in L2 from the task before.
constexpr int64_t most_cached_bytes = l2_bytes / 4;

/// B's main load, in the block after this one.
struct NextBlock {
  const MatmulBlocking& blocking;
  KBlock block;
  TilePlace tile;
  std::vector<Dim> grid;
  Expr weights = main_load(blocking.matmul.b);

  /// Asks for a k and a column of the panel, and then `further` elements on.
  Write prefetch(const Dim& k, const Dim& column, const Dim& further = 0) const {
    const KLoop& loop = blocking.k;
    std::vector<Dim> counts = extents_of(loop.outer);
    counts.push_back(loop.blocks_along_axis());
    const Dim all = max(product_of(counts), 1);
    const std::vector<Dim> next = unflatten(block.next % all, counts);
    Substitution point = loop.at(next.back() * loop.block_extent, k);
    for (size_t i = 0; i < loop.outer.size(); ++i) point.set(loop.outer[i], next[i]);
    point.set(blocking.matmul.n, blocking.task.first_n + (tile.n_tile * blocking.nr) + column);
    Dim offset = point(weights->operands[0]->size);
    if (!grid.empty()) offset = Substitution({grid.back()}, {grid.back() + (block.next / all)})(offset);
    return {tensor_of(weights), offset + further, Dim(0), /*is_prefetch=*/true};
  }

  /// More than one where the weights are fields of a word.
  int64_t k_per_element() const {
    const auto offset = [&](int64_t k) { return blocking.k.at(0, k)(weights->operands[0]->size); };
    int64_t k_count = 1;
    while (k_count < most_fields_per_word && offset(k_count) == offset(0)) k_count *= 2;
    return k_count;
  }

  int64_t line_elements() const { return cache_line_bytes / size_of(weights.dtype()); }
  int64_t iteration_elements() const { return blocking.k.k_per_iteration() * panel_width / k_per_element(); }

  /// For each panel, in an iteration.
  int64_t lines_at_once() const {
    const Dim tiles = ceil_div(constant_bound(blocking.matmul.m_extent()).value_or(usual_m), blocking.mr);
    return ceil_div(iteration_elements(), tiles * line_elements()).evaluate();
  }

  /// The elements of a panel that each iteration moves on by, so that a task's tiles take it between them.
  Dim pace() const {
    const Dim even = ceil_div(iteration_elements(), max(blocking.task.mc / blocking.mr, 1));
    return max(min(even, lines_at_once() * line_elements()), 1);
  }

  Body at_pace(const Dim& iteration, const Dim& pace) const {
    const int64_t iterations = std::max<int64_t>(blocking.k.kc() / blocking.k.k_per_iteration(), 1);
    const Dim first = ((tile.m_tile * iterations) + iteration) * pace;
    return step(1, [&](const Dim&) {
      std::vector<Write> writes;
      for (int64_t column = 0; column < blocking.nr; column += panel_width) {
        for (int64_t line = 0; line < lines_at_once() && std::ssize(writes) < most_prefetches_at_once;
             ++line) {
          writes.push_back(prefetch(0, column, first + (line * line_elements())));
        }
        for (const Expr& scale : loads_in({blocking.kernel.beside_b.value_or(0)})) {
          NextBlock other = *this;
          other.weights = scale;
          writes.push_back(other.prefetch(iteration * blocking.k.k_per_iteration(), column));
        }
      }
      return writes;
    });
  }

  /// The cache lines that packing one panel of a block reads.
  int64_t lines_to_pack() const {
    const Expr& b = is_widened_load(blocking.matmul.b) ? weights : blocking.matmul.b;
    if (b->op != Op::read || b->operands.size() != 1) return 0;
    const int64_t k_count = blocking.k.kc();
    return is_contiguous(b, blocking.matmul.n)
               ? k_count
               : blocking.nr * ceil_div(k_count * size_of(blocking.dtype), cache_line_bytes).evaluate();
  }

  /// One of those.
  Body line_to_pack(const Dim& line) const {
    const bool along_columns = is_contiguous(blocking.matmul.b, blocking.matmul.n);
    return step(along_columns ? blocking.nr : 1, [&](const Dim& lane) -> std::vector<Write> {
      const Dim k = along_columns ? line : line / blocking.nr * (cache_line_bytes / size_of(blocking.dtype));
      return {prefetch(k, along_columns ? lane : line % blocking.nr)};
    });
  }
};

}  // namespace

Prefetches prefetches_of(const MatmulBlocking& blocking, const KBlock& block, const TilePlace& tile,
                         LoopNest& nest, const Machine& machine) {
  const NextBlock next{blocking, block, tile, nest.grid};
  const auto nothing = [](const Dim&) { return Body(); };
  if (blocking.matmul.b_is_packed) {
    const int64_t elements = std::llround(estimate(tensor_of(next.weights).shape().element_count()));
    const bool is_in_cache = machine.has_b_in_cache ||
                             elements * next.k_per_element() * size_of(blocking.dtype) < most_cached_bytes;
    // A matrix-vector product streams its panels at memory's own pace, which the CPU's prefetcher keeps best
    // alone. One that has to unpack them is too slow a reader for that prefetcher to run ahead.
    if (is_in_cache || (blocking.matmul.m.empty() && blocking.matmul.b->op == Op::read)) return {{}, nothing};
    const Dim pace = named_size(nest, "pace", next.pace());
    return {{}, [next, pace](const Dim& iteration) { return next.at_pace(iteration, pace); }};
  }
  const int64_t lines = next.lines_to_pack();
  if (lines > 0 && blocking.k.inner_points() >= long_iteration) {
    const Dim first = min(tile.m_tile, (lines - 1) / blocking.k.block_extent) * blocking.k.block_extent;
    return {{}, [next, first](const Dim& iteration) { return next.line_to_pack(first + iteration); }};
  }
  const Dim burst = ceil_div(lines, blocking.task.mc / blocking.mr);
  return {loop("p", burst, [&](const Dim& i) { return next.line_to_pack((tile.m_tile * burst) + i); }),
          nothing};
}

Body prefetch_c(const MatmulBlocking& blocking, const Dim& first_row) {
  constexpr int64_t far_row_bytes = 2048;  // The CPU's own prefetcher follows no longer stride.
  const Matmul& matmul = blocking.matmul;
  const Write& c = matmul.epilogue[0];
  const int64_t bytes = size_of(c.buffer.dtype());
  if (stride_of(c.offset, matmul.n) != Dim(1) || !proves_at_most(far_row_bytes, matmul.n_extent() * bytes) ||
      estimate(c.buffer.shape().element_count() * bytes) <= l2_bytes || matmul.m.empty()) {
    return {};
  }
  return loop("p", blocking.mr, [&](const Dim& row) {
    return step(blocking.nc, [&](const Dim& lane) -> std::vector<Write> {
      Substitution in_task = blocking.at_m(blocking.task.first_m + first_row + row);
      in_task.set(matmul.n, blocking.task.first_n + lane);
      return {{c.buffer, in_task(c.offset), Dim(0), /*is_prefetch=*/true}};
    });
  });
}

}  // namespace opsmith::detail
