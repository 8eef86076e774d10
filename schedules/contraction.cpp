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
#include "opsmith/schedules/sweep_blocks.h"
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

class ContractionWriter {
 public:
  ContractionWriter(const Group& group, Roles roles, const Machine& machine, Knobs& knobs)
      : group_(group),
        roles_(std::move(roles)),
        machine_(machine),
        dtype_(roles_.packed.dtype()),
        lanes_(machine.vector_bytes / size_of(dtype_)),
        weights_(main_load(roles_.packed)) {
    const std::optional<int64_t> columns = constant_bound(extent_of(roles_.column));
    const RegisterTile tile =
        best_tile(roles_.line_count(), ceil_div(columns ? *columns : extent_of(roles_.column), lanes_),
                  has_edge_tiles(), machine);
    height_ = knobs.choose({"tile_lines", 1, 16, "the rows of the register tile"}, tile.lines).evaluate();
    width_ = lanes_ * knobs.choose({"tile_vectors", 1, 8, "its width in vectors"}, tile.vectors).evaluate();
    // Narrow weights are unpacked in registers, unless many tiles would each do it again.
    packs_ = !roles_.is_in_panels ||
             (is_unpacked() && is_float(dtype_) && !proves_at_most(roles_.line_count(), height_));
    cut_sweep(knobs);
    take_scale_out();

    // Rows of a matrix are taken a few cache lines wide. Filters lie along the sweep, and are packed deep.
    const int64_t usual = (!roles_.is_in_panels && sweep_.tap_count() > 1) || roles_.lines.empty()
                              ? width_
                              : 256 / size_of(dtype_);
    const int64_t most = std::max<int64_t>(
        knobs.choose({"tile", 1, 4096, "the most columns in a task"}, usual).evaluate() / width_, 1);
    const Dim panels = columns ? ceil_div(*columns, width_) : most;
    span_ = width_ * max(ceil_div(panels, ceil_div(panels, most)), 1).evaluate();
    patch_ = share_out(group, roles_, height_, span_, machine, nest_);
  }

  /// Registers add up one block, and the totals add up the blocks, so that a long sum keeps growing.
  LoopNest write() {
    const Dim blocks = ceil_div(sweep_.depth(), sweep_.size);
    const Dim all_blocks = blocks * product_of(extents_of(sweep_.outer));
    const bool lines_are_inner = stride_of(at_line(probe_)(group_.row_writes[0].offset), probe_) == Dim(1);
    // Stores that take turns with the multiplies have time to reach memory.
    const bool finishes_each_tile = proves_at_most(1, all_blocks) && !lines_are_inner;
    has_one_block_ = all_blocks == 1;
    keeps_one_tile_ = has_one_block_ && finishes_each_tile;
    nest_.scratch = {new_buffer("total", dtype_, (keeps_one_tile_ ? height_ : patch_.most_lines) * span_)};
    if (packs_) nest_.scratch.push_back(new_buffer("panels", dtype_, span_ * sweep_.terms_per_block()));
    nest_.registers = {new_buffer("sum", dtype_, height_ * width_)};
    if (scale_) nest_.registers.push_back(new_buffer("unscaled", dtype_, height_ * width_));
    hidden_zero_ = hidden_zero(nest_);

    const Body sweep = loop("block", blocks, [&](const Dim& index) {
      const Dim number = (flatten(sweep_.outer, extents_of(sweep_.outer)) * blocks) + index;
      const SweepBlock block{index * sweep_.size, min(sweep_.size, sweep_.depth() - (index * sweep_.size)),
                             number + 1};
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
    nest_.body = nest_.body + nest(sweep_.outer, sweep);
    if (!finishes_each_tile) nest_.body = nest_.body + finish(0, patch_.lines, lines_are_inner);
    return nest_;
  }

 private:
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
    if (!roles_.is_in_panels || count.is_constant() || has_index(count)) return false;
    return std::ranges::all_of(loads_in({roles_.direct}), [&](const Expr& node) {
      return stride_of(at_line(probe_)(node->operands[0]->size), probe_).has_value();
    });
  }

  bool is_unpacked() const { return roles_.is_in_panels && roles_.packed->op != Op::read; }

  void cut_sweep(Knobs& knobs) {
    // A loop of three turns is mostly overhead, and the fields of a word need constant shifts. But LLVM
    // regroups integer sums that are written out together, and then runs out of registers.
    sweep_ = is_of_pairs() ? with_written_taps(group_.sweep, 1, 1)
                           : with_written_taps(group_.sweep, is_unpacked() ? 16 : 9, 4);
    const int64_t usual = !packs_ ? 256 : roles_.is_in_panels || sweep_.written_taps.empty() ? 128 : 512;
    const Dim terms =
        knobs.choose({"tile_depth", 1, 4096, "the terms of each sum that are taken at a time"}, usual);
    sweep_ = cut_into_blocks(sweep_, terms.evaluate(), roles_.is_in_panels);
  }

  /// A scale that holds for a whole turn of the cut axis is applied to that turn's sum, and not to each
  /// weight.
  void take_scale_out() {
    const Expr packed = roles_.packed;
    if (packs_ || packed->op != Op::multiply || !is_float(dtype_) ||
        sweep_.taps.size() == sweep_.written_taps.size()) {
      return;
    }
    for (const int side : {0, 1}) {
      if (std::ranges::any_of(sweep_.taps,
                              [&](const Dim& tap) { return uses(packed->operands[side], tap); })) {
        continue;
      }
      scale_ = packed->operands[side];
      roles_.packed = packed->operands[1 - side];
      return;
    }
  }

  const Tensor& totals() const { return nest_.scratch[0]; }
  const Tensor& own_panels() const { return nest_.scratch[1]; }
  const Tensor& sums() const { return nest_.registers[0]; }
  const Tensor& unscaled_sums() const { return nest_.registers.back(); }
  bool is_of_pairs() const { return group_.folds[0].value->op == Op::dot; }

  Substitution at_line(const Dim& line) const {
    return {roles_.lines, unflatten(line, extents_of(roles_.lines))};
  }

  Dim own_offset(const Dim& panel, const Dim& term, const Dim& lane) const {
    return flatten({panel, term, lane}, {span_ / width_, sweep_.terms_per_block(), width_});
  }

  /// The weights of one term, for a panel as wide as the tile. Vectors past the last repeat it.
  std::vector<Expr> weight_vectors(const Expr& weights, const Substitution& point, const Dim& panel,
                                   const Dim& lane) const {
    const Dim vector_count = ceil_div(extent_of(roles_.column), lanes_);
    const Expr packed = Rewriter(point)(weights);
    std::vector<Expr> vectors;
    for (int64_t v = 0; v < width_ / lanes_; ++v) {
      Dim number = ((patch_.first_column + (panel * width_)) / lanes_) + v;
      if (!proves_multiple(vector_count, width_ / lanes_)) number = min(number, vector_count - 1);
      vectors.push_back(Rewriter({{roles_.column}, {(number * lanes_) + lane}})(packed));
    }
    return vectors;
  }

  Body unpack(const SweepBlock& block, const Dim& panel) const {
    return sweep_.over_terms(
        block, [](const Dim&) { return Body(); },
        [&](const Substitution& point, const Dim& term) {
          return step(lanes_, [&](const Dim& lane) {
            std::vector<Write> writes;
            for (const Expr& vector : weight_vectors(roles_.packed, point, panel, lane)) {
              writes.push_back(
                  {own_panels(), own_offset(panel, term, (std::ssize(writes) * lanes_) + lane), vector});
            }
            return writes;
          });
        });
  }

  /// Lanes past the last column repeat it, and what they add up to is never read.
  Body pack(const SweepBlock& block) const {
    if (!packs_) return {};
    const Dim panel = new_index("panel", ceil_div(patch_.columns, width_));
    if (roles_.is_in_panels) return nest({&panel, 1}, unpack(block, panel));
    const auto pack_terms = [&](const Dim& first, int64_t count) {
      return step(width_, [&](const Dim& lane) {
        const Dim column = patch_.first_column + (panel * width_) + lane;
        const bool is_whole = proves_multiple(extent_of(roles_.column), width_);
        std::vector<Write> writes;
        for (int64_t i = 0; i < count; ++i) {
          Substitution point = sweep_.at_term(block.first, first + i);
          point.set(roles_.column, is_whole ? column : min(column, extent_of(roles_.column) - 1));
          writes.push_back(
              {own_panels(), own_offset(panel, first + i, lane), Rewriter(point)(roles_.packed)});
        }
        return writes;
      });
    };
    // The inner loop is the one that moves along the factor's memory.
    const Dim terms = block.count * sweep_.tap_count();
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
  Write prefetch(const SweepBlock& block, const Dim& term, const Dim& column, const Dim& further = 0) const {
    std::vector<Dim> counts = extents_of(sweep_.outer);
    counts.push_back(ceil_div(sweep_.depth(), sweep_.size));
    const Dim all = max(product_of(counts), 1);
    const std::vector<Dim> next = unflatten(block.next % all, counts);
    Substitution point = sweep_.at_term(next.back() * sweep_.size, term);
    for (size_t i = 0; i < sweep_.outer.size(); ++i) point.set(sweep_.outer[i], next[i]);
    point.set(roles_.column, patch_.first_column + column);
    Dim offset = point(weights_->operands[0]->size);
    if (!nest_.grid.empty()) {
      offset = Substitution({nest_.grid.back()}, {nest_.grid.back() + (block.next / all)})(offset);
    }
    return {tensor_of(weights_), offset + further, Dim(0), /*is_prefetch=*/true};
  }

  /// Memory is idle during the multiplies, so each tile asks for its part of the next block of weights: a
  /// cache line or two in each turn of its loop, since a burst would stall.
  Body prefetch_panels(const SweepBlock& block, const Dim& tile, const Dim& panel, const Dim& turn) const {
    const int64_t size = size_of(weights_.dtype());
    const int64_t elements = tensor_of(weights_).shape().element_count().constant().value_or(0);
    if (machine_.has_panels_in_cache ||
        elements * terms_per_element() * size_of(dtype_) < machine_.l2_bytes / 4) {
      return {};
    }
    const int64_t terms_per_turn = sweep_.terms_per_turn();
    const int64_t turns = std::max<int64_t>(sweep_.terms_per_block() / terms_per_turn, 1);
    const int64_t turn_elements = terms_per_turn * panel_columns / terms_per_element();
    const int64_t lines_per_turn = std::max<int64_t>(turn_elements * size / cache_line_bytes, 1);
    const int64_t parts = ceil_div(width_, panel_columns).evaluate() * lines_per_turn;
    const int64_t tiles = ceil_div(constant_bound(roles_.line_count()).value_or(48), height_).evaluate();
    return step(1, [&](const Dim&) {
      std::vector<Write> writes;
      const int64_t each = std::min((parts + tiles - 1) / tiles, tiles == 1 ? 16 : terms_per_turn);
      for (int64_t i = 0; i < each; ++i) {
        const Dim part = min((tile * each) + i, parts - 1);
        const Dim line = ((part % lines_per_turn) * turns) + turn;
        writes.push_back(prefetch(block, 0, (panel * width_) + (part / lines_per_turn * panel_columns),
                                  line * (turn_elements / lines_per_turn)));
      }
      return writes;
    });
  }

  /// More than one where the weights are fields of a word.
  int64_t terms_per_element() const {
    return uses(weights_, group_.sweep.back()) ? 1 : extent_of(group_.sweep.back()).constant().value_or(1);
  }

  /// The cache lines that packing one panel of a block reads.
  int64_t lines_to_pack() const {
    if (roles_.is_in_panels || roles_.packed->op != Op::read || roles_.packed->operands.size() != 1) return 0;
    return is_contiguous(roles_.packed, roles_.column)
               ? sweep_.terms_per_block()
               : width_ * ceil_div(sweep_.terms_per_block() * size_of(dtype_), cache_line_bytes).evaluate();
  }

  /// One of those, for the next block.
  Body prefetch_unpacked(const SweepBlock& block, const Dim& panel, const Dim& line) const {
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

  /// Adds one term to each sum.
  Body add_products(const Substitution& point, const Dim& term, const Lines& lines, const Dim& panel) const {
    return step(lanes_, [&](const Dim& lane) {
      std::vector<Expr> vectors =
          packs_ ? std::vector<Expr>() : weight_vectors(roles_.packed, point, panel, lane);
      for (int64_t first = 0; packs_ && first < width_; first += lanes_) {
        vectors.push_back(load(own_panels(), own_offset(panel, term, first + lane)));
      }
      std::vector<Write> writes;
      const Expr direct = Rewriter(point)(roles_.direct);
      for (int64_t line = 0; line < lines.count; ++line) {
        Dim position = patch_.first_line + (lines.tile * height_) + lines.first + line;
        if (lines.may_overhang) position = min(position, roles_.line_count() - 1);
        const Expr scalar = Rewriter(at_line(position))(direct);
        for (const Expr& vector : vectors) {
          const Dim slot = (std::ssize(writes) * lanes_) + lane;
          const Expr sum = load(unscaled_sums(), slot);
          writes.push_back(
              {unscaled_sums(), slot,
               is_of_pairs() ? make(Op::dot, {vector, scalar}) + sum : product_added(vector, scalar, sum)});
        }
      }
      return writes;
    });
  }

  Body multiply_lines(const SweepBlock& block, const Dim& tile, const Dim& panel) const {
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

  Body cleared(const Tensor& registers, const Lines& lines) const {
    return for_each_sum(lines, [&](int64_t, const Dim&, const Dim& slot) -> Write {
      return {registers, slot, constant(0, dtype_)};
    });
  }

  Body add_scaled(const Substitution& point, const Lines& lines, const Dim& panel) const {
    return step(lanes_, [&](const Dim& lane) {
      const std::vector<Expr> scales = weight_vectors(scale_.value_or(1), point, panel, lane);
      std::vector<Write> writes;
      for (int64_t i = 0; i < lines.count * std::ssize(scales); ++i) {
        const Dim slot = (i * lanes_) + lane;
        writes.push_back(
            {sums(), slot,
             product_added(load(unscaled_sums(), slot), scales[i % scales.size()], load(sums(), slot))});
      }
      return writes;
    });
  }

  /// One register tile, over one block.
  Body multiply(const SweepBlock& block, const Lines& lines, const Dim& panel) const {
    const Dim& tile = lines.tile;
    // Where the turns of the loop are long enough to hide a prefetch, each has one.
    const bool prefetches_as_it_goes = lines_to_pack() > 0 && sweep_.tap_count() >= 4;
    const Dim burst = prefetches_as_it_goes ? 0 : ceil_div(lines_to_pack(), patch_.most_lines / height_);

    const auto prefetches = [&](const Dim& turn) -> Body {
      if (roles_.is_in_panels) return prefetch_panels(block, tile, panel, turn);
      if (!prefetches_as_it_goes) return {};
      return prefetch_unpacked(block, panel,
                               (min(tile, (lines_to_pack() - 1) / sweep_.size) * sweep_.size) + turn);
    };
    const auto products = [&](const Substitution& point, const Dim& term) {
      return add_products(point, term, lines, panel);
    };
    const auto scaled = [&](const Substitution& point, const Body& loops) {
      return cleared(unscaled_sums(), lines) + loops + add_scaled(point, lines, panel);
    };
    return loop("p", burst,
                [&](const Dim& i) { return prefetch_unpacked(block, panel, (tile * burst) + i); }) +
           cleared(sums(), lines) +
           (scale_ ? sweep_.over_terms(block, prefetches, products, scaled)
                   : sweep_.over_terms(block, prefetches, products)) +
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
  Expr weights_;               // The packed factor's main load.
  bool packs_ = false;         // Whether a task makes panels of its own.
  std::optional<Expr> scale_;  // What has been taken out of the packed factor.
  Dim probe_ = new_index("i", roles_.line_count());

  SweepBlocks sweep_;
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
