// One factor supplies vectors. A task packs it into *panels*, each a few vectors wide, a block of the sweep
// at a time. The other factor supplies scalars, straight from memory, for a few *lines* at a time. Each step
// multiplies every vector by every scalar, so a handful of loads feeds a register file of multiply-adds.

#include "opsmith/schedules/contraction.h"

#include <algorithm>

#include "opsmith/base/memory.h"
#include "opsmith/schedules/factors.h"
#include "opsmith/schedules/vectorise.h"

namespace opsmith::detail {
namespace {

bool is_contiguous(const Expr& value, const Dim& axis) {
  return std::ranges::any_of(loads_in({value}), [&](const Expr& node) {
    const Dim& offset = node->operands[0]->size;
    return Substitution({axis}, {1})(offset) - Substitution({axis}, {0})(offset) == 1;
  });
}

struct RegisterTile {
  int64_t lines;
  int64_t vectors;
};

/// The quickest tile for these sizes. A step takes the longest of its multiply-adds, its loads and the
/// latency of a sum, and a tile at an edge costs as much as a whole one. Beside the sums, the registers hold
/// the vectors and two scalars.
RegisterTile best_tile(const Dim& line_count, const Dim& vector_count, const Machine& machine) {
  static constexpr int64_t many = 720;
  constexpr int64_t most_lines = 6;       // As many addresses as x86 has registers for.
  constexpr int64_t sums_in_flight = 10;  // Two units with a latency of four, and a little slack.
  const auto turns = [](const Dim& count, int64_t size) {
    return (std::min(count.constant().value_or(many), many * many) + size - 1) / size;
  };
  RegisterTile best{1, 1};
  int64_t least = INT64_MAX;
  for (int64_t lines = most_lines; lines > 0; --lines) {
    for (int64_t vectors = 1; vectors <= 4 && ((lines + 1) * vectors) + 2 <= machine.vector_registers;
         ++vectors) {
      const int64_t step = std::max({lines * vectors, lines + (2 * vectors), sums_in_flight});
      const int64_t time =
          turns(line_count, lines) * turns(vector_count, vectors) * ((16 * step) + lines + vectors);
      if (time < least) std::tie(least, best) = std::pair(time, RegisterTile{lines, vectors});
    }
  }
  return best;
}

class ContractionWriter {
 public:
  ContractionWriter(const Group& group, Roles roles, const Machine& machine, Knobs& knobs)
      : group_(group),
        roles_(std::move(roles)),
        machine_(machine),
        dtype_(roles_.packed.dtype()),
        sweep_(group.sweep) {
    const int64_t lanes = machine.vector_bytes / size_of(dtype_);
    const RegisterTile tile = best_tile(line_count(), ceil_div(extent_of(roles_.column), lanes), machine);
    height_ = knobs.choose({"tile_lines", 1, 16, "the rows of the register tile"}, tile.lines).evaluate();
    width_ = lanes * knobs.choose({"tile_vectors", 1, 8, "its width in vectors"}, tile.vectors).evaluate();

    // A window's few taps are written out, since a loop of three turns is mostly overhead.
    while (sweep_.size() > 1 && extent_of(sweep_.back()).is_constant() &&
           proves_at_most(tap_count() * extent_of(sweep_.back()), 9)) {
      taps_.insert(taps_.begin(), sweep_.back());
      sweep_.pop_back();
    }
    // Rows of a matrix are packed a few cache lines wide. Filters lie along the sweep, so their blocks are
    // deep.
    const bool is_window = tap_count() > 1;
    const int64_t terms =
        knobs
            .choose({"tile_depth", 1, 4096, "the terms of each sum that are packed at a time"},
                    is_window ? 512 : 128)
            .evaluate();
    block_size_ = (terms + tap_count() - 1) / tap_count();
    if (is_window) block_size_ = (block_size_ + 15) / 16 * 16;  // Whole cache lines of a filter.
    const int64_t columns = knobs
                                .choose({"tile", 1, 4096, "the most columns in a task"},
                                        is_window ? width_ : 256 / size_of(dtype_))
                                .evaluate();
    span_ =
        width_ * std::min(std::max<int64_t>(columns / width_, 1),
                          std::max<int64_t>(
                              ceil_div(extent_of(roles_.column), width_).constant().value_or(columns), 1));

    share_out();
    nest_.scratch = {new_buffer("panels", dtype_, span_ * block_size_ * tap_count()),
                     new_buffer("total", dtype_, most_lines_ * span_)};
    nest_.registers = {new_buffer("sum", dtype_, height_ * width_)};
  }

  /// Registers add up one block, and the totals add up the blocks, so that a long sum keeps growing.
  LoopNest write() {
    const Dim slot = new_index("i", ceil_div(lines_, height_) * height_ * span_);
    const Body blocks = loop("block", ceil_div(depth(), block_size_), [&](const Dim& index) {
      const Block block{index, index * block_size_, min(block_size_, depth() - (index * block_size_))};
      return pack(block) + loop("tile", ceil_div(lines_, height_), [&](const Dim& tile) {
               return loop("panel", ceil_div(columns_, width_),
                           [&](const Dim& panel) { return multiply(block, tile, panel); });
             });
    });
    nest_.body = map_loops({slot}, {{totals(), slot, constant(0, dtype_)}}, machine_) +
                 nest({sweep_.data(), sweep_.size() - 1}, blocks) + finish();
    return nest_;
  }

 private:
  /// A run along the last axis of the sweep.
  struct Block {
    Dim index;
    Dim first;
    Dim count;
  };

  /// The columns are cut into equal spans, as many for each thread if there are enough. Each share of the
  /// lines packs the panels again, so there are only enough to occupy the threads, and to keep the totals in
  /// cache.
  void share_out() {
    const Dim& threads = machine_.threads;
    const Dim& column_count = extent_of(roles_.column);
    const Dim batches = max(product_of(extents_of(roles_.batch)), 1);
    const Dim tiles = ceil_div(line_count(), height_);
    const Dim panels = ceil_div(column_count, width_);
    const Dim least_shares = max(
        ceil_div(tiles, std::max<int64_t>(machine_.l2_bytes / 3 / (height_ * span_ * size_of(dtype_)), 1)),
        1);
    const bool shares_lines = group_.parallel && std::ranges::count(roles_.lines, *group_.parallel) > 0;
    const Dim takers = group_.parallel == roles_.column ? threads
                       : shares_lines                   ? 1
                                                        : max(ceil_div(threads, batches * least_shares), 1);
    const Dim spans = max(takers * ceil_div(ceil_div(panels, span_ / width_), takers), 1);
    span_columns_ =
        width_ * named_size(nest_, "more_panels", min(max(ceil_div(panels, spans), 1), span_ / width_));
    const Dim span = new_index("span", ceil_div(column_count, span_columns_));

    const Dim rounds = shares_lines ? threads : max(ceil_div(threads, max(extent_of(span) * batches, 1)), 1);
    most_lines_ =
        height_ * named_size(nest_, "more_tiles",
                             max(ceil_div(tiles, max(rounds * ceil_div(least_shares, rounds), 1)), 1));
    const Dim share = new_index("share", ceil_div(line_count(), most_lines_));

    first_column_ = span * span_columns_;
    columns_ = min(span_columns_, column_count - first_column_);
    first_line_ = share * most_lines_;
    lines_ = min(most_lines_, line_count() - first_line_);
    nest_.grid = roles_.batch;
    nest_.grid.insert(nest_.grid.end(), {share, span});
    if (group_.parallel) {
      nest_.parallel = shares_lines ? share : group_.parallel == roles_.column ? span : *group_.parallel;
    }
  }

  const Tensor& panels() const { return nest_.scratch[0]; }
  const Tensor& totals() const { return nest_.scratch[1]; }
  const Tensor& sums() const { return nest_.registers[0]; }
  const Dim& depth() const { return extent_of(sweep_.back()); }
  Dim line_count() const { return product_of(extents_of(roles_.lines)); }
  int64_t tap_count() const { return product_of(extents_of(taps_)).evaluate(); }
  Substitution at_line(const Dim& line) const {
    return {roles_.lines, unflatten(line, extents_of(roles_.lines))};
  }

  /// A *term* counts through the last axis of the sweep and the taps together, from `first`.
  Substitution at_term(const Dim& first, const Dim& term) const {
    Substitution point(taps_, unflatten(term % tap_count(), extents_of(taps_)));
    point.set(sweep_.back(), first + (term / tap_count()));
    return point;
  }

  Dim panel_offset(const Dim& panel, const Dim& term, const Dim& lane) const {
    return flatten({panel, term, lane}, {span_ / width_, block_size_ * tap_count(), width_});
  }

  /// Lanes past the last column repeat it, and what they add up to is never read.
  Body pack(const Block& block) const {
    const Dim panel = new_index("panel", ceil_div(columns_, width_));
    const auto pack_terms = [&](const Dim& first, int64_t count) {
      return step(width_, [&](const Dim& lane) {
        const Dim column = first_column_ + (panel * width_) + lane;
        const bool is_whole = proves_multiple(extent_of(roles_.column), width_);
        std::vector<Write> writes;
        for (int64_t i = 0; i < count; ++i) {
          Substitution point = at_term(block.first, first + i);
          point.set(roles_.column, is_whole ? column : min(column, extent_of(roles_.column) - 1));
          writes.push_back({panels(), panel_offset(panel, first + i, lane), Rewriter(point)(roles_.packed)});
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

  /// The cache lines that packing one panel of a block reads.
  int64_t lines_per_panel() const {
    const int64_t terms = block_size_ * tap_count();
    return is_contiguous(roles_.packed, roles_.column)
               ? terms
               : width_ * ceil_div(terms * size_of(dtype_), cache_line_bytes).evaluate();
  }

  /// Packing would wait for memory, which is idle during the multiplies. So those ask for the next block, a
  /// line at a time. After the last block, that is the first of the next span.
  Body prefetch(const Block& block, const Dim& panel, const Dim& line) const {
    if (roles_.packed->op != Op::read || roles_.packed->operands.size() != 1) return {};
    const Dim blocks = max(ceil_div(depth(), block_size_), 1);
    const bool along_columns = is_contiguous(roles_.packed, roles_.column);
    return step(along_columns ? width_ : 1, [&](const Dim& lane) -> std::vector<Write> {
      const Dim term = along_columns ? line : line / width_ * (cache_line_bytes / size_of(dtype_));
      Substitution point = at_term((block.index + 1) % blocks * block_size_, term);
      point.set(roles_.column, first_column_ + ((block.index + 1) / blocks * span_columns_) +
                                   (panel * width_) + (along_columns ? lane : line % width_));
      return {
          {tensor_of(roles_.packed), point(roles_.packed->operands[0]->size), Dim(0), /*is_prefetch=*/true}};
    });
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
  Body multiply(const Block& block, const Dim& tile, const Dim& panel) const {
    const Dim first = tile * height_;
    // A burst of prefetches stalls, so where the loop's turns are long enough to hide one, each has one.
    const bool prefetches_as_it_goes = tap_count() >= 4;
    const Dim burst = prefetches_as_it_goes ? 0 : ceil_div(lines_per_panel(), most_lines_ / height_);
    const auto add_products = [&](const Dim& k) {
      Body steps =
          prefetches_as_it_goes
              ? prefetch(block, panel, (min(tile, (lines_per_panel() - 1) / block_size_) * block_size_) + k)
              : Body();
      for (int64_t tap = 0; tap < tap_count(); ++tap) {
        const Expr direct = Rewriter(at_term(block.first + k, tap))(roles_.direct);
        steps = steps + for_each_line([&](int64_t line, const Dim& lane, const Dim& slot) -> Write {
                  const Dim position = first_line_ + first + line;
                  const Expr scalar = Rewriter(at_line(proves_multiple(line_count(), height_)
                                                           ? position
                                                           : min(position, line_count() - 1)))(direct);
                  const Expr vector = load(panels(), panel_offset(panel, (k * tap_count()) + tap, lane));
                  const Expr sum = load(sums(), slot);
                  return {sums(), slot,
                          is_float(dtype_) ? make(Op::multiply_add, {vector, scalar, sum})
                                           : (vector * scalar) + sum};
                });
      }
      return steps;
    };
    return loop("p", burst, [&](const Dim& i) { return prefetch(block, panel, (tile * burst) + i); }) +
           for_each_line([&](int64_t, const Dim&, const Dim& slot) -> Write {
             return {sums(), slot, constant(0, dtype_)};
           }) +
           unrolled_loop("k", block.count, std::max<int64_t>(4 / tap_count(), 1), add_products) +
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
  Dim span_columns_;    // Those that it is given.
  Dim most_lines_;
  Dim first_column_;
  Dim columns_;
  Dim first_line_;
  Dim lines_;
  LoopNest nest_ = {.rule = "contraction"};
};

}  // namespace

std::optional<LoopNest> contraction_rule(const Group& group, const Machine& machine, Knobs& knobs) {
  const std::optional<Roles> roles = contraction_roles(group);
  if (!roles) return std::nullopt;
  return ContractionWriter(group, *roles, machine, knobs).write();
}

}  // namespace opsmith::detail
