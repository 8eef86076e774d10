// Sums are blocked: a register takes a bounded number of terms, and is then added to a total that is f64
// where the terms are f32. So the error does not grow with the length, and a long sum keeps growing.

#include "opsmith/schedules/cpu/reduction_loops.h"

#include <algorithm>
#include <bit>

#include "opsmith/schedules/cpu/vector/vectorise.h"

namespace opsmith::detail {
namespace {

/// A buffer for each of a pass's reductions, and the writes that use them all at once.
class Accumulators {
 public:
  using Values = std::function<Expr(size_t reduction)>;

  Accumulators(const std::vector<Reduction>& reductions, const std::string& name, const Dim& count,
               bool widen, std::vector<Tensor>& owner)
      : reductions_(reductions) {
    for (const Reduction& reduction : reductions) {
      const bool is_f32_sum = reduction.combine == Op::add && reduction.value.dtype() == f32;
      buffers_.push_back(new_buffer(name, widen && is_f32_sum ? f64 : reduction.value.dtype(), count));
      owner.push_back(buffers_.back());
    }
  }

  Values at(const Dim& offset) const {
    return [this, offset](size_t reduction) { return load(buffers_[reduction], offset); };
  }

  std::vector<Write> cleared(const Dim& offset) const {
    return assigned(offset, [&](size_t i) {
      return constant(identity_of(reductions_[i].combine, buffers_[i].dtype()), buffers_[i].dtype());
    });
  }

  std::vector<Write> combined(const Dim& offset, const Values& terms) const {
    return assigned(offset, [&](size_t i) {
      return make(reductions_[i].combine, {at(offset)(i), cast(terms(i), buffers_[i].dtype())});
    });
  }

 private:
  std::vector<Write> assigned(const Dim& offset, const Values& values) const {
    std::vector<Write> writes;
    writes.reserve(reductions_.size());
    for (size_t i = 0; i < reductions_.size(); ++i) writes.push_back({buffers_[i], offset, values(i)});
    return writes;
  }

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

std::span<const Dim> all_but_last(const std::vector<Dim>& axes) { return {axes.data(), axes.size() - 1}; }

/// Loops over the reduction axes, and gives `body` each run of at most `size` points along the last.
Body in_blocks(const std::vector<Dim>& reduction_axes, int64_t size,
               const std::function<Body(const Dim& first, const Dim& count)>& body) {
  const Dim& extent = extent_of(reduction_axes.back());
  return nest(all_but_last(reduction_axes), loop("block", ceil_div(extent, size), [&](const Dim& block) {
                return body(block * size, min(size, extent - (block * size)));
              }));
}

}  // namespace

Body reduce_rows(const ReductionTile& tile, const ReductionPass& pass, LoopNest& nest) {
  constexpr int64_t terms_per_lane = 128;  // Enough that combining the lanes costs little.
  const Dim& axis = tile.reduction_axes.back();
  Widths widths = widths_of(pass, tile.machine);
  if (const std::optional<int64_t> extent = extent_of(axis).constant()) {
    widths.wide = std::min(widths.wide, static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(*extent))));
  }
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
  const Dim& lane_axis = tile.parallel_axes.back();
  const Dim& slot = tile.row_slots.offset;
  const Widths widths = widths_of(pass, tile.machine);
  const Accumulators totals(pass.reductions, "total", tile.row_slots.count, /*widen=*/true, nest.scratch);
  const Accumulators partials(pass.reductions, "partial", widths.wide, /*widen=*/false, nest.registers);

  const auto reduce_block = [&](const Dim& first, const Dim& count) {
    return detail::nest(
        all_but_last(tile.parallel_axes),
        vector_loops(extent_of(lane_axis), widths, [&](const Lanes& lanes) {
          const Body reduce_points = loop("k", count, [&](const Dim& k) {
            Rewriter rewrite({{lane_axis, tile.reduction_axes.back()}, {lanes.position, first + k}});
            return lanes.step(
                partials.combined(lanes.lane, [&](size_t i) { return rewrite(pass.reductions[i].value); }));
          });
          return step(widths.wide, [&](const Dim& lane) { return partials.cleared(lane); }) + reduce_points +
                 lanes.step(totals.combined(Substitution({lane_axis}, {lanes.position})(slot),
                                            partials.at(lanes.lane)));
        }).both());
  };
  return map_loops(tile.parallel_axes, totals.cleared(slot), tile.machine) +
         in_blocks(tile.reduction_axes, streams, reduce_block) +
         map_loops(tile.parallel_axes, outer_writes_given(pass, totals.at(slot)), tile.machine);
}

Body reduce_unrolled(const ReductionTile& tile, const ReductionPass& pass, LoopNest& /*nest*/) {
  const std::vector<Dim> extents = extents_of(tile.reduction_axes);
  std::vector<Expr> totals;
  for (int64_t point = 0; point < product_of(extents).evaluate(); ++point) {
    Rewriter rewrite({tile.reduction_axes, unflatten(point, extents)});
    for (size_t i = 0; i < pass.reductions.size(); ++i) {
      const Expr term = rewrite(pass.reductions[i].value);
      if (point == 0) {
        totals.push_back(term);
      } else {
        totals[i] = make(pass.reductions[i].combine, {totals[i], term});
      }
    }
  }
  return map_loops(tile.parallel_axes, outer_writes_given(pass, [&](size_t i) { return totals[i]; }),
                   tile.machine);
}

}  // namespace opsmith::detail
