#include "opsmith/schedules/cpu/vector/vectorise.h"

#include <algorithm>
#include <numeric>

#include "opsmith/base/bits.h"
#include "opsmith/schedules/analysis/locality.h"
#include "opsmith/schedules/cpu/vector/loop_partition.h"

namespace opsmith::detail {
namespace {

/// Removes and returns the last axes, if they are constant and together would leave much of a vector empty.
std::vector<Dim> take_short_axes(std::vector<Dim>& axes, int64_t lanes) {
  std::vector<Dim> taken;
  int64_t points = 1;
  while (axes.size() > 1 && points < lanes) {
    const int64_t extent = extent_of(axes.back()).constant().value_or(0);
    if (extent == 0 || extent >= 2 * lanes || extent * points > 4 * lanes) break;
    points *= extent;
    taken.insert(taken.begin(), axes.back());
    axes.pop_back();
  }
  return taken;
}

/// Lays several short rows end to end in one step. Whatever is contiguous stays a plain load, and any other
/// offset repeats with the step, so it becomes a constant shuffle.
Body short_row_loops(const Dim& row, const std::vector<Dim>& short_axes, const std::vector<Write>& writes,
                     Widths widths) {
  const std::vector<Dim> extents = extents_of(short_axes);
  const int64_t length = product_of(extents).evaluate();
  int64_t rows_per_step = widths.vector / std::gcd(length, widths.vector);
  while (rows_per_step * length > 8 * widths.vector) rows_per_step /= 2;
  while (2 * rows_per_step * length <= widths.wide) rows_per_step *= 2;
  const auto rows_from = [&](const Dim& first, int64_t count) {
    return step(count * length, [&](const Dim& lane) {
      Substitution spread(short_axes, unflatten(lane % length, extents));
      spread.set(row, first + (lane / length));
      Rewriter rewrite(spread);
      return rewritten(writes, rewrite);
    });
  };
  const Dim steps = extent_of(row) / rows_per_step;
  const Dim rest = proves_multiple(extent_of(row), rows_per_step) ? 0 : extent_of(row) % rows_per_step;
  return loop("v", steps, [&](const Dim& i) { return rows_from(i * rows_per_step, rows_per_step); }) +
         loop("t", rest, [&](const Dim& i) { return rows_from((steps * rows_per_step) + i, 1); });
}

}  // namespace

Widths widths_for(const std::vector<Expr>& values, const Machine& machine) {
  int widest = 2;  // Few CPUs mask bytes, and a tail that is masked by branches should stay short.
  const auto is_address = [](const Expr& node) { return node->op == Op::read; };
  for (const Expr& node : post_order(values, is_address)) {
    if (node->op != Op::size) widest = std::max(widest, size_of(arithmetic_dtype(node.dtype())));
  }
  const int64_t vector = machine.vector_bytes / widest;
  const int unroll = cost_of(values) <= 120 ? 4 : 1;  // A very long formula has enough to overlap by itself.
  return {vector, vector * unroll};
}

VectorLoops vector_loops(const Dim& extent, Widths widths, const std::function<Body(const Lanes&)>& body) {
  const auto lanes_from = [&](const Dim& first, int64_t width, const Dim& active) {
    const Dim lane = new_index("lane", width);
    return body({first + lane, lane, active});
  };
  if (!extent.is_constant() && proves_at_most(extent, 1)) {
    return {{}, loop("t", extent, [&](const Dim&) { return lanes_from(0, 1, 1); })};
  }
  const Dim steps = extent / widths.wide;
  const Body main =
      loop("v", steps, [&](const Dim& i) { return lanes_from(i * widths.wide, widths.wide, widths.wide); });
  if (proves_multiple(extent, widths.wide)) return {main, {}};
  const Dim done = steps * widths.wide;
  const Dim rest = extent - done;

  if (rest.is_constant()) {
    // LLVM takes a value of three vectors apart lane by lane when it lifts it out of a loop.
    const Dim pair = rest.evaluate() > 2 * widths.vector ? 2 * widths.vector : 0;
    const Body first = pair == 0 ? Body() : lanes_from(done, pair.evaluate(), pair);
    return {main + first + lanes_from(done + pair, (rest - pair).evaluate(), rest - pair), {}};
  }
  const bool needs_mask = !proves_multiple(extent, widths.vector);
  return {main, loop("t", ceil_div(rest, widths.vector), [&](const Dim& i) {
            const Dim skipped = i * widths.vector;
            return lanes_from(done + skipped, widths.vector,
                              needs_mask ? min(rest - skipped, widths.vector) : widths.vector);
          })};
}

namespace {

/// `nest(axes, body)`, but if the body is a loop, that goes outside the others.
Body outside(std::span<const Dim> axes, const Body& body) {
  const auto* turns = body.size() == 1 ? std::get_if<Loop>(body.data()) : nullptr;
  return turns != nullptr ? Body{Loop{turns->index, nest(axes, turns->body)}} : nest(axes, body);
}

/// Lanes along the last axis.
Body row_loops(std::vector<Dim> axes, const std::vector<Write>& writes, Widths widths) {
  const Dim inner = axes.back();
  axes.pop_back();

  Body mains;
  Body rest;
  for (const LoopSection& section : sections_along(inner, writes)) {
    const auto write_lanes = [&](const Lanes& lanes) {
      Rewriter rewrite({{section.axis}, {lanes.position}});
      return lanes.step(rewritten(section.writes, rewrite));
    };
    const Dim& extent = extent_of(section.axis);
    const auto [main, tail] = vector_loops(extent, widths, write_lanes);
    if (axes.empty() || extent.is_constant() || section.writes.size() == writes.size() || main.empty()) {
      mains = mains + main;
    } else {
      // Sections that share a loop double the addresses to set up for each row, which a row of a step or two
      // does not repay. Such rows go down the tile instead.
      const Dim steps = extent / widths.wide;
      const Dim is_long = min(steps / 3, 1);
      const Body down = vector_loops(widths.wide * steps * (1 - is_long), widths, write_lanes).main;
      rest = rest + loop("long", is_long, [&](const Dim&) { return nest(axes, main); }) + outside(axes, down);
    }
    // Rows without a tail then pay nothing for it.
    rest = rest + outside(axes, tail);
  }
  return nest(axes, mains) + rest;
}

/// Takes a run of positions along the crossing axis in each step, and the few that are left one by one.
Body transposing_loops(std::vector<Dim> axes, Crossing crossing, const std::vector<Write>& writes,
                       int64_t lanes) {
  const Dim across = axes[crossing.axis];
  axes.erase(axes.begin() + static_cast<ptrdiff_t>(crossing.axis));
  const auto loops_for = [&](const Dim& first, const Dim& turns, int64_t run) -> Body {
    if (proves_at_most(turns, 0)) return {};
    const Dim turn = new_index("i", turns);
    std::vector<Write> all;
    for (int64_t i = 0; i < run; ++i) {
      Rewriter rewrite({{across}, {first + (turn * run) + i}});
      std::ranges::copy(rewritten(writes, rewrite), std::back_inserter(all));
    }
    std::vector<Dim> loops = axes;
    loops.insert(loops.end() - 1, turn);
    return row_loops(loops, all, {lanes, lanes});
  };
  const Dim& extent = extent_of(across);
  const Dim rest = proves_multiple(extent, crossing.run) ? 0 : extent % crossing.run;
  return loops_for(0, extent / crossing.run, crossing.run) + loops_for(extent - rest, rest, 1);
}

}  // namespace

Body map_loops(std::vector<Dim> axes, const std::vector<Write>& writes, const Machine& machine) {
  if (writes.empty()) return {};
  if (axes.empty()) return step(1, [&](const Dim&) { return writes; });
  const std::vector<Expr> values = values_of(writes);
  const Widths widths = widths_for(values, machine);
  // Rows of whole vectors waste no lanes, so only a costly formula gains by taking several at once.
  const bool is_whole = proves_multiple(extent_of(axes.back()), widths.vector) &&
                        (cost_of(values) <= 16 || widths.wide == widths.vector);
  const std::vector<Dim> short_axes = is_whole ? std::vector<Dim>() : take_short_axes(axes, widths.vector);
  if (!short_axes.empty()) {
    return nest({axes.data(), axes.size() - 1}, short_row_loops(axes.back(), short_axes, writes, widths));
  }
  // Beside a long formula a gather costs little, and copies of the formula would cost much.
  const std::optional<Crossing> crossing = crossing_of(axes, values);
  if (crossing && crossing->run <= widths.vector && crossing->run * cost_of(values) <= 400) {
    return transposing_loops(axes, *crossing, writes, widths.vector);
  }
  return row_loops(axes, writes, widths);
}

}  // namespace opsmith::detail
