// One factor supplies vectors, from *panels* of a few columns. Weights lie in those already; anything else a
// task packs itself, a block of the sweep at a time. The other factor supplies scalars, straight from memory,
// for a few *lines* at a time. Each step multiplies every vector by every scalar, so a handful of loads feeds
// a register file of multiply-adds.

#include "opsmith/schedules/cpu/matmul/matmul.h"

#include <algorithm>

#include "opsmith/schedules/analysis/locality.h"
#include "opsmith/schedules/cpu/matmul/prefetching.h"
#include "opsmith/schedules/cpu/matmul/register_tile.h"
#include "opsmith/schedules/cpu/matmul/micro_kernel.h"
#include "opsmith/schedules/analysis/tiling.h"
#include "opsmith/schedules/cpu/vector/vectorise.h"

namespace opsmith::detail {
namespace {

class ContractionWriter : ContractionShape {
 public:
  ContractionWriter(const Group& group, const Roles& own, const Machine& machine, Knobs& knobs)
      : ContractionShape{own, own.packed.dtype(), machine.vector_bytes / size_of(own.packed.dtype())},
        group_(group),
        machine_(machine),
        products_(products_of(group, roles, machine)) {
    if (products_.blocks) {
      roles.packed = products_.blocks->weights.whole;
      roles.direct = products_.blocks->activations.whole;
    }
    const std::optional<int64_t> columns = constant_bound(extent_of(roles.column));
    const bool streams = roles.lines.empty() && roles.is_in_panels && !is_unpacked();
    const RegisterTile tile =
        (streams ? streaming_tile(extent_of(roles.column), lanes) : std::nullopt)
            .value_or(best_tile(roles.line_count(),
                                ceil_div(columns ? *columns : extent_of(roles.column), lanes),
                                has_edge_tiles(), products_.registers(machine)));
    height = knobs.choose({"tile_lines", 1, 16, "the rows of the register tile"}, tile.lines).evaluate();
    width = lanes * knobs.choose({"tile_vectors", 1, 8, "its width in vectors"}, tile.vectors).evaluate();
    // Narrow weights are unpacked in registers, unless many tiles would each do it again.
    const bool packs = !roles.is_in_panels || (is_unpacked() && is_float(roles.packed.dtype()) &&
                                               !proves_at_most(roles.line_count(), height));
    cut_sweep(packs, knobs);
    if (!packs) take_scale_out();

    // Rows of a matrix are taken a few cache lines wide. Filters lie along the sweep, and are packed deep.
    const int64_t usual =
        (!roles.is_in_panels && sweep.tap_count() > 1) || roles.lines.empty() ? width : 256 / size_of(dtype);
    const int64_t most = std::max<int64_t>(
        knobs.choose({"tile", 1, 4096, "the most columns in a task"}, usual).evaluate() / width, 1);
    const Dim panels = columns ? ceil_div(*columns, width) : most;
    span = width * max(ceil_div(panels, ceil_div(panels, most)), 1).evaluate();
    patch = share_out(group, roles, height, span, machine, nest_);
    if (packs) own_panels = new_buffer("panels", dtype, span * sweep.terms_per_block());
  }

  /// Registers add up one block, and the totals add up the blocks, so that a long sum keeps growing.
  LoopNest write() {
    const Dim blocks = ceil_div(sweep.depth(), sweep.size);
    const Dim all_blocks = blocks * product_of(extents_of(sweep.outer));
    const bool lines_are_inner = stride_of(at_line(probe_)(group_.row_writes[0].offset), probe_) == Dim(1);
    // Stores that take turns with the multiplies have time to reach memory.
    const bool finishes_each_tile = proves_at_most(1, all_blocks) && !lines_are_inner;
    has_one_block_ = all_blocks == 1;
    keeps_one_tile_ = has_one_block_ && finishes_each_tile;
    nest_.scratch = {new_buffer("total", dtype, (keeps_one_tile_ ? height : patch.most_lines) * span)};
    if (own_panels) nest_.scratch.push_back(*own_panels);
    const TileSums sums(*this, products_);
    nest_.registers = sums.registers();
    hidden_zero_ = hidden_zero(nest_);

    const Body all = loop("block", blocks, [&](const Dim& index) {
      const Dim number = (flatten(sweep.outer, extents_of(sweep.outer)) * blocks) + index;
      const SweepBlock block{index * sweep.size, min(sweep.size, sweep.depth() - (index * sweep.size)),
                             number + 1};
      return pack(block) + loop("tile", ceil_div(patch.lines, height), [&](const Dim& tile) {
               const Dim first = tile * height;
               return loop("panel", ceil_div(patch.columns, width),
                           [&](const Dim& panel) { return multiply_lines(sums, block, tile, panel); }) +
                      loop("last", finishes_each_tile ? block.next / all_blocks : 0, [&](const Dim&) {
                        return finish(first, min(height, patch.lines - first), /*lines_are_inner=*/false);
                      });
             });
    });
    const Dim slot = new_index("i", ceil_div(patch.lines, height) * height * span);
    if (!has_one_block_) nest_.body = map_loops({slot}, {{totals(), slot, constant(0, dtype)}}, machine_);
    nest_.body = nest_.body + nest(sweep.outer, all);
    if (!finishes_each_tile) nest_.body = nest_.body + finish(0, patch.lines, lines_are_inner);
    return nest_;
  }

 private:
  /// Whole tiles then reach all of their lines from one address. It costs a second copy of the loop, which
  /// only a long product of unknown height repays.
  bool has_edge_tiles() const {
    const Dim& count = extent_of(probe_);
    if (!roles.is_in_panels || count.is_constant() || has_index(count)) return false;
    return std::ranges::all_of(loads_in({roles.direct}), [&](const Expr& node) {
      return stride_of(at_line(probe_)(node->operands[0]->size), probe_).has_value();
    });
  }

  bool is_unpacked() const { return roles.is_in_panels && roles.packed->op != Op::read; }

  /// A loop of three turns is mostly overhead, and the fields of a word need constant shifts. But LLVM
  /// regroups integer sums that are written out together, and then runs out of registers.
  void cut_sweep(bool packs, Knobs& knobs) {
    const std::optional<ScaledBlocks>& blocks = products_.blocks;
    const std::vector<Dim> axes = blocks ? std::vector{blocks->block, blocks->term} : group_.sweep;
    const int64_t words = blocks ? extent_of(axes.back()).evaluate() : 0;
    sweep = blocks ? with_written_taps(axes, 1, words)
            : products_.op != Op::multiply
                ? with_written_taps(axes, 1, products_.risks ? products_.risks->run : 1)
                : with_written_taps(axes, is_unpacked() ? 16 : 9, 4);
    const int64_t usual = !packs ? 256 : roles.is_in_panels || sweep.written_taps.empty() ? 128 : 512;
    const int64_t terms =
        knobs.choose({"tile_depth", 1, 4096, "the terms of each sum that are taken at a time"}, usual)
            .evaluate();
    sweep = cut_into_blocks(sweep, terms, roles.is_in_panels, /*most_taps=*/blocks ? words : terms * 3 / 2);
  }

  /// A scale that holds for a whole turn of the cut axis is applied to that turn's sum, and not to each
  /// weight.
  void take_scale_out() {
    const Expr packed = roles.packed;
    if (packed->op != Op::multiply || !is_float(packed.dtype()) ||
        sweep.taps.size() == sweep.written_taps.size()) {
      return;
    }
    for (const int side : {0, 1}) {
      if (uses_any(packed->operands[side], sweep.taps)) continue;
      products_.scale = packed->operands[side];
      roles.packed = packed->operands[1 - side];
      return;
    }
  }

  const Tensor& totals() const { return nest_.scratch[0]; }

  Body unpack(const SweepBlock& block, const Dim& panel, const Tensor& panels) const {
    return sweep.over_terms(
        block, [](const Dim&) { return Body(); },
        [&](const Substitution& point, const Dim& term) {
          return step(lanes, [&](const Dim& lane) {
            std::vector<Write> writes;
            for (const Expr& vector : in_vectors(roles.packed, point, panel, lane)) {
              writes.push_back(
                  {panels, own_offset(panel, term, (std::ssize(writes) * lanes) + lane), vector});
            }
            return writes;
          });
        });
  }

  /// Lanes past the last column repeat it, and what they add up to is never read.
  Body pack(const SweepBlock& block) const {
    if (!own_panels) return {};
    const Tensor& panels = *own_panels;
    const Dim panel = new_index("panel", ceil_div(patch.columns, width));
    if (roles.is_in_panels) return nest({&panel, 1}, unpack(block, panel, panels));
    const auto pack_terms = [&](const Dim& first, int64_t count) {
      return step(width, [&](const Dim& lane) {
        const Dim column = patch.first_column + (panel * width) + lane;
        const bool is_whole = proves_multiple(extent_of(roles.column), width);
        std::vector<Write> writes;
        for (int64_t i = 0; i < count; ++i) {
          Substitution point = sweep.at_term(block.first, first + i);
          point.set(roles.column, is_whole ? column : min(column, extent_of(roles.column) - 1));
          writes.push_back({panels, own_offset(panel, first + i, lane), Rewriter(point)(roles.packed)});
        }
        return writes;
      });
    };
    // The inner loop is the one that moves along the factor's memory.
    const Dim terms = block.count * sweep.tap_count();
    if (is_contiguous(roles.packed, roles.column)) {
      return loop("k", terms, [&](const Dim& term) { return nest({&panel, 1}, pack_terms(term, 1)); });
    }
    const int64_t run = transposed_run(dtype);
    const Dim rest = proves_multiple(terms, run) ? 0 : terms % run;
    return nest({&panel, 1},
                loop("k", terms / run, [&](const Dim& i) { return pack_terms(i * run, run); }) +
                    loop("k", rest, [&](const Dim& i) { return pack_terms(terms - rest + i, 1); }));
  }

  Body multiply_lines(const TileSums& sums, const SweepBlock& block, const Dim& tile,
                      const Dim& panel) const {
    const auto apart = [&](const Dim& first, int64_t count, bool may_overhang) {
      return Body{Apart{multiply(sums, block, {tile, panel, first, count, may_overhang})}};
    };
    const bool may_overhang = !proves_multiple(roles.line_count(), height);
    if (!may_overhang || !has_edge_tiles()) return apart(0, height, may_overhang);
    const Dim left = patch.lines - (tile * height);
    const Dim is_whole = min(left / height, 1);
    const int64_t half = height / 2;
    return loop("whole", is_whole, [&](const Dim&) { return apart(0, height, /*may_overhang=*/false); }) +
           loop("edge", (1 - is_whole) * ceil_div(left, half),
                [&](const Dim& i) { return apart(i * half, half, /*may_overhang=*/true); });
  }

  /// One register tile, over one block.
  Body multiply(const TileSums& sums, const SweepBlock& block, const TilePart& part) const {
    const Prefetches prefetches = prefetches_of(*this, block, part, nest_.grid, machine_);
    return prefetches.at_the_start + sums.add_up(block, part, prefetches.in_turn) +
           sums.for_each_sum(part, [&](int64_t line, const Dim& column, const Expr& sum) -> Write {
             const Dim place = (((keeps_one_tile_ ? 0 : part.tile * height) + part.first + line) * span) +
                               (part.panel * width) + column;
             return {totals(), place, has_one_block_ ? sum : load(totals(), place) + sum};
           });
  }

  /// The maps after the contraction, and the stores, for some of the task's lines.
  Body finish(const Dim& first, const Dim& count, bool lines_are_inner) const {
    const Dim line = new_index("i", count);
    // Columns that were joined from several axes are contiguous in the output only a piece at a time.
    const bool is_in_pieces = !stride_of(group_.row_writes[0].offset, roles.column) &&
                              proves_multiple(extent_of(roles.column), lanes);
    std::vector<Dim> axes = new_indices(
        is_in_pieces ? std::vector<Dim>{patch.columns / lanes, lanes} : std::vector{patch.columns}, "j");
    const Dim column = flatten(axes, extents_of(axes));
    axes.insert(lines_are_inner ? axes.end() : axes.begin(), line);

    Substitution in_task = at_line(patch.first_line + first + line);
    in_task.set(roles.column, patch.first_column + column);
    Rewriter rewrite(in_task);
    rewrite.replace(group_.folds[0].total,
                    load(totals(), (((keeps_one_tile_ ? 0 : first) + line) * span) + column + hidden_zero_));
    return map_loops(axes, rewritten(group_.row_writes, rewrite), machine_);
  }

  const Group& group_;
  Machine machine_;
  Products products_;
  Dim probe_ = new_index("i", roles.line_count());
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

bool multiplies_words(const Group& group) {
  const std::optional<Roles> roles = contraction_roles(with_columns_joined(group));
  return roles && (is_dot_product(group.folds[0].value) || blocks_of_words(*roles, group.sweep));
}

}  // namespace opsmith::detail
