#include "opsmith/schedules/cpu/matmul/register_tile.h"

#include <algorithm>

#include "opsmith/schedules/analysis/panels.h"
#include "opsmith/schedules/analysis/tiling.h"

namespace opsmith::detail {

// A step takes as long as its multiply-adds or the latency of a sum, and somewhat longer for each load. A
// tile at an edge costs as much as a whole one. Beside the sums, the registers hold the vectors and two
// scalars.
RegisterTile best_tile(const Dim& line_count, const Dim& vector_count, bool has_edge_tiles, int registers) {
  static constexpr int64_t many = 720;
  constexpr int64_t sums_in_flight = 10;  // Two units with a latency of four, and a little slack.
  const auto turns = [](const Dim& count, int64_t size) {
    return (std::min(constant_bound(count).value_or(many), many * many) + size - 1) / size;
  };
  RegisterTile best{1, 1};
  int64_t least = INT64_MAX;
  for (int64_t lines = 8; lines > 0; --lines) {
    // Lines that may lie past the last need an address each, and x86 has registers for six.
    if (lines > 6 && !has_edge_tiles && !proves_multiple(line_count, lines)) continue;
    for (int64_t vectors = 1; vectors <= 5 && ((lines + 1) * vectors) + 2 <= registers; ++vectors) {
      if (vectors == 5 && vector_count != 5) continue;
      const int64_t step = (4 * std::max(lines * vectors, sums_in_flight)) + (2 * lines) + (4 * vectors);
      const int64_t time = turns(line_count, lines) * turns(vector_count, vectors) * step;
      if (time < least) std::tie(least, best) = std::pair(time, RegisterTile{lines, vectors});
    }
  }
  return best;
}

std::optional<RegisterTile> streaming_tile(const Dim& column_count, int64_t lanes) {
  const int64_t panels = ceil_div(column_count, panel_columns).constant().value_or(1);
  for (const int64_t streams : {4, 3}) {
    const int64_t vectors = streams * panel_columns / lanes;
    if (vectors <= 8 && (panels % (2 * streams) == 0 || panels > 32 * streams)) {
      return RegisterTile{1, vectors};
    }
  }
  return std::nullopt;
}

}  // namespace opsmith::detail
