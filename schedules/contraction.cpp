// One factor supplies vectors, from *panels* of a few columns. Weights lie in those already; anything else a
// task packs itself, a block of the sweep at a time. The other factor supplies scalars, straight from memory,
// for a few *lines* at a time. Each step multiplies every vector by every scalar, so a handful of loads feeds
// a register file of multiply-adds.

#include "opsmith/schedules/contraction.h"

#include <algorithm>

#include "opsmith/base/memory.h"
#include "opsmith/schedules/contraction_tasks.h"
#include "opsmith/schedules/panels.h"
#include "opsmith/schedules/register_tile.h"
#include "opsmith/schedules/tiling.h"
#include "opsmith/schedules/vectorise.h"

namespace opsmith::detail {
namespace {

bool is_contiguous(const Expr& value, const Dim& axis) {
  return std::ranges::any_of(loads_in({value}), [&](const Expr& node) {
    const Dim& offset = node->operands[0]->size;
    return Substitution({axis}, {1})(offset) - Substitution({axis}, {0})(offset) == 1;
  });
}

int64_t rounded_up(int64_t count, int64_t unit) { return (count + unit - 1) / unit * unit; }
int64_t points_of(const std::vector<Dim>& axes) { return product_of(extents_of(axes)).evaluate(); }

/// Moves the last of `from` to the front of `to`, while those stay within `limit` points.
void take_last_axes(std::vector<Dim>& from, std::vector<Dim>& to, int64_t limit) {
  while (from.size() > 1 && extent_of(from.back()).is_constant() &&
         proves_at_most(points_of(to) * extent_of(from.back()), limit)) {
    to.insert(to.begin(), from.back());
    from.pop_back();
  }
}

class ContractionWriter {
 public:
  ContractionWriter(const Group& group, Roles roles, const Machine& machine, Knobs& knobs)
      : group_(group),
        roles_(std::move(roles)),
        machine_(machine),
        dtype_(roles_.packed.dtype()),
        lanes_(machine.vector_bytes / size_of(dtype_)) {
    const std::optional<int64_t> columns = constant_bound(extent_of(roles_.column));
    const RegisterTile tile =
        best_tile(roles_.line_count(), ceil_div(columns ? *columns : extent_of(roles_.column), lanes_),
                  has_edge_tiles(), machine);
    height_ = knobs.choose({"tile_lines", 1, 16, "the rows of the register tile"}, tile.lines).evaluate();
    width_ = lanes_ * knobs.choose({"tile_vectors", 1, 8, "its width in vectors"}, tile.vectors).evaluate();
    cut_sweep(knobs);

    // Rows of a matrix are taken a few cache lines wide. Filters lie along the sweep, and are packed deep.
    const int64_t usual = !roles_.is_in_panels && tap_count() > 1 ? width_ : 256 / size_of(dtype_);
    const int64_t most = std::max<int64_t>(
        knobs.choose({"tile", 1, 4096, "the most columns in a task"}, usual).evaluate() / width_, 1);
    const Dim panels = columns ? ceil_div(*columns, width_) : most;
    span_ = width_ * max(ceil_div(panels, ceil_div(panels, most)), 1).evaluate();
    patch_ = share_out(group, roles_, height_, span_, machine, nest_);
  }

  /// Registers add up one block, and the totals add up the blocks, so that a long sum keeps growing.
  LoopNest write() {
    const Dim blocks = ceil_div(depth(), block_size_);
    const Dim all_blocks = blocks * product_of(extents_of(outer_));
    const bool lines_are_inner = stride_of(at_line(probe_)(group_.row_writes[0].offset), probe_) == Dim(1);
    // Stores that take turns with the multiplies have time to reach memory.
    const bool finishes_each_tile = proves_at_most(1, all_blocks) && !lines_are_inner;
    has_one_block_ = all_blocks == 1;
    keeps_one_tile_ = has_one_block_ && finishes_each_tile;
    nest_.scratch = {new_buffer("total", dtype_, (keeps_one_tile_ ? height_ : patch_.most_lines) * span_)};
    if (!roles_.is_in_panels) nest_.scratch.push_back(new_buffer("panels", dtype_, span_ * block_terms()));
    nest_.registers = {new_buffer("sum", dtype_, height_ * width_)};
    hidden_zero_ = hidden_zero(nest_);

    const Body sweep = loop("block", blocks, [&](const Dim& index) {
      const Dim number = (flatten(outer_, extents_of(outer_)) * blocks) + index;
      const Block block{index * block_size_, min(block_size_, depth() - (index * block_size_)), number + 1};
      return pack(block) + loop("tile", ceil_div(patch_.lines, height_), [&](const Dim& tile) {
               const Dim first = tile * height_;
               return loop("panel", ceil_div(patch_.columns, width_),
                           [&](const Dim& panel) { return multiply_lines(block, tile, panel); }) +
                      loop("last", finishes_each_tile ? block.next / all_blocks : 0, [&](const Dim&) {
                        return finish(first, min(height_, patch_.lines - first), /*lines_are_inner=*/false);
                      });
             });
    });
    const Dim slot = new_index("i", ceil_div(patch_.lines, height_) * height_ * span_);
    if (!has_one_block_) nest_.body = map_loops({slot}, {{totals(), slot, constant(0, dtype_)}}, machine_);
    nest_.body = nest_.body + nest(outer_, sweep);
    if (!finishes_each_tile) nest_.body = nest_.body + finish(0, patch_.lines, lines_are_inner);
    return nest_;
  }

 private:
  /// A run along the axis that is cut.
  struct Block {
    Dim first;
    Dim count;
    Dim next;  // The number of the one after it, among all of the sweep's.
  };

  /// Some lines of a tile.
  struct Lines {
    Dim tile;
    Dim first;  // Within the tile.
    int64_t count;
    bool may_overhang;  // Then those past the last line repeat it.
  };

  /// Whole tiles then reach all of their lines from one address. It costs a second copy of the loop, which
  /// only a long product of unknown height repays.
  bool has_edge_tiles() const {
    const Dim& count = extent_of(probe_);
    if (!roles_.is_in_panels || count.is_constant() || has_index(count) || roles_.direct->op != Op::read) {
      return false;
    }
    return stride_of(at_line(probe_)(roles_.direct->operands[0]->size), probe_).has_value();
  }

  void cut_sweep(Knobs& knobs) {
    outer_ = group_.sweep;
    take_last_axes(outer_, written_taps_, 9);  // A loop of three turns is mostly overhead.
    const int64_t usual = roles_.is_in_panels ? 256 : written_taps_.empty() ? 128 : 512;
    const int64_t terms =
        knobs.choose({"tile_depth", 1, 4096, "the terms of each sum that are taken at a time"}, usual)
            .evaluate();
    taps_ = written_taps_;
    if (roles_.is_in_panels) take_last_axes(outer_, taps_, terms + (terms / 2));
    cut_ = outer_.back();
    outer_.pop_back();

    block_size_ = (terms + tap_count() - 1) / tap_count();
    if (const std::optional<int64_t> length = depth().constant(); length && roles_.is_in_panels) {
      const int64_t blocks = std::max<int64_t>((*length + (block_size_ / 2)) / block_size_, 1);
      block_size_ = std::min(rounded_up((*length + blocks - 1) / blocks, taps_.empty() ? 4 : 1), *length);
    }
    if (!roles_.is_in_panels && !taps_.empty()) block_size_ = rounded_up(block_size_, 16);  // Cache lines.
  }

  const Tensor& totals() const { return nest_.scratch[0]; }
  const Tensor& own_panels() const { return nest_.scratch[1]; }
  const Tensor& sums() const { return nest_.registers[0]; }
  const Dim& depth() const { return extent_of(cut_); }
  int64_t tap_count() const { return points_of(taps_); }
  int64_t block_terms() const { return block_size_ * tap_count(); }
  int64_t unrolling() const { return std::max<int64_t>(4 / points_of(written_taps_), 1); }

  Substitution at_line(const Dim& line) const {
    return {roles_.lines, unflatten(line, extents_of(roles_.lines))};
  }

  /// A *term* counts through the cut axis and the taps together, from `first`.
  Substitution at_term(const Dim& first, const Dim& term) const {
    Substitution point(taps_, unflatten(term % tap_count(), extents_of(taps_)));
    point.set(cut_, first + (term / tap_count()));
    return point;
  }

  Dim own_offset(const Dim& panel, const Dim& term, const Dim& lane) const {
    return flatten({panel, term, lane}, {span_ / width_, block_terms(), width_});
  }

  /// Lanes past the last column repeat it, and what they add up to is never read.
  Body pack(const Block& block) const {
    if (roles_.is_in_panels) return {};
    const Dim panel = new_index("panel", ceil_div(patch_.columns, width_));
    const auto pack_terms = [&](const Dim& first, int64_t count) {
      return step(width_, [&](const Dim& lane) {
        const Dim column = patch_.first_column + (panel * width_) + lane;
        const bool is_whole = proves_multiple(extent_of(roles_.column), width_);
        std::vector<Write> writes;
        for (int64_t i = 0; i < count; ++i) {
          Substitution point = at_term(block.first, first + i);
          point.set(roles_.column, is_whole ? column : min(column, extent_of(roles_.column) - 1));
          writes.push_back(
              {own_panels(), own_offset(panel, first + i, lane), Rewriter(point)(roles_.packed)});
        }
        return writes;
      });
    };
    // The inner loop is the one that moves along the factor's memory.
    const Dim terms = block.count * tap_count();
    if (is_contiguous(roles_.packed, roles_.column)) {
      return loop("k", terms, [&](const Dim& term) { return nest({&panel, 1}, pack_terms(term, 1)); });
    }
    const int64_t run = transposed_run(dtype_);
    const Dim rest = proves_multiple(terms, run) ? 0 : terms % run;
    return nest({&panel, 1},
                loop("k", terms / run, [&](const Dim& i) { return pack_terms(i * run, run); }) +
                    loop("k", rest, [&](const Dim& i) { return pack_terms(terms - rest + i, 1); }));
  }

  /// Asks for the packed factor at a term of the next block, and then `further` elements on. After the last
  /// block, the next is the first of the next task.
  Write prefetch(const Block& block, const Dim& term, const Dim& column, const Dim& further = 0) const {
    std::vector<Dim> counts = extents_of(outer_);
    counts.push_back(ceil_div(depth(), block_size_));
    const Dim all = max(product_of(counts), 1);
    const std::vector<Dim> next = unflatten(block.next % all, counts);
    Substitution point = at_term(next.back() * block_size_, term);
    for (size_t i = 0; i < outer_.size(); ++i) point.set(outer_[i], next[i]);
    point.set(roles_.column, patch_.first_column + column);
    Dim offset = point(roles_.packed->operands[0]->size);
    if (!nest_.grid.empty()) {
      offset = Substitution({nest_.grid.back()}, {nest_.grid.back() + (block.next / all)})(offset);
    }
    return {tensor_of(roles_.packed), offset + further, Dim(0), /*is_prefetch=*/true};
  }

  /// Memory is idle during the multiplies, so each tile asks for its part of the next block of weights: a
  /// cache line or two in each turn of its loop, since a burst would stall.
  Body prefetch_panels(const Block& block, const Dim& tile, const Dim& panel, const Dim& turn) const {
    const Dim bytes = tensor_of(roles_.packed).shape().element_count() * size_of(dtype_);
    if (!proves_at_most(machine_.l2_bytes / 4, bytes) || machine_.has_panels_in_cache) return {};
    const int64_t terms_per_turn = unrolling() * points_of(written_taps_);
    const int64_t parts = rounded_up(width_, panel_columns) / panel_columns * terms_per_turn;
    const int64_t tiles = ceil_div(constant_bound(roles_.line_count()).value_or(48), height_).evaluate();
    return step(1, [&](const Dim&) {
      std::vector<Write> writes;
      const int64_t each = std::min((parts + tiles - 1) / tiles, terms_per_turn);
      for (int64_t i = 0; i < each; ++i) {
        const Dim part = min((tile * each) + i, parts - 1);
        const Dim term = ((part % terms_per_turn) * (block_terms() / terms_per_turn)) + turn;
        writes.push_back(prefetch(block, 0, (panel * width_) + (part / terms_per_turn * panel_columns),
                                  term * panel_columns));
      }
      return writes;
    });
  }

  /// The cache lines that packing one panel of a block reads.
  int64_t lines_to_pack() const {
    if (roles_.is_in_panels || roles_.packed->op != Op::read || roles_.packed->operands.size() != 1) return 0;
    return is_contiguous(roles_.packed, roles_.column)
               ? block_terms()
               : width_ * ceil_div(block_terms() * size_of(dtype_), cache_line_bytes).evaluate();
  }

  /// One of those, for the next block.
  Body prefetch_unpacked(const Block& block, const Dim& panel, const Dim& line) const {
    const bool along_columns = is_contiguous(roles_.packed, roles_.column);
    return step(along_columns ? width_ : 1, [&](const Dim& lane) -> std::vector<Write> {
      const Dim term = along_columns ? line : line / width_ * (cache_line_bytes / size_of(dtype_));
      return {prefetch(block, term, (panel * width_) + (along_columns ? lane : line % width_))};
    });
  }

  /// A step over the register tile. `write` gets a line, a column, and their place in the tile.
  Body for_each_sum(
      const Lines& lines,
      const std::function<Write(int64_t line, const Dim& column, const Dim& slot)>& write) const {
    return step(lanes_, [&](const Dim& lane) {
      std::vector<Write> writes;
      for (int64_t first = 0; first < lines.count * width_; first += lanes_) {
        writes.push_back(write(first / width_, (first % width_) + lane, first + lane));
      }
      return writes;
    });
  }

  /// Adds one term to each sum. Vectors past the last repeat it.
  Body add_products(const Substitution& point, const Dim& term, const Lines& lines, const Dim& panel) const {
    const Dim vector_count = ceil_div(extent_of(roles_.column), lanes_);
    return step(lanes_, [&](const Dim& lane) {
      std::vector<Expr> vectors;
      const Expr packed = Rewriter(point)(roles_.packed);
      for (int64_t v = 0; v < width_ / lanes_; ++v) {
        Dim number = ((patch_.first_column + (panel * width_)) / lanes_) + v;
        if (!proves_multiple(vector_count, width_ / lanes_)) number = min(number, vector_count - 1);
        vectors.push_back(roles_.is_in_panels
                              ? Rewriter({{roles_.column}, {(number * lanes_) + lane}})(packed)
                              : load(own_panels(), own_offset(panel, term, (v * lanes_) + lane)));
      }
      std::vector<Write> writes;
      const Expr direct = Rewriter(point)(roles_.direct);
      for (int64_t line = 0; line < lines.count; ++line) {
        Dim position = patch_.first_line + (lines.tile * height_) + lines.first + line;
        if (lines.may_overhang) position = min(position, roles_.line_count() - 1);
        const Expr scalar = Rewriter(at_line(position))(direct);
        for (const Expr& vector : vectors) {
          const Dim slot = (std::ssize(writes) * lanes_) + lane;
          writes.push_back({sums(), slot, product_added(vector, scalar, load(sums(), slot))});
        }
      }
      return writes;
    });
  }

  Body multiply_lines(const Block& block, const Dim& tile, const Dim& panel) const {
    const auto apart = [&](const Lines& lines) { return Body{Apart{multiply(block, lines, panel)}}; };
    const bool may_overhang = !proves_multiple(roles_.line_count(), height_);
    if (!may_overhang || !has_edge_tiles()) return apart({tile, 0, height_, may_overhang});
    const Dim left = patch_.lines - (tile * height_);
    const Dim is_whole = min(left / height_, 1);
    const int64_t half = height_ / 2;
    return loop("whole", is_whole,
                [&](const Dim&) { return apart({tile, 0, height_, /*may_overhang=*/false}); }) +
           loop("edge", (1 - is_whole) * ceil_div(left, half),
                [&](const Dim& i) { return apart({tile, i * half, half, /*may_overhang=*/true}); });
  }

  /// One register tile, over one block.
  Body multiply(const Block& block, const Lines& lines, const Dim& panel) const {
    const Dim& tile = lines.tile;
    // Where the turns of the loop are long enough to hide a prefetch, each has one.
    const bool prefetches_as_it_goes = lines_to_pack() > 0 && tap_count() >= 4;
    const Dim burst = prefetches_as_it_goes ? 0 : ceil_div(lines_to_pack(), patch_.most_lines / height_);

    std::vector<Dim> looped(taps_.begin(), taps_.end() - std::ssize(written_taps_));
    looped.insert(looped.begin(), new_index("k", block.count));
    const Dim length = extent_of(looped.back());
    looped.pop_back();
    const Dim earlier = flatten(looped, extents_of(looped));
    const auto one_turn = [&](const Dim& k) {
      Body steps;
      for (int64_t tap = 0; tap < points_of(written_taps_); ++tap) {
        std::vector<Dim> values = looped;
        values.push_back(k);
        std::ranges::copy(unflatten(tap, extents_of(written_taps_)), std::back_inserter(values));
        Substitution point(taps_, {values.begin() + 1, values.end()});
        point.set(cut_, block.first + values[0]);
        steps = steps + add_products(point, (k * tap_count()) + tap, lines, panel);
      }
      return steps;
    };
    const auto prefetches = [&](const Dim& turn) -> Body {
      if (roles_.is_in_panels) {
        return prefetch_panels(block, tile, panel, (earlier * (length / unrolling())) + turn);
      }
      if (!prefetches_as_it_goes) return {};
      return prefetch_unpacked(block, panel,
                               (min(tile, (lines_to_pack() - 1) / block_size_) * block_size_) + turn);
    };
    return loop("p", burst,
                [&](const Dim& i) { return prefetch_unpacked(block, panel, (tile * burst) + i); }) +
           for_each_sum(lines,
                        [&](int64_t, const Dim&, const Dim& slot) -> Write {
                          return {sums(), slot, constant(0, dtype_)};
                        }) +
           nest(looped, unrolled_loop("k", length, unrolling(), prefetches, one_turn)) +
           for_each_sum(lines, [&](int64_t line, const Dim& column, const Dim& slot) -> Write {
             const Dim place = (((keeps_one_tile_ ? 0 : tile * height_) + lines.first + line) * span_) +
                               (panel * width_) + column;
             const Expr sum = load(sums(), slot);
             return {totals(), place, has_one_block_ ? sum : load(totals(), place) + sum};
           });
  }

  /// The maps after the contraction, and the stores, for some of the task's lines.
  Body finish(const Dim& first, const Dim& count, bool lines_are_inner) const {
    const Dim line = new_index("i", count);
    // Columns that were joined from several axes are contiguous in the output only a piece at a time.
    const bool is_in_pieces = !stride_of(group_.row_writes[0].offset, roles_.column) &&
                              proves_multiple(extent_of(roles_.column), lanes_);
    std::vector<Dim> axes = new_indices(
        is_in_pieces ? std::vector<Dim>{patch_.columns / lanes_, lanes_} : std::vector{patch_.columns}, "j");
    const Dim column = flatten(axes, extents_of(axes));
    axes.insert(lines_are_inner ? axes.end() : axes.begin(), line);

    Substitution in_task = at_line(patch_.first_line + first + line);
    in_task.set(roles_.column, patch_.first_column + column);
    Rewriter rewrite(in_task);
    rewrite.replace(group_.folds[0].total,
                    load(totals(), (((keeps_one_tile_ ? 0 : first) + line) * span_) + column + hidden_zero_));
    return map_loops(axes, rewritten(group_.row_writes, rewrite), machine_);
  }

  const Group& group_;
  Roles roles_;
  Machine machine_;
  DType dtype_;
  int64_t lanes_;
  Dim probe_ = new_index("i", roles_.line_count());

  // The sweep's axes, outermost first. A block is a run along `cut_`, with all of the taps.
  std::vector<Dim> outer_;
  Dim cut_;
  std::vector<Dim> taps_;
  std::vector<Dim> written_taps_;  // The last of the taps, which get no loop.
  int64_t block_size_ = 0;

  int64_t height_ = 0;  // The lines in the register tile.
  int64_t width_ = 0;   // Its columns.
  int64_t span_ = 0;    // The columns that a task has room for.
  Patch patch_;
  bool has_one_block_ = false;
  bool keeps_one_tile_ = false;
  Dim hidden_zero_;
  LoopNest nest_ = {.rule = "contraction"};
};

}  // namespace

std::optional<LoopNest> contraction_rule(const Group& group, const Machine& machine, Knobs& knobs) {
  const Group joined = with_columns_joined(group);
  const std::optional<Roles> roles = contraction_roles(joined);
  if (!roles) return std::nullopt;
  return ContractionWriter(joined, *roles, machine, knobs).write();
}

}  // namespace opsmith::detail
