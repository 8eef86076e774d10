// Sums are blocked: a register takes a bounded number of terms, and is then added to a total that is f64
// where the terms are f32. So the error does not grow with the length, and a long sum keeps growing.

#include "opsmith/schedules/cpu/reduction_loops.h"

#include <algorithm>
#include <bit>

#include "opsmith/schedules/analysis/locality.h"
#include "opsmith/schedules/analysis/tiling.h"
#include "opsmith/schedules/cpu/vector/vectorise.h"

namespace opsmith::detail {
namespace {

constexpr int64_t terms_per_lane = 128;  // Of a block. Enough that adding it to the totals costs little.

/// A buffer for each of a pass's reductions, and the writes that use them all at once.
class Accumulators {
 public:
  using Values = std::function<Expr(size_t reduction)>;

  Accumulators(const std::vector<Reduction>& reductions, const std::string& name, const Dim& count,
               bool widen, std::vector<Tensor>& owner)
      : reductions_(reductions) {
    for (const Reduction& reduction : reductions) {
      buffers_.push_back(
          new_buffer(name, widen ? reduction.long_total_dtype() : reduction.value.dtype(), count));
      owner.push_back(buffers_.back());
    }
  }

  Values at(const Dim& offset) const {
    return [this, offset](size_t reduction) { return load(buffers_[reduction], offset); };
  }

  std::vector<Write> cleared(const Dim& offset) const {
    return assigned(offset, [&](size_t i) { return reductions_[i].identity(buffers_[i].dtype()); });
  }

  std::vector<Write> combined(const Dim& offset, const Values& terms) const {
    return combined(offset, at(offset), terms);
  }

  std::vector<Write> combined(const Dim& offset, const Values& earlier, const Values& later) const {
    std::vector<Expr> a;
    std::vector<Expr> b;
    for (size_t i = 0; i < reductions_.size(); ++i) {
      a.push_back(earlier(i));
      b.push_back(cast(later(i), buffers_[i].dtype()));
    }
    const std::vector<Expr> values = combined_values(reductions_, a, b);
    return assigned(offset, [&](size_t i) { return values[i]; });
  }

  std::vector<Write> assigned(const Dim& offset, const Values& values) const {
    std::vector<Write> writes;
    writes.reserve(reductions_.size());
    for (size_t i = 0; i < reductions_.size(); ++i) writes.push_back({buffers_[i], offset, values(i)});
    return writes;
  }

 private:
  const std::vector<Reduction>& reductions_;
  std::vector<Tensor> buffers_;
};

std::vector<Write> outer_writes_given(const ReductionPass& pass, const Accumulators::Values& totals) {
  Rewriter rewrite;
  for (size_t i = 0; i < pass.reductions.size(); ++i) {
    rewrite.replace(pass.reductions[i].total, cast(totals(i), pass.reductions[i].total.dtype()));
  }
  return rewritten(pass.outer_writes, rewrite);
}

Widths widths_of(const ReductionPass& pass, const Machine& machine) {
  std::vector<Expr> values = values_of(pass.inner_writes);
  for (const Reduction& reduction : pass.reductions) values.push_back(reduction.value);
  Widths widths = widths_for(values, machine);
  // Beside the accumulators, more copies of a math function would only spill.
  if (cost_of(values) > math_function_cost) widths.wide = std::min(widths.wide, 2 * widths.vector);
  // The accumulators get at most half of the registers.
  while (widths.wide > widths.vector &&
         2 * std::ssize(pass.reductions) * widths.wide > machine.vector_registers * widths.vector) {
    widths.wide /= 2;
  }
  return widths;
}

bool has_combiner(const Reduction& reduction) { return reduction.combiner != nullptr; }

/// Makes a multiply-add of `partial + a * b`.
void fuse_product(Write& write) {
  const Expr sum = write.value;
  if (sum->op != Op::add || sum->operands[1]->op != Op::multiply || size_of(sum.dtype()) < 4) return;
  write.value = product_added(sum->operands[1]->operands[0], sum->operands[1]->operands[1], sum->operands[0]);
}

std::span<const Dim> all_but_last(const std::vector<Dim>& axes) { return {axes.data(), axes.size() - 1}; }

/// Loops over the reduction axes, and gives `body` each run of at most `size` points along the last.
Body in_blocks(const std::vector<Dim>& reduction_axes, int64_t size,
               const std::function<Body(const Dim& first, const Dim& count)>& body) {
  const Dim& extent = extent_of(reduction_axes.back());
  return nest(all_but_last(reduction_axes), loop("block", ceil_div(extent, size), [&](const Dim& block) {
                return body(block * size, min(size, extent - (block * size)));
              }));
}

/// A lane that took every eighth term would take them out of order. So neighbours are combined, and then
/// neighbouring pairs, each level in vectors and over the last:
///
///   a b c d e   ->   ab cd e   ->   abcd e   ->   abcde
Body reduce_rows_in_order(const ReductionTile& tile, const ReductionPass& pass, LoopNest& nest) {
  constexpr int64_t most_terms =
      1024;  // Few levels are then shorter than a vector, and a tuple of them fits L1.
  const Dim& axis = tile.reduction_axes.back();
  const int64_t size =
      std::clamp<int64_t>(constant_bound(extent_of(axis)).value_or(most_terms), 1, most_terms);
  const Accumulators totals(pass.reductions, "total", 1, /*widen=*/true, nest.registers);
  const Accumulators terms(pass.reductions, "terms", size, /*widen=*/false, nest.scratch);
  const auto reduce_block = [&](const Dim& first, const Dim& count) {
    const Dim k = new_index("k", count);
    Rewriter rewrite({{axis}, {first + k}});
    std::vector<Write> writes =
        terms.assigned(k, [&](size_t i) { return rewrite(pass.reductions[i].value); });
    std::ranges::copy(rewritten(pass.inner_writes, rewrite), std::back_inserter(writes));
    const auto one_level = [&](const Dim& level) -> Body {
      const Dim last = new_index("last", size);
      const Dim j = new_index("j", (last + 1) / 2);
      const auto odd_one = [&] {
        return step(1, [&](const Dim&) { return terms.assigned(last / 2, terms.at(last)); });
      };
      return {
          IfInRange{{last, Expr(count - 1) >> level},
                    map_loops({j}, terms.combined(j, terms.at(2 * j), terms.at((2 * j) + 1)), tile.machine) +
                        if_at_most(last % 2, 0, odd_one)}};
    };
    return map_loops({k}, writes, tile.machine) +
           loop("level", std::bit_width(static_cast<uint64_t>(size - 1)), one_level) +
           step(1, [&](const Dim&) { return totals.combined(0, terms.at(0)); });
  };
  return detail::nest(tile.parallel_axes,
                      step(1, [&](const Dim&) { return totals.cleared(0); }) +
                          in_blocks(tile.reduction_axes, size, reduce_block) +
                          step(1, [&](const Dim&) { return outer_writes_given(pass, totals.at(0)); }));
}

}  // namespace

Body reduce_rows(const ReductionTile& tile, const ReductionPass& pass, LoopNest& nest) {
  if (std::ranges::any_of(pass.reductions, has_combiner)) {
    return reduce_rows_in_order(tile, pass, nest);
  }
  const Dim& axis = tile.reduction_axes.back();
  Widths widths = widths_of(pass, tile.machine);
  if (const std::optional<int64_t> extent = extent_of(axis).constant()) {
    widths.wide = std::min(widths.wide, static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(*extent))));
  }
  // Ragged rows are mostly short, and then combining the lanes is much of the work.
  if (has_index(most_of(extent_of(axis)))) widths.wide = widths.vector;
  const int64_t block_size = widths.wide * terms_per_lane;
  const bool needs_blocks = std::ranges::any_of(pass.reductions, [](const Reduction& reduction) {
    return reduction.combine == Op::add && is_float(reduction.value.dtype());
  });
  const bool is_one_block =
      tile.reduction_axes.size() == 1 && (!needs_blocks || proves_at_most(extent_of(axis), block_size));
  const Accumulators totals(pass.reductions, "total", 1, /*widen=*/!is_one_block, nest.registers);
  const Accumulators partials(pass.reductions, "partial", widths.wide, /*widen=*/false, nest.registers);

  const auto reduce_block = [&](const Dim& first, const Dim& count) {
    Body body = step(widths.wide, [&](const Dim& lane) { return partials.cleared(lane); }) +
                vector_loops(count, widths, [&](const Lanes& lanes) {
                  Rewriter rewrite({{axis}, {first + lanes.position}});
                  std::vector<Write> writes = partials.combined(
                      lanes.lane, [&](size_t i) { return rewrite(pass.reductions[i].value); });
                  std::ranges::copy(rewritten(pass.inner_writes, rewrite), std::back_inserter(writes));
                  return lanes.step(writes);
                }).both();
    for (int64_t half = widths.wide / 2; half > 0; half /= 2) {
      body = body +
             step(half, [&](const Dim& lane) { return partials.combined(lane, partials.at(lane + half)); });
    }
    return body + step(1, [&](const Dim&) { return totals.combined(0, partials.at(0)); });
  };
  return detail::nest(tile.parallel_axes,
                      step(1, [&](const Dim&) { return totals.cleared(0); }) +
                          (is_one_block ? reduce_block(0, extent_of(axis))
                                        : in_blocks(tile.reduction_axes, block_size, reduce_block)) +
                          step(1, [&](const Dim&) { return outer_writes_given(pass, totals.at(0)); }));
}

Body reduce_columns(const ReductionTile& tile, const ReductionPass& pass, LoopNest& nest) {
  constexpr int64_t streams = 16;  // About as many as a hardware prefetcher follows.
  const Dim terms = count_of(tile.reduction_axes);
  const bool is_ragged = has_index(most_of(terms));
  const int64_t block_size = tile.machine.is_in_a_step || is_ragged ? terms_per_lane : streams;
  const bool is_one_block =
      tile.machine.is_in_a_step && tile.reduction_axes.size() == 1 && proves_at_most(terms, block_size);
  // In a step it is arithmetic that takes the time, and not memory.
  const bool fuses_products =
      tile.machine.is_in_a_step && std::ranges::none_of(pass.reductions, has_combiner);
  const Dim& lane_axis = tile.parallel_axes.back();
  const Dim& slot = tile.row_slots.offset;
  const Widths widths = widths_of(pass, tile.machine);
  const Accumulators totals(pass.reductions, "total", tile.row_slots.count, /*widen=*/!is_one_block,
                            nest.scratch);
  const Accumulators partials(pass.reductions, "partial", widths.wide, /*widen=*/false, nest.registers);

  const auto reduce_block = [&](const Dim& first, const Dim& count) {
    return detail::nest(
        all_but_last(tile.parallel_axes),
        vector_loops(extent_of(lane_axis), widths, [&](const Lanes& lanes) {
          const Body reduce_points = loop("k", count, [&](const Dim& k) {
            Rewriter rewrite({{lane_axis, tile.reduction_axes.back()}, {lanes.position, first + k}});
            std::vector<Write> writes =
                partials.combined(lanes.lane, [&](size_t i) { return rewrite(pass.reductions[i].value); });
            if (fuses_products) std::ranges::for_each(writes, fuse_product);
            std::ranges::copy(prefetches_of_gathered_rows(values_of(writes), k, lanes.lane),
                              std::back_inserter(writes));
            return lanes.step(writes);
          });
          return step(widths.wide, [&](const Dim& lane) { return partials.cleared(lane); }) + reduce_points +
                 lanes.step(totals.combined(Substitution({lane_axis}, {lanes.position})(slot),
                                            partials.at(lanes.lane)));
        }).both());
  };
  return map_loops(tile.parallel_axes, totals.cleared(slot), tile.machine) +
         in_blocks(tile.reduction_axes, block_size, reduce_block) +
         map_loops(tile.parallel_axes,
                   outer_writes_given(pass, totals.at(fuses_products ? slot + hidden_zero(nest) : slot)),
                   tile.machine);
}

Body reduce_unrolled(const ReductionTile& tile, const ReductionPass& pass, LoopNest& /*nest*/) {
  const std::vector<Dim> extents = extents_of(tile.reduction_axes);
  std::vector<Expr> totals;
  for (int64_t point = 0; point < product_of(extents).evaluate(); ++point) {
    Rewriter rewrite({tile.reduction_axes, unflatten(point, extents)});
    std::vector<Expr> terms;
    terms.reserve(pass.reductions.size());
    for (const Reduction& reduction : pass.reductions) terms.push_back(rewrite(reduction.value));
    totals = point == 0 ? terms : combined_values(pass.reductions, totals, terms);
  }
  return map_loops(tile.parallel_axes, outer_writes_given(pass, [&](size_t i) { return totals[i]; }),
                   tile.machine);
}

}  // namespace opsmith::detail
