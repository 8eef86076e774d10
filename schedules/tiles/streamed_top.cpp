#include "opsmith/schedules/tiles/streamed_top.h"

#include <algorithm>

#include "opsmith/schedules/analysis/axes.h"
#include "opsmith/schedules/ir/machine.h"

namespace opsmith::detail {
namespace {

constexpr int64_t chunk_width = 16;
constexpr int64_t most_kept = 128;             // An insertion moves them all,
constexpr int64_t columns_per_kept = 64;       // and there are about k log(n / k) of those.
constexpr int64_t fewest_rows_per_thread = 6;  // With fewer, threads do better to share the columns.
constexpr int key_shift = 32;                  // A key and its position make one word, so no two are equal.

/// The first group from `start` on that reads the buffer.
size_t first_reader(const std::vector<Group>& groups, size_t start, const Tensor& buffer) {
  while (start < groups.size() &&
         std::ranges::count(groups[start].inputs(), stage_of(buffer), stage_of) == 0) {
    ++start;
  }
  return start;
}

/// Slot 0 has a row's worst. After its best comes a word of 0, which nothing beats. `keys` and `values` are
/// among the product's writes.
TileFusion running_top(const WideProduct& product, size_t keys, size_t values, const Tensor& positions,
                       const Tensor& elements) {
  const Dim k = positions.shape().back();
  const Dim threads = run_time_threads();
  const Dim bands = threads * max(ceil_div(product.height(), threads * product.most_rows()), 1);
  const Dim band_size = min(max(ceil_div(product.height(), bands), 1), product.most_rows());
  const Dim band = new_index("block", ceil_div(product.height(), band_size));
  const Dim piece = new_index("piece", ceil_div(product.width(), product.piece_width()));
  const Run rows = run_at(band, band_size, product.height());
  const Run columns = run_at(piece, product.piece_width(), product.width());
  const Group matmul = block_of(product, rows, columns);
  const Tensor words = new_buffer("best", u64, product.most_rows() * (k + 1));
  const Tensor kept = new_buffer("kept", elements.dtype(), product.most_rows() * (k + 1));

  const Dim row = new_index("i", rows.count);
  const Dim first = row * (k + 1);
  const Dim any_slot = new_index("i", k + 1);
  const Group start{.parallel_axes = {row, any_slot},
                    .outer_writes = {{words, first + any_slot,
                                      select(Expr(any_slot) < k, ~constant(0, u64), constant(0, u64))}}};

  const Dim chunk = new_index("chunk", ceil_div(columns.count, chunk_width));
  const Run in_chunk = run_at(chunk, chunk_width, columns.count);
  const auto at = [&](size_t write, const Dim& i) {
    return load(matmul.outer_writes[write].buffer, (row * product.piece_width()) + in_chunk.first + i);
  };
  const Dim lane = new_index("lane", chunk_width);
  const Dim i = new_index("k", in_chunk.count);
  const Dim slot = new_index("i", k);
  const Expr word = (cast(at(keys, i), u64) << key_shift) | cast(columns.first + in_chunk.first + i, u64);
  const auto inserted = [&](const Tensor& buffer, const Expr& value) -> Write {
    const Expr own = select(word < load(words, first + slot), value, load(buffer, first + slot));
    return {buffer, first + slot,
            select(word < load(words, first + slot + 1), load(buffer, first + slot + 1), own)};
  };
  const Expr worst = load(words, first);
  const Group insertion{
      .parallel_axes = {slot},
      .reduction_axes = {i},
      .inner_writes = {inserted(words, word), inserted(kept, at(values, i))},
      .scatter_indices = {{{new_index("at", 1), cast(worst < word, i64)}}},
      .condition = Condition{at(keys, lane) <= cast(worst >> key_shift, u32), {row, chunk}, lane}};

  const Dim place = ((rows.first + row) * k) + slot;
  const Group results{.parallel_axes = {row, slot},
                      .outer_writes = {{positions, place, cast(load(words, first + k - 1 - slot), u32)},
                                       {elements, place, load(kept, first + k - 1 - slot)}}};
  std::vector<Tensor> scratch = matmul.outputs();
  scratch.insert(scratch.end(), {words, kept});
  return {.grid = {band},
          .setup = {start},
          .block_axes = {piece},
          .parts = {matmul, insertion, results},
          .scratch = scratch,
          .when = min(product.height() - min(fewest_rows_per_thread * threads, product.most_rows()),
                      product.width() - max(narrowest_streamed_product, columns_per_kept * k))};
}

}  // namespace

std::optional<Streamed> stream_into_top(const std::vector<Group>& groups, size_t position,
                                        const WideProduct& product) {
  const std::vector<Tensor> matrices = product.group.outputs();
  const auto is_key = [](const Tensor& matrix) { return matrix.dtype() == u32 && matrix->is_fence; };
  const size_t keys = std::ranges::find_if(matrices, is_key) - matrices.begin();
  if (keys == matrices.size() || matrices.size() > 2) return std::nullopt;
  const size_t values = matrices.size() - 1 - keys;
  const Tensor& matrix = matrices[values];
  Streamed streamed{.replaced = {position, first_reader(groups, position, matrices[keys])}};
  if (streamed.replaced[1] == groups.size() || !groups[streamed.replaced[1]].routine) return std::nullopt;
  const Tensor positions = groups[streamed.replaced[1]].outputs()[0];
  const Sort* sort = positions->as<Sort>();
  if (sort == nullptr || extents_of(sort->axes) != std::vector{product.width()}) {
    return std::nullopt;
  }
  const int64_t k = positions.shape().back().constant().value_or(0);
  if (k < 1 || k > most_kept || proves_at_most(product.width(), (columns_per_kept * k) - 1) ||
      proves_at_most(product.height(), (2 * fewest_rows_per_thread) - 1)) {
    return std::nullopt;
  }

  // What gathers the best elements from the product now finds them side by side.
  const Tensor elements = new_buffer("best elements", matrix.dtype(), product.height() * k);
  for (const Group& group : std::span(groups).subspan(position)) {
    for (const Expr& gather : loads_in(group.values())) {
      if (!tensor_of(gather).is(matrix) || gather->operands.back()->op != Op::cast) continue;
      const Expr& index = gather->operands[1]->operands[0];
      if (index->op == Op::read && tensor_of(index).is(positions) && index->operands.size() == 1 &&
          index->operands[0]->size / k * product.width() == gather->operands[0]->size) {
        streamed.picks.push_back({gather, load(elements, index->operands[0]->size)});
      }
    }
  }
  for (const size_t i : streamed.replaced) streamed.groups.push_back(groups[i]);
  const Dim row = new_index("i", product.height());
  const Dim slot = new_index("i", k);
  const Expr best = read(matrix, {row * product.width(), cast(load(positions, (row * k) + slot), i64)});
  streamed.groups.push_back(
      {.parallel_axes = {row, slot}, .outer_writes = {{elements, (row * k) + slot, best}}});

  TileFusion fusion = running_top(product, keys, values, positions, elements);
  fusion.group_count = streamed.groups.size();
  const auto shared = std::make_shared<const TileFusion>(std::move(fusion));
  for (Group& group : streamed.groups) group.tile_fusion = shared;
  return streamed;
}

}  // namespace opsmith::detail
