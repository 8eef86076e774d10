#include "opsmith/schedules/tiles/wide_product.h"

#include <algorithm>

#include "opsmith/schedules/analysis/axes.h"
#include "opsmith/schedules/analysis/contractions.h"

namespace opsmith::detail {

std::optional<WideProduct> as_wide_product(const Group& group) {
  if (!group.loaded_indices.empty() || !find_matmul(group)) {
    return std::nullopt;
  }
  const Group simple = with_n_axes_joined(simplify_axes(group));
  const std::optional<Matmul> matmul = find_matmul(simple);
  const Write& write = simple.outer_writes[0];
  std::optional<std::vector<Dim>> rows = decode_offset(write.offset, simple.parallel_axes);
  const auto is_whole_matrix = [&](const Write& each) {
    return each.offset == write.offset && !each.buffer->failure &&
           each.buffer.shape().element_count() == count_of(simple.parallel_axes);
  };
  if (!matmul || !rows || rows->back() != matmul->n ||
      !std::ranges::all_of(simple.outer_writes, is_whole_matrix) ||
      proves_at_most(matmul->n_extent(), narrowest_streamed_product - 1)) {
    return std::nullopt;
  }
  rows->pop_back();
  if (rows->empty() || uses_any(matmul->b, *rows)) return std::nullopt;
  return WideProduct{simple, *rows, matmul->n, matmul->b_is_packed};
}

std::optional<std::vector<Dim>> rows_at(const Dim& offset, const WideProduct& product) {
  std::vector<Dim> axes = indices_in(offset);
  axes.push_back(product.column);
  std::optional<std::vector<Dim>> rows = decode_offset(offset + product.column, axes);
  if (!rows || rows->back() != product.column) return std::nullopt;
  rows->pop_back();
  return count_of(*rows) == product.height() ? rows : std::nullopt;
}

Group block_of(const WideProduct& product, const Run& rows, const Run& columns) {
  const Dim row = new_index("i", rows.count);
  const Dim column = new_index("j", columns.count);
  Substitution to_block(product.rows, unflatten(rows.first + row, extents_of(product.rows)));
  to_block.set(product.column, columns.first + column);
  Group part = substituted(product.group, to_block);
  part.parallel_axes = {row, column};
  for (Write& write : part.outer_writes) {
    write.buffer = new_buffer("block", write.buffer.dtype(), product.most_rows() * product.piece_width());
    write.offset = (row * product.piece_width()) + column;
  }
  return part;
}

}  // namespace opsmith::detail
