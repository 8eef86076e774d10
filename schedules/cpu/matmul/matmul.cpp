// The matmul rule is a blocked GEMM, with BLIS's names for the sizes. A is read in place. B is read from
// panels, which weights are in already, and which a task otherwise packs for itself.
//
//                       NC                     parallel batch, m_block, n_block:          tasks.h
//                  +----+----+                   for each block of KC:                    k_loop.h
//              KC  | NR |    |  B                  pack B[KC, NC]                         packing.h
//                  +----+----+                     for each MR rows:
//        KC                                          for each NR columns:
//     +------+     +----+----+                         sums[MR, NR] = 0, in registers     micro_kernel.h
//  MR |      |     |sums|    |                         for k < KC:
//     +------+  MC +----+----+  C                        sums += A[:, k] * B[k, :]
//     |  A   |     |    |    |                         totals[MR, NR] += sums
//     +------+     +----+----+                       after the last block: C = epilogue(totals)
//
// On AVX2 in f32, MR x NR is 6 x 16: 12 registers of sums, to which each k adds 12 multiply-adds for two
// loads of B and six broadcasts of A. blocking.h chooses the sizes.

#include "opsmith/schedules/cpu/matmul/matmul.h"

#include "opsmith/schedules/analysis/tiling.h"
#include "opsmith/schedules/cpu/matmul/kernel_table.h"
#include "opsmith/schedules/cpu/matmul/packing.h"
#include "opsmith/schedules/cpu/matmul/prefetching.h"
#include "opsmith/schedules/cpu/matmul/tile_writer.h"
#include "opsmith/schedules/cpu/vector/vectorise.h"

namespace opsmith::detail {

namespace {

class MatmulWriter {
 public:
  MatmulWriter(const Matmul& matmul, const Machine& machine, Knobs& knobs)
      : machine_(machine),
        blocking_(choose_blocking(matmul, choose_micro_kernel(matmul, machine), machine, knobs, nest_)),
        k_blocks_(blocking_.k.block_count()) {
    const Dim m = new_index("i", matmul.m_extent());
    c_is_column_major_ = stride_of(blocking_.at_m(m)(matmul.epilogue[0].offset), m) == Dim(1);
    // Stores that are interleaved with the multiplies have time to reach memory.
    finishes_each_m_tile_ = proves_at_most(1, k_blocks_) && !c_is_column_major_;
    keeps_one_m_tile_ = k_blocks_ == 1 && finishes_each_m_tile_;

    const Dim rows = keeps_one_m_tile_ ? blocking_.mr : task().mc + (blocking_.edge ? edge_rows() : 0);
    nest_.scratch = {new_buffer("total", blocking_.dtype, rows * blocking_.nc)};
    for (const std::optional<Tensor>& buffer :
         {blocking_.packed_b, blocking_.packed_a, blocking_.row_values}) {
      if (buffer) nest_.scratch.push_back(*buffer);
    }
    hidden_zero_ = hidden_zero(nest_);
  }

  LoopNest write() {
    nest_.body = clear_totals() + blocking_.k.for_each_block([&](const KBlock& block) {
      return pack_b(blocking_, block) +
             loop("m_tile", all_tiles(), [&](const Dim& m_tile) { return row_of_tiles(block, m_tile); });
    });
    if (!finishes_each_m_tile_) nest_.body = nest_.body + epilogue(0, task().m_count);
    return nest_;
  }

 private:
  const TaskTile& task() const { return blocking_.task; }
  Tensor totals() const { return nest_.scratch[0]; }
  Dim m_tiles() const { return ceil_div(task().m_count, blocking_.mr); }

  /// The offset in the totals of an element that is `row` rows below the task's row `first_row`.
  Dim total_at(const Dim& first_row, const Dim& row, const Dim& column) const {
    return (((keeps_one_m_tile_ ? 0 : first_row) + row) * blocking_.nc) + column;
  }

  Body clear_totals() const {
    if (k_blocks_ == 1) return {};
    const Dim i =
        new_index("i", ((m_tiles() * blocking_.mr) + (blocking_.edge ? edge_rows() : 0)) * blocking_.nc);
    return map_loops({i}, {{totals(), i, blocking_.identity(blocking_.dtype)}}, machine_);
  }

  /// Only the last task along M has edge tiles.
  Dim whole_tiles() const {
    if (!blocking_.edge) return m_tiles();
    const Dim is_uneven = min(task().m_count % blocking_.mr, 1);
    return max((task().m_count / blocking_.mr) - (is_uneven * blocking_.edge->whole_tiles), 0);
  }

  int64_t edge_rows() const { return blocking_.edge ? blocking_.edge->rows : blocking_.mr; }

  Dim all_tiles() const {
    if (!blocking_.edge) return m_tiles();
    return whole_tiles() + ceil_div(task().m_count - (whole_tiles() * blocking_.mr), edge_rows());
  }

  /// A tile's rows of A against each panel of B. After the last block of K, those rows of C are finished.
  Body row_of_tiles(const KBlock& block, const Dim& m_tile) {
    const int64_t mr = blocking_.mr;
    const Dim first_row = (m_tile * mr) - (max(m_tile - whole_tiles(), 0) * (mr - edge_rows()));
    const auto tiles_of = [&](const Dim& first, int64_t rows, bool may_overhang) -> Body {
      return {NoInline{loop("n_tile", ceil_div(task().n_count, blocking_.nr), [&](const Dim& n_tile) {
        return register_tile(block, {m_tile, n_tile, first, rows, may_overhang});
      })}};
    };
    Body tiles = pack_a(blocking_, block, first_row, machine_, nest_);
    if (blocking_.edge) {
      tiles = tiles + if_at_most(
                          m_tile + 1, whole_tiles(), [&] { return tiles_of(m_tile * mr, mr, false); },
                          [&] { return tiles_of(first_row, edge_rows(), true); });
    } else {
      tiles = tiles + tiles_of(first_row, mr, !proves_multiple(blocking_.matmul.m_extent(), mr));
    }
    if (!finishes_each_m_tile_) return tiles;
    if (const Body prefetches = prefetch_c(blocking_, first_row); !prefetches.empty()) {
      tiles = if_at_most(k_blocks_, block.next, [&] { return Body(prefetches); }) + tiles;
    }
    const Dim height = edge_rows() + (min(max(whole_tiles() - m_tile, 0), 1) * (mr - edge_rows()));
    return tiles + if_at_most(k_blocks_, block.next, [&] {
             return epilogue(first_row, min(mr, min(height, task().m_count - first_row)));
           });
  }

  /// Registers add up one block of K, and the totals add up the blocks. So the rounding error of a long sum
  /// grows with KC + K / KC, and not with K.
  Body register_tile(const KBlock& block, const TilePlace& place) {
    const Prefetches prefetches = prefetches_of(blocking_, block, place, nest_, machine_);
    const TileWriter tile(blocking_, block, place, prefetches.in_each_iteration, nest_);
    return prefetches.at_the_start + blocking_.kernel.emit(tile) +
           tile.for_each_sum([&](int64_t row, const Dim& column, const Expr& sum) -> Write {
             const Dim offset = total_at(place.first_row, row, (place.n_tile * blocking_.nr) + column);
             return {totals(), offset,
                     k_blocks_ == 1 ? sum : make(blocking_.matmul.combine, {load(totals(), offset), sum})};
           });
  }

  /// The maps after the matmul, and the stores, for some of the task's rows.
  Body epilogue(const Dim& first_row, const Dim& row_count) const {
    const Matmul& matmul = blocking_.matmul;
    const int64_t lanes = blocking_.lanes;
    const Dim row = new_index("i", row_count);
    // An N that was joined from several axes is contiguous in the output only a piece at a time.
    const bool is_in_pieces =
        !stride_of(matmul.epilogue[0].offset, matmul.n) && proves_multiple(matmul.n_extent(), lanes);
    std::vector<Dim> axes = new_indices(
        is_in_pieces ? std::vector<Dim>{task().n_count / lanes, lanes} : std::vector{task().n_count}, "j");
    const Dim column = flatten(axes, extents_of(axes));
    axes.insert(c_is_column_major_ ? axes.end() : axes.begin(), row);

    Substitution in_task = blocking_.at_m(task().first_m + first_row + row);
    in_task.set(matmul.n, task().first_n + column);
    Rewriter rewrite(in_task);
    rewrite.replace(matmul.total, load(totals(), total_at(first_row, row, column) + hidden_zero_));
    return map_loops(axes, rewritten(matmul.epilogue, rewrite), machine_);
  }

  const Machine& machine_;
  LoopNest nest_ = {.rule = "contraction"};
  MatmulBlocking blocking_;
  Dim k_blocks_;
  bool c_is_column_major_;
  bool finishes_each_m_tile_;  // Or else the whole task's tile at the end.
  bool keeps_one_m_tile_;      // In the totals.
  Dim hidden_zero_;
};

}  // namespace

LoopNest matmul_rule(const Matmul& matmul, const Machine& machine, Knobs& knobs) {
  return MatmulWriter(matmul, machine, knobs).write();
}

bool uses_dot_products(const Matmul& matmul) {
  return choose_micro_kernel(matmul, machine_for(Target::x86_64_v2)).uses_dot_products;
}

}  // namespace opsmith::detail
