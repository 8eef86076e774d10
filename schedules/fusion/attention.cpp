#include "opsmith/schedules/fusion/attention.h"

#include <algorithm>

#include "opsmith/schedules/analysis/contractions.h"
#include "opsmith/schedules/analysis/panels.h"

namespace opsmith::detail {
namespace {

constexpr int64_t block_lines = 24;  // Whole register tiles of any usual height.
constexpr int64_t widest_head = 256;

/// A group's axes, as those of a row-major [batch..., line, point] that it reads or writes.
struct View {
  std::vector<Dim> batch;
  Dim line;
  Dim point;

  Dim batches() const { return product_of(extents_of(batch)); }
  bool is_like(const View& other) const {
    return batches() == other.batches() && extent_of(line) == extent_of(other.line) &&
           extent_of(point) == extent_of(other.point);
  }
};

/// Nothing, unless the offset is a number whose digits are all of `axes`.
std::optional<View> view_of(const Dim& offset, std::vector<Dim> axes) {
  std::vector<Dim> digits;
  while (!axes.empty()) {
    const Dim stride = product_of(extents_of(digits));
    const auto next =
        std::ranges::find_if(axes, [&](const Dim& axis) { return stride_of(offset, axis) == stride; });
    if (next == axes.end()) return std::nullopt;
    digits.insert(digits.begin(), *next);
    axes.erase(next);
  }
  if (digits.size() < 2 || flatten(digits, extents_of(digits)) != offset) return std::nullopt;
  return View{{digits.begin(), digits.end() - 2}, digits.end()[-2], digits.back()};
}

/// The one offset at which the group reads `buffer`.
std::optional<Dim> offset_into(const Group& group, const Tensor& buffer) {
  std::optional<Dim> offset;
  for (const Expr& node : loads_in(group.values())) {
    if (!tensor_of(node).is(buffer)) continue;
    if (node->operands.size() > 1 || (offset && offset != node->operands[0]->size)) return std::nullopt;
    offset = node->operands[0]->size;
  }
  return offset;
}

std::vector<Dim> with(std::vector<Dim> axes, const Dim& more) {
  axes.push_back(more);
  return axes;
}

class Attention {
 public:
  /// With a line or two, packing would take longer than the products. Then each is a task, and reads in
  /// place.
  Attention(const View& view, bool is_line_by_line)
      : batch_(new_index("batch", view.batches())),
        pitch_(ceil_div(extent_of(view.point), panel_columns) * panel_columns),
        is_line_by_line_(is_line_by_line) {
    const Dim& lines = extent_of(view.line);
    if (is_line_by_line) {
      first_ = new_index("line", lines);
      sequence_ = {.rule = "attention", .grid = {batch_, first_}};
      return;
    }
    // Enough tasks to even the threads out, if each then still has enough blocks to repay its packing.
    const Dim blocks = ceil_div(lines, block_lines);
    const Dim threads = max(Dim(thread_count_symbol), 1);
    const Dim batches = max(view.batches(), 1);
    const Dim shares = max(min(ceil_div(8 * (threads - 1), batches), blocks / 8), ceil_div(threads, batches));
    const Dim each = max(ceil_div(blocks, max(shares, 1)), 1);
    const Dim share = new_index("share", ceil_div(blocks, each));
    const Dim turn = new_index("block", min(each, blocks - (share * each)));
    first_ = ((share * each) + turn) * block_lines;
    count_ = min(block_lines, lines - first_);
    sequence_ = {
        .rule = "attention", .grid = {batch_, share}, .turns = {turn}, .when = lines - 3, .group_count = 3};
  }

  Sequence finish(const Group& scores, const View& written, const Group& weights, const View& swept,
                  const Group& mixture, const View& mixed, const Dim& column) {
    const Tensor& before = scores.row_writes[0].buffer;
    const Tensor& after = weights.point_writes[0].buffer;
    // The weights take the place of the scores, since they are written last, each by the step that reads its
    // score.
    sequence_.scratch = {new_buffer("scores", before.dtype(), (is_line_by_line_ ? 1 : block_lines) * pitch_)};
    sequence_.parts = {packed(on_one_block(scores, written, before, after), written.point),
                       on_one_block(weights, swept, before, after),
                       packed(on_one_block(mixture, mixed, before, after), column)};
    return sequence_;
  }

 private:
  Group on_one_block(Group group, const View& view, const Tensor& before, const Tensor& after) const {
    const Dim line = is_line_by_line_ ? 0 : new_index("i", count_);
    Substitution to_block(view.batch, unflatten(batch_, extents_of(view.batch)));
    to_block.set(view.line, first_ + line);
    for (const Dim& axis : with(view.batch, view.line)) std::erase(group.rows, axis);
    if (!is_line_by_line_) group.rows.insert(group.rows.begin(), line);

    const Tensor& local = sequence_.scratch[0];
    const Dim place = (line * pitch_) + view.point;
    const auto is_passed = [&](const Tensor& buffer) { return buffer.is(before) || buffer.is(after); };
    Rewriter rewrite(to_block, [&](const Expr& node) {
      return node->op == Op::read && is_passed(tensor_of(node)) ? load(local, place) : node;
    });
    group = rewritten(std::move(group), rewrite);
    for (std::vector<Write>* writes : {&group.row_writes, &group.point_writes}) {
      for (Write& write : *writes) write = is_passed(write.buffer) ? Write{local, place, write.value} : write;
    }
    return group;
  }

  /// Moves the packing of the factor that has `column` to the sequence's setup.
  Group packed(Group group, const Dim& column) {
    if (is_line_by_line_) return group;
    const std::vector<Expr> factors = group.folds[0].value->operands;
    const int side = uses(factors[1], column) ? 1 : 0;
    const Panels panels = panels_of(factors[side], {}, column, group.sweep);
    const std::vector<Dim> extents = extents_of(panels.indices);
    const Tensor buffer =
        sequence_.scratch.emplace_back(new_buffer("panels", panels.value.dtype(), product_of(extents)));
    sequence_.setup.push_back(
        {.rows = panels.indices, .row_writes = {{buffer, flatten(panels.indices, extents), panels.value}}});
    group.folds[0].value =
        make(group.folds[0].value->op, {factors[1 - side], load(buffer, flatten(panels.places, extents))});
    return group;
  }

  Dim batch_;
  Dim pitch_;
  bool is_line_by_line_;
  Dim first_;
  Dim count_;
  Sequence sequence_;
};

/// Whether the group is a product of one factor that has `line` with another that has `column`.
bool is_product(const Group& group, const Dim& line, const Dim& column) {
  if (!contraction_roles(group) || group.sweep.size() != 1 || group.folds[0].value->op == Op::dot_bytes) {
    return false;
  }
  const std::vector<Expr>& factors = group.folds[0].value->operands;
  const int side = uses(factors[1], column) ? 1 : 0;
  return !uses(factors[side], line) && !uses(factors[1 - side], column);
}

}  // namespace

std::optional<Sequence> attention_sequence(const Group& scores, const Group& weights, const Group& mixture) {
  if (scores.row_writes.size() != 1 || scores.sweep.size() != 1 || weights.point_writes.size() != 1 ||
      !weights.row_writes.empty() || weights.sweep.size() != 1 || weights.choices ||
      mixture.sweep.size() != 1) {
    return std::nullopt;
  }
  const Write& score = scores.row_writes[0];
  const Write& weight = weights.point_writes[0];
  const std::optional<Dim> mixed_at = offset_into(mixture, weight.buffer);
  if (!mixed_at || offset_into(weights, score.buffer) != weight.offset ||
      score.buffer.dtype() != weight.buffer.dtype()) {
    return std::nullopt;
  }
  std::vector<Dim> shared;
  std::vector<Dim> columns;
  for (const Dim& row : mixture.rows) (depends_on(*mixed_at, row) ? shared : columns).push_back(row);

  const std::optional<View> written = view_of(score.offset, scores.rows);
  const std::optional<View> swept = view_of(weight.offset, with(weights.rows, weights.sweep[0]));
  const std::optional<View> mixed = view_of(*mixed_at, with(shared, mixture.sweep[0]));
  if (!written || !swept || !mixed || columns.size() != 1 || !written->is_like(*swept) ||
      !swept->is_like(*mixed) || swept->point != weights.sweep[0] || mixed->point != mixture.sweep[0] ||
      !is_product(scores, written->line, written->point) || !is_product(mixture, mixed->line, columns[0])) {
    return std::nullopt;
  }
  // Both packed factors are read again for each block, so they should fit the cache.
  if (!proves_at_most(extent_of(scores.sweep[0]), widest_head) ||
      !proves_at_most(extent_of(columns[0]), widest_head) || proves_at_most(extent_of(written->line), 2)) {
    return std::nullopt;
  }
  const auto sequence = [&](bool is_line_by_line) {
    return Attention(*written, is_line_by_line)
        .finish(scores, *written, weights, *swept, mixture, *mixed, columns[0]);
  };
  Sequence in_blocks = sequence(/*is_line_by_line=*/false);
  in_blocks.otherwise = std::make_shared<const Sequence>(sequence(/*is_line_by_line=*/true));
  return in_blocks;
}

}  // namespace opsmith::detail
