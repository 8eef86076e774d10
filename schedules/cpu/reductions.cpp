// Sums are blocked: a register takes a bounded number of terms, and is then added to a total that is f64
// where the terms are f32. So the error does not grow with the length, and a long sum keeps growing.

#include "opsmith/schedules/cpu/reductions.h"

#include <algorithm>
#include <bit>

#include "opsmith/schedules/cpu/vector/vectorise.h"

namespace opsmith::detail {
namespace {

/// A buffer for each of a pass's folds, and the writes that use them all at once.
class Accumulators {
 public:
  using Values = std::function<Expr(size_t fold)>;

  Accumulators(const std::vector<Fold>& folds, const std::string& name, const Dim& count, bool widen,
               std::vector<Tensor>& owner)
      : folds_(folds) {
    for (const Fold& fold : folds) {
      const bool is_f32_sum = fold.combine == Op::add && fold.value.dtype() == f32;
      buffers_.push_back(new_buffer(name, widen && is_f32_sum ? f64 : fold.value.dtype(), count));
      owner.push_back(buffers_.back());
    }
  }

  Values at(const Dim& offset) const {
    return [this, offset](size_t fold) { return load(buffers_[fold], offset); };
  }

  std::vector<Write> cleared(const Dim& offset) const {
    return assigned(offset, [&](size_t i) {
      return constant(identity_of(folds_[i].combine, buffers_[i].dtype()), buffers_[i].dtype());
    });
  }

  std::vector<Write> combined(const Dim& offset, const Values& terms) const {
    return assigned(offset, [&](size_t i) {
      return make(folds_[i].combine, {at(offset)(i), cast(terms(i), buffers_[i].dtype())});
    });
  }

 private:
  std::vector<Write> assigned(const Dim& offset, const Values& values) const {
    std::vector<Write> writes;
    writes.reserve(folds_.size());
    for (size_t i = 0; i < folds_.size(); ++i) writes.push_back({buffers_[i], offset, values(i)});
    return writes;
  }

  const std::vector<Fold>& folds_;
  std::vector<Tensor> buffers_;
};

std::vector<Write> row_writes_given(const Pass& pass, const Accumulators::Values& totals) {
  Rewriter rewrite;
  for (size_t i = 0; i < pass.folds.size(); ++i) {
    rewrite.replace(pass.folds[i].total, cast(totals(i), pass.folds[i].total.dtype()));
  }
  return rewritten(pass.row_writes, rewrite);
}

Widths widths_of(const Pass& pass, const Machine& machine) {
  std::vector<Expr> values = values_of(pass.point_writes);
  for (const Fold& fold : pass.folds) values.push_back(fold.value);
  Widths widths = widths_for(values, machine);
  // Beside the accumulators, more copies of a math function would only spill.
  if (cost_of(values) > 16) widths.wide = std::min(widths.wide, 2 * widths.vector);
  // The accumulators get at most half of the registers.
  while (widths.wide > widths.vector &&
         2 * std::ssize(pass.folds) * widths.wide > machine.vector_registers * widths.vector) {
    widths.wide /= 2;
  }
  return widths;
}

std::span<const Dim> all_but_last(const std::vector<Dim>& axes) { return {axes.data(), axes.size() - 1}; }

/// Loops over the sweep, and gives `body` each run of at most `size` points along its last axis.
Body sweep_in_blocks(const std::vector<Dim>& sweep, int64_t size,
                     const std::function<Body(const Dim& first, const Dim& count)>& body) {
  const Dim& extent = extent_of(sweep.back());
  return nest(all_but_last(sweep), loop("block", ceil_div(extent, size), [&](const Dim& block) {
                return body(block * size, min(size, extent - (block * size)));
              }));
}

}  // namespace

Body fold_along_rows(const Tile& tile, const Pass& pass, LoopNest& nest) {
  constexpr int64_t terms_per_lane = 128;
  const Dim& axis = tile.sweep.back();
  Widths widths = widths_of(pass, tile.machine);
  if (const std::optional<int64_t> extent = extent_of(axis).constant()) {
    widths.wide = std::min(widths.wide, static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(*extent))));
  }
  const int64_t block_size = widths.wide * terms_per_lane;
  const bool needs_blocks = std::ranges::any_of(
      pass.folds, [](const Fold& fold) { return fold.combine == Op::add && is_float(fold.value.dtype()); });
  const bool is_one_block =
      tile.sweep.size() == 1 && (!needs_blocks || proves_at_most(extent_of(axis), block_size));
  const Accumulators totals(pass.folds, "total", 1, /*widen=*/!is_one_block, nest.registers);
  const Accumulators partials(pass.folds, "partial", widths.wide, /*widen=*/false, nest.registers);

  const auto fold_block = [&](const Dim& first, const Dim& count) {
    Body body = step(widths.wide, [&](const Dim& lane) { return partials.cleared(lane); }) +
                vector_loops(count, widths, [&](const Lanes& lanes) {
                  Rewriter rewrite({{axis}, {first + lanes.position}});
                  std::vector<Write> writes =
                      partials.combined(lanes.lane, [&](size_t i) { return rewrite(pass.folds[i].value); });
                  std::ranges::copy(rewritten(pass.point_writes, rewrite), std::back_inserter(writes));
                  return lanes.step(writes);
                }).both();
    for (int64_t half = widths.wide / 2; half > 0; half /= 2) {
      body = body +
             step(half, [&](const Dim& lane) { return partials.combined(lane, partials.at(lane + half)); });
    }
    return body + step(1, [&](const Dim&) { return totals.combined(0, partials.at(0)); });
  };
  return detail::nest(tile.rows,
                      step(1, [&](const Dim&) { return totals.cleared(0); }) +
                          (is_one_block ? fold_block(0, extent_of(axis))
                                        : sweep_in_blocks(tile.sweep, block_size, fold_block)) +
                          step(1, [&](const Dim&) { return row_writes_given(pass, totals.at(0)); }));
}

Body fold_across_rows(const Tile& tile, const Pass& pass, LoopNest& nest) {
  constexpr int64_t streams = 16;  // About as many as a hardware prefetcher follows.
  const Dim& row = tile.rows.back();
  const Dim& slot = tile.row_slots.offset;
  const Widths widths = widths_of(pass, tile.machine);
  const Accumulators totals(pass.folds, "total", tile.row_slots.count, /*widen=*/true, nest.scratch);
  const Accumulators partials(pass.folds, "partial", widths.wide, /*widen=*/false, nest.registers);

  const auto fold_block = [&](const Dim& first, const Dim& count) {
    return detail::nest(all_but_last(tile.rows),
                        vector_loops(extent_of(row), widths, [&](const Lanes& lanes) {
                          const Body fold_points = loop("k", count, [&](const Dim& k) {
                            Rewriter rewrite({{row, tile.sweep.back()}, {lanes.position, first + k}});
                            return lanes.step(partials.combined(
                                lanes.lane, [&](size_t i) { return rewrite(pass.folds[i].value); }));
                          });
                          return step(widths.wide, [&](const Dim& lane) { return partials.cleared(lane); }) +
                                 fold_points +
                                 lanes.step(totals.combined(Substitution({row}, {lanes.position})(slot),
                                                            partials.at(lanes.lane)));
                        }).both());
  };
  return map_loops(tile.rows, totals.cleared(slot), tile.machine) +
         sweep_in_blocks(tile.sweep, streams, fold_block) +
         map_loops(tile.rows, row_writes_given(pass, totals.at(slot)), tile.machine);
}

Body fold_unrolled(const Tile& tile, const Pass& pass, LoopNest& /*nest*/) {
  const std::vector<Dim> extents = extents_of(tile.sweep);
  std::vector<Expr> totals;
  for (int64_t point = 0; point < product_of(extents).evaluate(); ++point) {
    Rewriter rewrite({tile.sweep, unflatten(point, extents)});
    for (size_t i = 0; i < pass.folds.size(); ++i) {
      const Expr term = rewrite(pass.folds[i].value);
      if (point == 0) {
        totals.push_back(term);
      } else {
        totals[i] = make(pass.folds[i].combine, {totals[i], term});
      }
    }
  }
  return map_loops(tile.rows, row_writes_given(pass, [&](size_t i) { return totals[i]; }), tile.machine);
}

}  // namespace opsmith::detail
