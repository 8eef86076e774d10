#include "opsmith/schedules/cpu/matmul/register_tile.h"

#include <algorithm>
#include <tuple>

#include "opsmith/schedules/analysis/panels.h"
#include "opsmith/schedules/analysis/tiling.h"

namespace opsmith::detail {

namespace {

constexpr int64_t sums_in_flight = 10;  // Two FMA units with a latency of four, and a little slack.
constexpr int64_t most_rows = 8;
// Each needs an address of its own, and x86 has registers for six.
constexpr int64_t most_overhanging_rows = 6;
constexpr int64_t broadcast_registers = 2;
constexpr int64_t usual_extent = 720;  // The guess for a symbolic size, which nearly every tile divides.

/// The time of one k, in quarters of a multiply-add: those or their latency, and somewhat more for each load.
int64_t time_per_k(RegisterTile tile) {
  return (4 * std::max(tile.rows * tile.vectors, sums_in_flight)) + (2 * tile.rows) + (4 * tile.vectors);
}

/// A tile at an edge costs as much as a whole one.
int64_t tiles_along(const Dim& extent, int64_t size) {
  const int64_t known = std::min(constant_bound(extent).value_or(usual_extent), usual_extent * usual_extent);
  return (known + size - 1) / size;
}

}  // namespace

RegisterTile best_tile(const Dim& m, const Dim& n_vectors, bool has_edge_tiles, int registers,
                       int64_t most_vectors) {
  RegisterTile best{1, 1};
  int64_t least = INT64_MAX;
  const int64_t widest = n_vectors == most_vectors + 1 ? most_vectors + 1 : most_vectors;
  for (int64_t rows = most_rows; rows > 0; --rows) {
    if (rows > most_overhanging_rows && !has_edge_tiles && !proves_multiple(m, rows)) continue;
    // Beside the sums, the registers hold one row of B.
    for (int64_t vectors = 1; vectors <= widest && ((rows + 1) * vectors) + broadcast_registers <= registers;
         ++vectors) {
      const int64_t time =
          tiles_along(m, rows) * tiles_along(n_vectors, vectors) * time_per_k({rows, vectors});
      if (time < least) std::tie(least, best) = std::pair(time, RegisterTile{rows, vectors});
    }
  }
  return best;
}

std::optional<RegisterTile> matvec_tile(const Dim& n, int64_t lanes) {
  constexpr int64_t most_sums = 8;
  constexpr int64_t many_tasks = 32;  // One more or less then matters little.
  const int64_t panels = ceil_div(n, panel_width).constant().value_or(1);
  for (const int64_t streams : {4, 3}) {
    const int64_t vectors = streams * panel_width / lanes;
    if (vectors <= most_sums && (panels % (2 * streams) == 0 || panels > many_tasks * streams)) {
      return RegisterTile{1, vectors};
    }
  }
  return std::nullopt;
}

}  // namespace opsmith::detail
