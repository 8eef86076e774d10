#include "opsmith/schedules/cpu/matmul/prefetching.h"

#include <algorithm>

#include "opsmith/base/memory.h"
#include "opsmith/schedules/analysis/locality.h"
#include "opsmith/schedules/analysis/panels.h"
#include "opsmith/schedules/analysis/tiling.h"

namespace opsmith::detail {
namespace {

/// The packed factor's main load, in the block after this one.
struct NextBlock {
  const ContractionShape& shape;
  SweepBlock block;
  TilePart part;
  std::vector<Dim> grid;
  Expr weights = main_load(shape.roles.packed);

  /// Asks for a term and a column of the panel, and then `further` elements on.
  Write prefetch(const Dim& term, const Dim& column, const Dim& further = 0) const {
    const SweepBlocks& sweep = shape.sweep;
    std::vector<Dim> counts = extents_of(sweep.outer);
    counts.push_back(ceil_div(sweep.depth(), sweep.size));
    const Dim all = max(product_of(counts), 1);
    const std::vector<Dim> next = unflatten(block.next % all, counts);
    Substitution point = sweep.at_term(next.back() * sweep.size, term);
    for (size_t i = 0; i < sweep.outer.size(); ++i) point.set(sweep.outer[i], next[i]);
    point.set(shape.roles.column, shape.patch.first_column + (part.panel * shape.width) + column);
    Dim offset = point(weights->operands[0]->size);
    if (!grid.empty()) offset = Substitution({grid.back()}, {grid.back() + (block.next / all)})(offset);
    return {tensor_of(weights), offset + further, Dim(0), /*is_prefetch=*/true};
  }

  /// More than one where the weights are fields of a word.
  int64_t terms_per_element() const {
    const auto offset = [&](int64_t term) {
      return shape.sweep.at_term(0, term)(weights->operands[0]->size);
    };
    int64_t terms = 1;
    while (terms < 32 && offset(terms) == offset(0)) terms *= 2;
    return terms;
  }

  Body from_panels(const Dim& turn) const {
    const int64_t terms_per_turn = shape.sweep.terms_per_turn();
    const int64_t turns = std::max<int64_t>(shape.sweep.terms_per_block() / terms_per_turn, 1);
    const int64_t turn_elements = terms_per_turn * panel_columns / terms_per_element();
    const int64_t lines_per_turn =
        std::max<int64_t>(turn_elements * size_of(weights.dtype()) / cache_line_bytes, 1);
    const int64_t pieces = ceil_div(shape.width, panel_columns).evaluate() * lines_per_turn;
    const int64_t tiles =
        ceil_div(constant_bound(shape.roles.line_count()).value_or(48), shape.height).evaluate();
    return step(1, [&](const Dim&) {
      std::vector<Write> writes;
      const int64_t each = std::min((pieces + tiles - 1) / tiles, tiles == 1 ? 16 : terms_per_turn);
      for (int64_t i = 0; i < each; ++i) {
        const Dim piece = min((part.tile * each) + i, pieces - 1);
        const Dim line = ((piece % lines_per_turn) * turns) + turn;
        writes.push_back(
            prefetch(0, piece / lines_per_turn * panel_columns, line * (turn_elements / lines_per_turn)));
      }
      return writes;
    });
  }

  /// The cache lines that packing one panel of a block reads.
  int64_t lines_to_pack() const {
    const Expr& packed = shape.roles.packed;
    if (packed->op != Op::read || packed->operands.size() != 1) return 0;
    const int64_t terms = shape.sweep.terms_per_block();
    return is_contiguous(packed, shape.roles.column)
               ? terms
               : shape.width * ceil_div(terms * size_of(shape.dtype), cache_line_bytes).evaluate();
  }

  /// One of those.
  Body line_to_pack(const Dim& line) const {
    const bool along_columns = is_contiguous(shape.roles.packed, shape.roles.column);
    return step(along_columns ? shape.width : 1, [&](const Dim& lane) -> std::vector<Write> {
      const Dim term = along_columns ? line : line / shape.width * (cache_line_bytes / size_of(shape.dtype));
      return {prefetch(term, along_columns ? lane : line % shape.width)};
    });
  }
};

}  // namespace

Prefetches prefetches_of(const ContractionShape& shape, const SweepBlock& block, const TilePart& part,
                         const std::vector<Dim>& grid, const Machine& machine) {
  const NextBlock next{shape, block, part, grid};
  const auto nothing = [](const Dim&) { return Body(); };
  if (shape.roles.is_in_panels) {
    const int64_t elements = tensor_of(next.weights).shape().element_count().constant().value_or(0);
    const bool is_in_cache =
        machine.has_panels_in_cache ||
        elements * next.terms_per_element() * size_of(shape.dtype) < machine.l2_bytes / 4;
    // One line streams through its panels at memory's own pace, which the CPU's prefetcher keeps best alone.
    if (is_in_cache || shape.roles.lines.empty()) return {{}, nothing};
    return {{}, [next](const Dim& turn) { return next.from_panels(turn); }};
  }
  const int64_t lines = next.lines_to_pack();
  if (lines > 0 && shape.sweep.tap_count() >= 4) {
    const Dim first = min(part.tile, (lines - 1) / shape.sweep.size) * shape.sweep.size;
    return {{}, [next, first](const Dim& turn) { return next.line_to_pack(first + turn); }};
  }
  const Dim burst = ceil_div(lines, shape.patch.most_lines / shape.height);
  return {loop("p", burst, [&](const Dim& i) { return next.line_to_pack((part.tile * burst) + i); }),
          nothing};
}

}  // namespace opsmith::detail
