#pragma once

// What the two ways of streaming a product share: see streaming.h.

#include "opsmith/schedules/tiles/row_pieces.h"

namespace opsmith::detail {

/// A matmul that stores a matrix or a few, row by row, and whose rows all meet the same B.
struct WideProduct {
  Group group;
  std::vector<Dim> rows;
  Dim column;
  bool b_is_packed;

  const Tensor& matrix() const { return group.outer_writes[0].buffer; }
  const Dim& width() const { return extent_of(column); }
  Dim height() const { return count_of(rows); }

  // A block is some rows by a *piece* of the columns, and takes well under half of L2. A task that has to
  // pack B repays that with more rows.
  int64_t piece_width() const { return b_is_packed ? 512 : 256; }
  int64_t most_rows() const { return b_is_packed ? 96 : 192; }
};

/// In a narrower product, the whole rows of a block fit L2, and plain tile fusion takes those.
inline constexpr int64_t narrowest_streamed_product = 4096;

std::optional<WideProduct> as_wide_product(const Group& group);

/// The axes that give the row, if `offset` is the start of each row of the product once.
std::optional<std::vector<Dim>> rows_at(const Dim& offset, const WideProduct& product);

/// The matmul for one block, which it writes to new buffers whose rows are a piece wide.
Group block_of(const WideProduct& product, const Run& rows, const Run& columns);

/// A load of the product's, and what stands for it once that is no longer stored.
struct Pick {
  Expr load;
  Expr value;
};

/// Groups that run in place of the product's and of some of its readers.
struct Streamed {
  std::vector<size_t> replaced;  // In order.
  std::vector<Group> groups;
  std::vector<Pick> picks;
};

}  // namespace opsmith::detail
