#include "opsmith/schedules/cpu/matmul/blocking.h"

#include <algorithm>

#include "opsmith/schedules/analysis/axes.h"
#include "opsmith/schedules/analysis/estimates.h"
#include "opsmith/schedules/analysis/tiling.h"
#include "opsmith/schedules/cpu/matmul/register_tile.h"

namespace opsmith::detail {

namespace {

// KC, by where B comes from. A panel of KC x 16 floats should stay in L1 beside MR rows of A.
constexpr int64_t kc_for_weights = 256;
constexpr int64_t kc_when_packing = 128;  // All NC columns are packed at once, and should stay in L1 too.
constexpr int64_t kc_for_filters = 512;   // Those are packed only NR wide.

constexpr int64_t nc_bytes = 256;  // Four cache lines of each row of B and of C.

// A loop of three iterations is mostly overhead, so the last axes of K are unrolled whole up to these sizes.
constexpr int64_t most_unrolled_taps = 9;  // A 3 x 3 window.
// Of a word of narrow weights, whose shifts have to be constants.
constexpr int64_t most_unrolled_fields = 16;
constexpr int64_t fewest_k_per_iteration = 4;

/// Whether B is narrow weights, which have to be widened.
bool widens_b(const Matmul& matmul) { return matmul.b_is_packed && matmul.b->op != Op::read; }

/// Only a long matmul of unknown M repays them.
bool wants_edge_tiles(const MatmulBlocking& blocking) {
  const Matmul& matmul = blocking.matmul;
  const Dim m = new_index("i", matmul.m_extent());
  if (!matmul.b_is_packed || extent_of(m).is_constant() || has_index(extent_of(m))) return false;
  return std::ranges::all_of(loads_in({matmul.a}), [&](const Expr& node) {
    return stride_of(blocking.at_m(m)(node->operands[0]->size), m).has_value();
  });
}

void choose_register_tile(MatmulBlocking& blocking, const Machine& machine, Knobs& knobs) {
  const Matmul& matmul = blocking.matmul;
  std::optional<RegisterTile> tile;
  if (matmul.m.empty() && matmul.b_is_packed && !widens_b(matmul)) {
    tile = matvec_tile(matmul.n_extent(), blocking.lanes);
  }
  if (!tile) {
    const std::optional<int64_t> n = constant_bound(matmul.n_extent());
    tile = best_tile(matmul.m_extent(), ceil_div(n ? *n : matmul.n_extent(), blocking.lanes),
                     blocking.has_edge_tiles, blocking.instructions.free_registers(machine));
  }
  blocking.mr = knobs.choose({"tile_lines", 1, 16, "the rows of the register tile"}, tile->rows).evaluate();
  blocking.nr =
      blocking.lanes * knobs.choose({"tile_vectors", 1, 8, "its width in vectors"}, tile->vectors).evaluate();
}

/// LLVM regroups integer sums that are unrolled together, and then runs out of registers. So those are
/// unrolled only as far as their instructions need.
KLoop unrolled_k(const MatmulBlocking& blocking) {
  const auto& [op, b_is_second, bytes, risks, scale, blocks] = blocking.instructions;
  if (blocks) return unroll_k({blocks->block, blocks->term}, 1, extent_of(blocks->term).evaluate());
  if (op != Op::multiply) return unroll_k(blocking.matmul.k, 1, risks ? risks->run : 1);
  return unroll_k(blocking.matmul.k, widens_b(blocking.matmul) ? most_unrolled_fields : most_unrolled_taps,
                  fewest_k_per_iteration);
}

KLoop choose_k_loop(const MatmulBlocking& blocking, bool packs_b, Knobs& knobs) {
  const bool b_is_packed = blocking.matmul.b_is_packed;
  const KLoop unrolled = unrolled_k(blocking);
  const bool packs_filters = !b_is_packed && !unrolled.unrolled_axes.empty();
  const int64_t usual = !packs_b ? kc_for_weights : packs_filters ? kc_for_filters : kc_when_packing;
  const int64_t kc =
      knobs.choose({"tile_depth", 1, 4096, "the terms of each sum that are taken at a time"}, usual)
          .evaluate();
  const std::optional<ScaledBlocks>& blocks = blocking.instructions.blocks;
  return block_k(unrolled, kc, b_is_packed,
                 /*most_inner_points=*/blocks ? extent_of(blocks->term).evaluate() : kc * 3 / 2);
}

/// A scale of B's that does not change along the inner axes of K is applied to their sum, and not to each
/// weight.
void hoist_scale(MatmulBlocking& blocking) {
  const Expr b = blocking.matmul.b;
  if (b->op != Op::multiply || !is_float(b.dtype()) ||
      blocking.k.inner.size() == blocking.k.unrolled_axes.size()) {
    return;
  }
  for (const int side : {0, 1}) {
    if (uses_any(b->operands[side], blocking.k.inner)) continue;
    blocking.instructions.scale = b->operands[side];
    blocking.matmul.b = b->operands[1 - side];
    return;
  }
}

/// In a convolution, one row's next tap is another row's element. LLVM would keep each such element in a
/// register for its next use, and spill the sums to make room. So it is not shown where the taps lie.
void hide_overlapping_taps(MatmulBlocking& blocking, LoopNest& nest) {
  Matmul& matmul = blocking.matmul;
  if (matmul.m.empty() || matmul.is_pairwise || matmul.a->op != Op::read) return;
  const Dim offset = matmul.a->operands[0]->size;
  // It sees that only where a tile's rows are a constant step apart.
  const Dim first = blocking.task.first_m + (new_index("i", matmul.m_extent()) * blocking.mr);
  const Dim spacing = blocking.at_m(first + 1)(offset) - blocking.at_m(first)(offset);
  const Dim span = blocking.at_m(first + blocking.mr - 1)(offset) - blocking.at_m(first)(offset);
  if (!spacing.is_constant() || !span.is_constant()) return;
  const double row = estimate(spacing);
  const Dim& tap = matmul.k.back();
  const double step = estimate_stride(offset, tap);
  const double unrolled =
      std::min(estimate(extent_of(tap)), static_cast<double>(blocking.k.k_per_iteration()));
  if (step * (unrolled - 1) >= row && step < row * static_cast<double>(blocking.mr)) {
    matmul.a = Rewriter({{tap}, {tap * (1 + hidden_zero(nest))}})(matmul.a);
  }
}

/// Whole register tiles, in blocks of N that are about equal.
int64_t choose_nc(const MatmulBlocking& blocking, Knobs& knobs) {
  const Matmul& matmul = blocking.matmul;
  // Filters lie along K, so they are packed deep and not wide. With no M, nothing would use B a second time.
  const bool is_narrow = (!matmul.b_is_packed && blocking.k.inner_points() > 1) || matmul.m.empty();
  const int64_t usual = is_narrow ? blocking.nr : nc_bytes / size_of(blocking.dtype);
  const int64_t most_tiles = std::max<int64_t>(
      knobs.choose({"tile", 1, 4096, "the most columns in a task"}, usual).evaluate() / blocking.nr, 1);
  const std::optional<int64_t> n = constant_bound(matmul.n_extent());
  const Dim tiles = n ? ceil_div(*n, blocking.nr) : most_tiles;
  return blocking.nr * max(ceil_div(tiles, ceil_div(tiles, most_tiles)), 1).evaluate();
}

}  // namespace

MatmulBlocking choose_blocking(const Matmul& matmul, const Machine& machine, Knobs& knobs, LoopNest& nest) {
  const DType dtype = matmul.b.dtype();
  MatmulBlocking blocking{matmul, choose_instructions(matmul, machine), dtype,
                          machine.vector_bytes / size_of(dtype)};
  if (const std::optional<ScaledBlocks>& blocks = blocking.instructions.blocks) {
    blocking.matmul.a = blocks->activations.whole;
    blocking.matmul.b = blocks->weights.whole;
  }
  blocking.has_edge_tiles = wants_edge_tiles(blocking);
  choose_register_tile(blocking, machine, knobs);

  // Narrow weights are widened in registers, unless several tiles would each do it again.
  const bool packs_b =
      !matmul.b_is_packed || (widens_b(blocking.matmul) && is_float(blocking.matmul.b.dtype()) &&
                              !proves_at_most(matmul.m_extent(), blocking.mr));
  blocking.k = choose_k_loop(blocking, packs_b, knobs);
  if (!packs_b && !matmul.is_pairwise) hoist_scale(blocking);
  blocking.nc = choose_nc(blocking, knobs);
  blocking.task = cut_into_tasks(blocking.matmul, blocking.mr, blocking.nc, machine, nest);
  hide_overlapping_taps(blocking, nest);
  if (packs_b) blocking.packed_b = new_buffer("panels", dtype, blocking.nc * blocking.k.kc());
  return blocking;
}

Substitution MatmulBlocking::at_m(const Dim& m) const {
  return {matmul.m, unflatten(m, extents_of(matmul.m))};
}

Dim MatmulBlocking::packed_b_offset(const Dim& n_tile, const Dim& k_in_block, const Dim& column) const {
  return flatten({n_tile, k_in_block, column}, {nc / nr, k.kc(), nr});
}

std::vector<Expr> MatmulBlocking::in_rows(const Expr& value, const Substitution& at_k,
                                          const TilePlace& tile) const {
  const Expr at_point = Rewriter(at_k)(value);
  std::vector<Expr> values;
  for (int64_t row = 0; row < tile.rows; ++row) {
    Dim m = task.first_m + (tile.m_tile * mr) + tile.first_row + row;
    if (tile.may_overhang) m = min(m, matmul.m_extent() - 1);
    values.push_back(Rewriter(at_m(m))(at_point));
  }
  return values;
}

std::vector<Expr> MatmulBlocking::in_vectors(const Expr& value, const Substitution& at_k, const Dim& n_tile,
                                             const Dim& lane) const {
  const Dim vector_count = ceil_div(matmul.n_extent(), lanes);
  const Expr at_point = Rewriter(at_k)(value);
  std::vector<Expr> vectors;
  for (int64_t v = 0; v < nr / lanes; ++v) {
    Dim number = ((task.first_n + (n_tile * nr)) / lanes) + v;
    if (!proves_multiple(vector_count, nr / lanes)) number = min(number, vector_count - 1);
    vectors.push_back(Rewriter({{matmul.n}, {(number * lanes) + lane}})(at_point));
  }
  return vectors;
}

}  // namespace opsmith::detail
