// One factor supplies vectors. A task packs it into *panels*, each a few vectors wide, a block of the sweep
// at a time. The other factor supplies scalars, straight from memory, for a few *lines* at a time. Each step
// multiplies every vector by every scalar, so a handful of loads feeds a register file of multiply-adds.

#include "opsmith/schedules/contraction.h"

#include <algorithm>

#include "opsmith/schedules/vectorise.h"

namespace opsmith::detail {
namespace {

bool uses(const Expr& value, const Dim& axis) { return std::ranges::count(indices_in(value), axis) > 0; }

bool is_contiguous(const Expr& value, const Dim& axis) {
  return std::ranges::any_of(post_order({value}),
                             [&](const Expr& node) { return stride_of(node->size, axis) == Dim(1); });
}

/// The rows that `own` uses and `other` does not.
std::vector<Dim> own_rows(const Expr& own, const Expr& other, std::vector<Dim> rows) {
  std::erase_if(rows, [&](const Dim& row) { return !uses(own, row) || uses(other, row); });
  return rows;
}

struct Roles {
  Expr packed;
  Expr direct;
  Dim column;              // Across the panel.
  std::vector<Dim> lines;  // Taken together as one axis.
  std::vector<Dim> batch;  // The other rows.
};

/// Packing costs a pass over the factor for each of its other axes, and a window repeats its elements too.
/// So the factor with fewer rows of its own is packed; or else the one that has the output's last axis.
Roles assign_roles(Expr first, Expr second, const std::vector<Dim>& rows) {
  const auto burden = [&](const Expr& own, const Expr& other) {
    const std::vector<Dim> axes = own_rows(own, other, rows);
    return std::tuple(proves_at_most(extent_of(axes.back()), 3), axes.size(), axes.back() != rows.back());
  };
  if (burden(first, second) < burden(second, first)) std::swap(first, second);
  Roles roles{.packed = second,
              .direct = first,
              .column = own_rows(second, first, rows).back(),
              .lines = own_rows(first, second, rows),
              .batch = rows};
  if (roles.lines.size() > 2) roles.lines.erase(roles.lines.begin(), roles.lines.end() - 2);
  std::erase_if(roles.batch, [&](const Dim& row) {
    return row == roles.column || std::ranges::count(roles.lines, row) > 0;
  });
  return roles;
}

class ContractionWriter {
 public:
  ContractionWriter(const Group& group, Roles roles, const Machine& machine)
      : group_(group), roles_(std::move(roles)), machine_(machine), dtype_(roles_.packed.dtype()) {
    // Two FMA units with a latency of four need eight sums in flight. These tiles have 12 and 24, and leave
    // registers for the vectors and a scalar. Six lines is also as many addresses as x86 has registers for.
    const int64_t lanes = machine.vector_bytes / size_of(dtype_);
    width_ = lanes * (machine.vector_registers / 8);
    while (width_ > lanes && proves_at_most(2 * extent_of(roles_.column), width_)) width_ /= 2;
    const Dim line_count = product_of(extents_of(roles_.lines));
    const int64_t known = std::max<int64_t>(line_count.constant().value_or(6), 1);
    const int64_t tiles = (known + 5) / 6;
    height_ = (known + tiles - 1) / tiles;

    // A window's few taps are written out, since a loop of three turns is mostly overhead.
    sweep_ = group.sweep;
    while (sweep_.size() > 1 && extent_of(sweep_.back()).is_constant() &&
           proves_at_most(tap_count() * extent_of(sweep_.back()), 9)) {
      taps_.insert(taps_.begin(), sweep_.back());
      sweep_.pop_back();
    }
    block_size_ = 512 / tap_count();
    share_out(line_count);
    nest_.scratch = {new_buffer("panels", dtype_, span_ * block_size_ * tap_count()),
                     new_buffer("total", dtype_, most_lines_ * span_)};
    nest_.registers = {new_buffer("sum", dtype_, height_ * width_)};
  }

  /// Registers add up one block, and the totals add up the blocks, so that a long sum keeps growing.
  LoopNest write() {
    const Dim slot = new_index("i", ceil_div(lines_, height_) * height_ * span_);
    const Dim& depth = extent_of(sweep_.back());
    const Body blocks = loop("block", ceil_div(depth, block_size_), [&](const Dim& index) {
      const Block block{index * block_size_, min(block_size_, depth - (index * block_size_))};
      return pack(block) + loop("tile", ceil_div(lines_, height_), [&](const Dim& tile) {
               return loop("panel", ceil_div(columns_, width_),
                           [&](const Dim& panel) { return multiply(block, tile * height_, panel); });
             });
    });
    nest_.body = map_loops({slot}, {{totals(), slot, constant(0, dtype_)}}, machine_) +
                 nest({sweep_.data(), sweep_.size() - 1}, blocks) + finish();
    return nest_;
  }

 private:
  /// A run along the last axis of the sweep.
  struct Block {
    Dim first;
    Dim count;
  };

  /// Each share of the lines packs the panels again, so there are only enough to occupy the threads, and to
  /// keep a task's totals in cache.
  void share_out(const Dim& line_count) {
    const Dim& column_count = extent_of(roles_.column);
    span_ =
        std::max(width_, int64_t{256} / size_of(dtype_));  // Packing then reads a few cache lines in a row.
    while (span_ > width_ && proves_at_most(2 * column_count, span_)) span_ /= 2;
    const Dim span = new_index("span", ceil_div(column_count, span_));
    const Dim others = max(extent_of(span) * product_of(extents_of(roles_.batch)), 1);
    const Dim tiles = ceil_div(line_count, height_);
    const int64_t tiles_in_cache = machine_.l2_bytes / 3 / (height_ * span_ * size_of(dtype_));
    const Dim shares = max(ceil_div(2 * Dim(thread_count_symbol), others), ceil_div(tiles, tiles_in_cache));
    most_lines_ = height_ * max(ceil_div(tiles, max(shares, 1)), 4);
    const Dim share = new_index("share", ceil_div(line_count, most_lines_));
    first_column_ = span * span_;
    columns_ = min(span_, column_count - first_column_);
    first_line_ = share * most_lines_;
    lines_ = min(most_lines_, line_count - first_line_);
    nest_.grid = roles_.batch;
    nest_.grid.insert(nest_.grid.end(), {share, span});
  }

  const Tensor& panels() const { return nest_.scratch[0]; }
  const Tensor& totals() const { return nest_.scratch[1]; }
  const Tensor& sums() const { return nest_.registers[0]; }
  int64_t tap_count() const { return product_of(extents_of(taps_)).evaluate(); }
  Substitution at_line(const Dim& line) const {
    return {roles_.lines, unflatten(line, extents_of(roles_.lines))};
  }

  Dim panel_offset(const Dim& panel, const Dim& k, const Dim& tap, const Dim& lane) const {
    return flatten({panel, k, tap, lane}, {span_ / width_, block_size_, tap_count(), width_});
  }

  /// Lanes past the last column repeat it, and what they add up to is never read.
  Body pack(const Block& block) const {
    const Dim k = new_index("k", block.count);
    const Dim panel = new_index("panel", ceil_div(columns_, width_));
    std::vector<Dim> axes = taps_;
    axes.insert(axes.begin(), k);
    // The inner loop is the one that moves along the factor's memory.
    axes.insert(is_contiguous(roles_.packed, roles_.column) ? axes.end() : axes.begin(), panel);
    return nest(axes, step(width_, [&](const Dim& lane) -> std::vector<Write> {
                  const Dim column =
                      min(first_column_ + (panel * width_) + lane, extent_of(roles_.column) - 1);
                  Rewriter rewrite({{roles_.column, sweep_.back()}, {column, block.first + k}});
                  return {{panels(), panel_offset(panel, k, flatten(taps_, extents_of(taps_)), lane),
                           rewrite(roles_.packed)}};
                }));
  }

  /// A step over the register tile. `write` gets a line, a lane, and their place in the tile.
  Body for_each_line(
      const std::function<Write(int64_t line, const Dim& lane, const Dim& slot)>& write) const {
    return step(width_, [&](const Dim& lane) {
      std::vector<Write> writes;
      writes.reserve(height_);
      for (int64_t line = 0; line < height_; ++line) {
        writes.push_back(write(line, lane, (line * width_) + lane));
      }
      return writes;
    });
  }

  /// One register tile, over one block. Lines past the last repeat it too.
  Body multiply(const Block& block, const Dim& first, const Dim& panel) const {
    const Dim last_line = product_of(extents_of(roles_.lines)) - 1;
    const auto add_products = [&](const Dim& k) {
      Body steps;
      for (int64_t tap = 0; tap < tap_count(); ++tap) {
        Substitution at_point(taps_, unflatten(tap, extents_of(taps_)));
        at_point.set(sweep_.back(), block.first + k);
        const Expr direct = Rewriter(at_point)(roles_.direct);
        steps = steps + for_each_line([&](int64_t line, const Dim& lane, const Dim& slot) -> Write {
                  const Expr scalar = Rewriter(at_line(min(first_line_ + first + line, last_line)))(direct);
                  return {sums(), slot,
                          make(Op::multiply_add, {load(panels(), panel_offset(panel, k, tap, lane)), scalar,
                                                  load(sums(), slot)})};
                });
      }
      return steps;
    };
    return for_each_line([&](int64_t, const Dim&, const Dim& slot) -> Write {
             return {sums(), slot, constant(0, dtype_)};
           }) +
           loop("k", block.count, add_products) +
           for_each_line([&](int64_t line, const Dim& lane, const Dim& slot) -> Write {
             const Dim place = ((first + line) * span_) + (panel * width_) + lane;
             return {totals(), place, load(totals(), place) + load(sums(), slot)};
           });
  }

  /// The maps after the contraction, and the stores, with lanes along whichever way the output is contiguous.
  Body finish() const {
    const Dim line = new_index("i", lines_);
    const Dim column = new_index("j", columns_);
    Substitution in_task = at_line(first_line_ + line);
    in_task.set(roles_.column, first_column_ + column);
    Rewriter rewrite(in_task);
    rewrite.replace(group_.folds[0].total, load(totals(), (line * span_) + column));
    const std::vector<Write> writes = rewritten(group_.row_writes, rewrite);
    const bool lines_are_inner = stride_of(writes[0].offset, line) == Dim(1);
    return map_loops(lines_are_inner ? std::vector{column, line} : std::vector{line, column}, writes,
                     machine_);
  }

  const Group& group_;
  Roles roles_;
  Machine machine_;
  DType dtype_;
  std::vector<Dim> sweep_;  // Without the taps.
  std::vector<Dim> taps_;
  int64_t block_size_ = 0;
  int64_t width_ = 0;   // Of a panel, and of the register tile.
  int64_t height_ = 0;  // The lines in the register tile.
  int64_t span_ = 0;    // The columns that a task has room for.
  Dim most_lines_;
  Dim first_column_;
  Dim columns_;
  Dim first_line_;
  Dim lines_;
  LoopNest nest_ = {.rule = "contraction"};
};

}  // namespace

std::optional<std::pair<Expr, Expr>> contraction_factors(Op combine, const Expr& value,
                                                         const std::vector<Dim>& rows) {
  if (combine != Op::add || value->op != Op::multiply || (value.dtype() != f32 && value.dtype() != f64)) {
    return std::nullopt;
  }
  const Expr& a = value->operands[0];
  const Expr& b = value->operands[1];
  if (own_rows(a, b, rows).empty() || own_rows(b, a, rows).empty()) return std::nullopt;
  return std::pair(a, b);
}

std::optional<Roles> roles_in(const Group& group) {
  if (group.folds.size() != 1 || !group.point_writes.empty() || group.row_writes.empty()) return std::nullopt;
  const Dim points = product_of(extents_of(group.sweep));
  const auto factors = contraction_factors(group.folds[0].combine, group.folds[0].value, group.rows);
  if (!factors || points == 0 || has_index(points)) return std::nullopt;
  return assign_roles(factors->first, factors->second, group.rows);
}
std::optional<LoopNest> contraction_rule(const Group& group, const Machine& machine, Knobs&) {
  const auto roles = roles_in(group);
  if (!roles) return std::nullopt;
  return ContractionWriter(group, *roles, machine).write();
}
std::vector<Dim> contraction_lines(const Group& group) {
  const auto roles = roles_in(group);
  return roles ? roles->lines : std::vector<Dim>();
}
}  // namespace opsmith::detail
