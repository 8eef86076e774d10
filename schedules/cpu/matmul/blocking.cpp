#include "opsmith/schedules/cpu/matmul/blocking.h"

#include <algorithm>

#include "opsmith/schedules/analysis/axes.h"
#include "opsmith/schedules/analysis/contractions.h"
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

/// Whether B is narrow weights, which have to be widened.
bool widens_b(const Matmul& matmul) { return matmul.b_is_packed && matmul.b->op != Op::read; }

/// Whether M is unknown, and has its rows a fixed step apart.
bool has_any_number_of_rows(const MatmulBlocking& blocking) {
  const Matmul& matmul = blocking.matmul;
  const Dim m = new_index("i", matmul.m_extent());
  if (!matmul.b_is_packed || extent_of(m).is_constant() || has_index(extent_of(m))) return false;
  return std::ranges::all_of(loads_in({matmul.a}), [&](const Expr& node) {
    return stride_of(blocking.at_m(m)(node->operands[0]->size), m).has_value();
  });
}

std::optional<EdgeTiles> choose_edge_tiles(const MatmulBlocking& blocking) {
  // The multiply-adds that they have to save, to repay compiling them, and the share of all.
  constexpr double least_saving = 1 << 18;
  constexpr double least_share = 0.02;
  const Matmul& matmul = blocking.matmul;
  const int64_t mr = blocking.mr;
  if (proves_multiple(matmul.m_extent(), mr)) return std::nullopt;
  if (has_any_number_of_rows(blocking)) return EdgeTiles{std::max<int64_t>(mr / 2, 1), 0};
  const int64_t m = matmul.m_extent().constant().value_or(0);
  if (m <= mr) return std::nullopt;
  // A tile that is too low waits for its own sums, so two share the rest and one whole tile.
  const int64_t rest = m % mr;
  const EdgeTiles edge = 2 * rest > mr ? EdgeTiles{rest, 0} : EdgeTiles{(mr + rest + 1) / 2, 1};
  const auto saved_rows = static_cast<double>((edge.whole_tiles + 1) * (mr - edge.rows));
  const double saving =
      saved_rows * estimate(count_of(matmul.batch) * matmul.n_extent() * count_of(matmul.k));
  return saved_rows >= least_share * static_cast<double>(m) && saving >= least_saving ? std::optional(edge)
                                                                                      : std::nullopt;
}

void choose_register_tile(MatmulBlocking& blocking, const Machine& machine, Knobs& knobs) {
  const Matmul& matmul = blocking.matmul;
  std::optional<RegisterTile> tile;
  if (matmul.m.empty() && matmul.b_is_packed && !widens_b(matmul)) {
    tile = matvec_tile(matmul.n_extent(), blocking.lanes);
  }
  // Unpacking a vector takes longer than a sum's latency, so two sums keep the ports busy, and leave
  // registers free.
  if (matmul.m.empty() && blocking.kernel.row_values &&
      proves_at_most(2 * blocking.lanes, matmul.n_extent())) {
    tile = RegisterTile{1, 2};
  }
  if (!tile) {
    const std::optional<int64_t> n = constant_bound(matmul.n_extent());
    tile = best_tile(matmul.m_extent(), ceil_div(n ? *n : matmul.n_extent(), blocking.lanes),
                     has_any_number_of_rows(blocking),
                     machine.vector_registers - blocking.kernel.spare_registers);
  }
  blocking.mr = knobs.choose({"tile_lines", 1, 16, "the rows of the register tile"}, tile->rows).evaluate();
  blocking.nr =
      blocking.lanes * knobs.choose({"tile_vectors", 1, 8, "its width in vectors"}, tile->vectors).evaluate();
}

KLoop choose_k_loop(const MatmulBlocking& blocking, bool packs_b, Knobs& knobs) {
  const bool b_is_packed = blocking.matmul.b_is_packed;
  const KLoop& unrolled = blocking.kernel.k;
  const bool packs_filters = !b_is_packed && !unrolled.unrolled_axes.empty();
  const int64_t usual = !packs_b || (blocking.kernel.uses_dot_products && b_is_packed) ? kc_for_weights
                        : packs_filters                                                ? kc_for_filters
                                                                                       : kc_when_packing;
  const int64_t kc =
      knobs.choose({"tile_depth", 1, 4096, "the terms of each sum that are taken at a time"}, usual)
          .evaluate();
  return block_k(unrolled, kc, b_is_packed, /*most_inner_points=*/kc * 3 / 2);
}

/// One tile uses each element of B once, so a copy would gain nothing where its rows are whole vectors.
bool is_read_in_place(const MatmulBlocking& blocking) {
  const Matmul& matmul = blocking.matmul;
  const Expr& load = is_widened_load(matmul.b) ? matmul.b->operands[0] : matmul.b;
  return proves_at_most(matmul.m_extent(), blocking.mr) && load->op == Op::read &&
         load->operands.size() == 1 && stride_of(load->operands[0]->size, matmul.n) == Dim(1) &&
         proves_multiple(matmul.n_extent(), blocking.lanes);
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
  // The rows' own values are worked out again for each task.
  const int64_t usual =
      is_narrow ? blocking.nr
                : (blocking.kernel.row_values ? 2 * nc_bytes : nc_bytes) / size_of(blocking.dtype);
  const int64_t most_tiles = std::max<int64_t>(
      knobs.choose({"tile", 1, 4096, "the most columns in a task"}, usual).evaluate() / blocking.nr, 1);
  const std::optional<int64_t> n = constant_bound(matmul.n_extent());
  const Dim tiles = n ? ceil_div(*n, blocking.nr) : most_tiles;
  return blocking.nr * max(ceil_div(tiles, ceil_div(tiles, most_tiles)), 1).evaluate();
}

}  // namespace

MatmulBlocking choose_blocking(const Matmul& matmul, const MicroKernel& kernel, const Machine& machine,
                               Knobs& knobs, LoopNest& nest) {
  const DType dtype = matmul.b.dtype();
  MatmulBlocking blocking{matmul, kernel, dtype, machine.vector_bytes / size_of(dtype)};
  blocking.matmul.a = blocking.kernel.a;
  blocking.matmul.b = blocking.kernel.b;
  choose_register_tile(blocking, machine, knobs);
  blocking.edge = choose_edge_tiles(blocking);

  // Narrow weights are widened in registers, unless several tiles would each do it again.
  const bool packs_b = !matmul.b_is_packed || (widens_b(blocking.matmul) && blocking.kernel.widens_b_once &&
                                               !proves_at_most(matmul.m_extent(), blocking.mr));
  blocking.k = choose_k_loop(blocking, packs_b, knobs);
  blocking.nc = choose_nc(blocking, knobs);
  blocking.task = cut_into_tasks(blocking.matmul, blocking.mr, blocking.nc, machine, nest);
  hide_overlapping_taps(blocking, nest);
  if (packs_b && !is_read_in_place(blocking)) {
    blocking.packed_b = new_buffer("panels", blocking.matmul.b.dtype(), blocking.nc * blocking.k.kc());
  }
  if (is_widened_load(matmul.a) && blocking.k.inner.empty()) {
    blocking.packed_a = new_buffer("rows", dtype, blocking.mr * blocking.k.kc());
  }
  if (blocking.kernel.row_values) {
    blocking.row_values =
        new_buffer("row values", f32, blocking.row_value_offset(blocking.k.block_extent, 0, 0));
  }
  return blocking;
}

Substitution MatmulBlocking::at_row(const Dim& row, bool may_overhang) const {
  return at_m(may_overhang ? min(task.first_m + row, matmul.m_extent() - 1) : task.first_m + row);
}

Substitution MatmulBlocking::at_m(const Dim& m) const {
  return {matmul.m, unflatten(m, extents_of(matmul.m))};
}

Dim MatmulBlocking::row_value_offset(const Dim& position, const Dim& row, int64_t which) const {
  return (((position * mr) + row) * (kernel.row_values ? std::ssize(kernel.row_values->values) : 0)) + which;
}

Dim MatmulBlocking::packed_b_offset(const Dim& n_tile, const Dim& k_in_block, const Dim& column) const {
  return flatten({n_tile, k_in_block, column}, {nc / nr, k.kc(), nr});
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
