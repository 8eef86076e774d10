#include "opsmith/schedules/tiles/streamed_sums.h"

#include <algorithm>

#include "opsmith/schedules/analysis/axes.h"
#include "opsmith/schedules/analysis/estimates.h"
#include "opsmith/schedules/ir/machine.h"

namespace opsmith::detail {
namespace {

bool is_gather(const Expr& load) { return load->operands.size() > 1; }

/// The group with one parallel axis, if it reduces the rows of the product.
std::optional<Group> as_reader_of_rows(const Group& group, const WideProduct& product) {
  if (group.reductions.empty() || group.is_sequential() || !group.loaded_indices.empty()) return std::nullopt;
  const std::vector<Expr> loads = loads_in(group.values());
  const auto along = std::ranges::find_if(
      loads, [&](const Expr& load) { return tensor_of(load).is(product.matrix()) && !is_gather(load); });
  if (along == loads.end() || extents_of(group.reduction_axes) != std::vector{product.width()}) {
    return std::nullopt;
  }
  const Dim& column = group.reduction_axes[0];
  if (stride_of((*along)->operands[0]->size, column) == Dim(-1) && !group.has_combiner()) {
    Group forwards = group;
    forwards.reduction_axes = {new_index("k", product.width())};
    return as_reader_of_rows(
        substituted(forwards, {{column}, {product.width() - 1 - forwards.reduction_axes[0]}}), product);
  }
  const std::optional<std::vector<Dim>> rows = rows_at((*along)->operands[0]->size - column, product);
  if (!rows || !std::ranges::is_permutation(*rows, group.parallel_axes)) return std::nullopt;
  const Dim row = new_index("i", product.height());
  Group reader = substituted(group, {*rows, unflatten(row, extents_of(*rows))});
  reader.parallel_axes = {row};
  reader.tile_fusion = nullptr;
  return reader;
}

class StreamedRows {
 public:
  StreamedRows(const WideProduct& product, Group reader, RowPieces pieces)
      : product_(product),
        reader_(std::move(reader)),
        pieces_(std::move(pieces)),
        each_(pieces_.each()),
        all_(pieces_.all()),
        row_(reader_.parallel_axes[0]),
        column_(reader_.reduction_axes[0]),
        piece_(all_.reduction_axes[0]),
        columns_(run_at(piece_, product.piece_width(), product.width())) {
    Rewriter pick({}, [&](const Expr& node) {
      const bool is_pick = node->op == Op::read && tensor_of(node).is(product_.matrix()) && is_gather(node) &&
                           node->operands[0]->size == row_ * product_.width() && !has_totals(node);
      return is_pick ? picked(node->operands[1]) : node;
    });
    all_.outer_writes = rewritten(reader_.outer_writes, pick);
  }

  /// For another group's gather of one element from each row of the product, or of a map of it.
  std::optional<Pick> pick_for(const Expr& load) {
    const auto write = std::ranges::find(reader_.inner_writes, stage_of(tensor_of(load)),
                                         [](const Write& each) { return stage_of(each.buffer); });
    const bool is_of_map = write != reader_.inner_writes.end() && write->offset == own_offset();
    const std::optional<std::vector<Dim>> rows =
        is_gather(load) && (is_of_map || tensor_of(load).is(product_.matrix()))
            ? rows_at(load->operands[0]->size, product_)
            : std::nullopt;
    if (!rows) return std::nullopt;
    const Expr column = Rewriter({*rows, unflatten(row_, extents_of(*rows))})(load->operands[1]);
    if (has_totals(column) || indices_in(column).size() > used_by(column, {row_}).size()) return std::nullopt;
    Expr value = picked(column);
    if (is_of_map) value = with_element(write->value, value);
    const Tensor buffer = new_buffer("picked", value.dtype(), product_.height());
    all_.outer_writes.push_back({buffer, row_, value});
    return Pick{load, detail::load(buffer, flatten(*rows, extents_of(*rows)))};
  }

  /// The product and its pieces, which are tile-fused, and then the group that reduces those.
  std::optional<std::vector<Group>> groups() const {
    const Dim band = new_index("block", ceil_div(product_.height(), product_.most_rows()));
    const Run rows = run_at(band, product_.most_rows(), product_.height());
    const Group product = block_of(product_, rows, columns_);
    const Tensor& block = product.outer_writes[0].buffer;
    const Dim row = new_index("i", rows.count);
    const Dim column = new_index("k", columns_.count);

    Rewriter from_block({}, [&](const Expr& node) {
      if (node->op != Op::read || !tensor_of(node).is(product_.matrix())) return node;
      const Dim start = row * product_.piece_width();
      if (is_gather(node)) return read(block, {start, node->operands[1]});
      return node->operands[0]->size == own_offset() ? load(block, start + column) : node;
    });
    Group part = in_piece(rewritten(each_, from_block), column, rows.first + row);
    part.parallel_axes = {row};
    const auto reads_product = [&](const Group& group) {
      return std::ranges::count(group.inputs(), stage_of(product_.matrix()), stage_of) > 0;
    };
    if (reads_product(part) || reads_product(all_) || uses_any_column(all_)) return std::nullopt;

    std::vector<Group> groups = {product_.group, in_piece(each_, column, row_), all_};
    groups[0].tile_fusion = groups[1].tile_fusion = std::make_shared<const TileFusion>(
        TileFusion{.grid = {piece_, band}, .parts = {product, part}, .scratch = {block}, .group_count = 2});
    return groups;
  }

 private:
  Dim own_offset() const { return (row_ * product_.width()) + column_; }
  bool uses_any_column(const Group& group) const {
    return std::ranges::any_of(group.values(), [&](const Expr& value) { return uses(value, column_); });
  }

  Expr with_element(const Expr& value, const Expr& element) const {
    return Rewriter({}, [&](const Expr& node) {
      const bool is_own = node->op == Op::read && tensor_of(node).is(product_.matrix()) && !is_gather(node) &&
                          node->operands[0]->size == own_offset();
      return is_own ? element : node;
    })(value);
  }

  Group in_piece(Group group, const Dim& column, const Dim& row) const {
    group.reduction_axes = {column};
    return substituted(std::move(group), {{column_, row_}, {columns_.first + column, row}});
  }

  /// Each piece stores its nearest element, and the one that has the column is then read.
  Expr picked(const Expr& column) {
    const Expr nearest = max(min(column - columns_.first, columns_.count - 1), Dim(0));
    const Tensor buffer = tensor_of(pieces_.stored_for_each_piece(
        read(product_.matrix(), {(row_ * product_.width()) + columns_.first, nearest})));
    return read(buffer, {row_, column / product_.piece_width() * product_.height()});
  }

  const WideProduct& product_;
  Group reader_;
  RowPieces pieces_;
  Group& each_;
  Group& all_;
  Dim row_;
  Dim column_;
  Dim piece_;
  Run columns_;
};

}  // namespace

std::optional<Streamed> stream_into_sums(const std::vector<Group>& groups, size_t position,
                                         const WideProduct& product) {
  const Dim bytes = product.height() * product.width() * size_of(product.matrix().dtype());
  if (product.group.outer_writes.size() > 1 || !product.width().is_constant() ||
      estimate(bytes) <= 2 * l2_bytes) {
    return std::nullopt;
  }
  for (size_t i = position + 1; i < groups.size(); ++i) {
    const std::optional<Group> reader = as_reader_of_rows(groups[i], product);
    if (!reader) continue;
    const std::optional<RowPieces> pieces =
        RowPieces::split(*reader, new_index("piece", ceil_div(product.width(), product.piece_width())));
    if (!pieces) break;
    StreamedRows rows(product, *reader, *pieces);
    Streamed streamed{.replaced = {position, i}};
    for (size_t other = position + 1; other < groups.size(); ++other) {
      for (const Expr& load : other != i ? loads_in(groups[other].values()) : std::vector<Expr>()) {
        if (const std::optional<Pick> pick = rows.pick_for(load)) streamed.picks.push_back(*pick);
      }
    }
    streamed.groups = rows.groups().value_or(std::vector<Group>());
    return streamed.groups.empty() ? std::nullopt : std::optional(streamed);
  }
  return std::nullopt;
}

}  // namespace opsmith::detail
