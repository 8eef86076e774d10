// How a loop becomes vector steps. With 8 lanes to a register and an unroll of 4:
//
//   extent 100       3 steps of 32 lanes, and one of 4
//   extent n         n / 32 steps of 32 lanes, and then steps of 8, masked
//   rows of 3        8 rows at a time, laid end to end in one step of 24 lanes
//   a transpose      4 rows at a time, so that each lane's 4 loads are one short load and a shuffle

#include "opsmith/schedules/cpu/vector/vectorise.h"

#include <algorithm>
#include <numeric>

#include "opsmith/base/bits.h"
#include "opsmith/schedules/analysis/locality.h"
#include "opsmith/schedules/cpu/vector/loop_partition.h"

namespace opsmith::detail {
namespace {

constexpr int usual_unroll = 4;  // Independent vectors in a step, which hide the latency of an FMA.
constexpr int longest_unrolled_cost = 120;  // A longer formula has enough to overlap by itself.
// So has one with more loads, and LLVM may take minutes over the pairs among hundreds of those in one loop.
constexpr size_t most_unrolled_loads = 12;
constexpr int64_t most_vectors_per_step = 8;  // For short rows that are laid end to end. More would spill.
// Beside a long formula a gather costs little, and copies of it would cost much.
constexpr int most_transposing_cost = 400;

/// Whether rows of `length` along `row` lie so close in every buffer that a step of several needs no gather.
bool lie_close(const Dim& row, int64_t length, const std::vector<Write>& writes) {
  constexpr int64_t most_spread = 3;  // As far as a shuffle reaches.
  return std::ranges::all_of(
             writes, [&](const Write& write) { return stride_of(write.offset, row) == Dim(length); }) &&
         std::ranges::all_of(loads_in(values_of(writes)), [&](const Expr& node) {
           const std::optional<Dim> stride = stride_of(node->operands[0]->size, row);
           return stride && proves_at_most(*stride, most_spread * length);
         });
}

/// Removes and returns the last axes, if they are constant and together would leave much of a vector empty.
std::vector<Dim> take_short_axes(std::vector<Dim>& axes, const std::vector<Write>& writes, int64_t lanes) {
  constexpr int64_t shortest_step = 7;  // That is still faster by itself than a gather.
  std::vector<Dim> taken;
  int64_t points = 1;
  while (axes.size() > 1 && points < lanes) {
    const int64_t extent = extent_of(axes.back()).constant().value_or(0);
    if (extent == 0 || extent >= 2 * lanes || extent * points > usual_unroll * lanes) break;
    if (extent * points >= shortest_step && !lie_close(axes.end()[-2], extent * points, writes)) break;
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
  while (rows_per_step * length > most_vectors_per_step * widths.vector) rows_per_step /= 2;
  while (2 * rows_per_step * length <= widths.wide) rows_per_step *= 2;
  const auto rows_from = [&](const Dim& first, int64_t count) {
    return step(count * length, [&](const Dim& lane) {
      Substitution spread(short_axes, unflatten(lane % length, extents));
      spread.set(row, first + (lane / length));
      Rewriter rewrite(spread);
      return rewritten(writes, rewrite);
    });
  };
  // The rest go in narrower steps: each half that a constant count has, or else a vector at a time.
  const Dim& rows = extent_of(row);
  Body body;
  Dim done = 0;
  const auto take_steps = [&](const char* name, int64_t count) {
    const Dim steps = (rows - done) / count;
    body = body + loop(name, steps, [&](const Dim& i) { return rows_from(done + (i * count), count); });
    done = proves_multiple(rows, count) ? rows : rows / count * count;
  };
  take_steps("v", rows_per_step);
  int64_t count = rows_per_step;
  for (; count * length > widths.vector && count % 2 == 0; count /= 2) {
    if (rows.is_constant() && count < rows_per_step) take_steps("t", count);
  }
  if (count < rows_per_step) take_steps("t", count);
  const std::optional<int64_t> rest = (rows - done).constant();
  if (rest > 1) return body + rows_from(done, rest.value_or(1));
  take_steps("t", 1);
  return body;
}

}  // namespace

Widths widths_for(const std::vector<Expr>& values, const Machine& machine) {
  int widest = 2;  // Few CPUs mask bytes, and a tail that is masked by branches should stay short.
  const auto is_address = [](const Expr& node) { return node->op == Op::read; };
  for (const Expr& node : post_order(values, is_address)) {
    if (node->op != Op::size) widest = std::max(widest, size_of(arithmetic_dtype(node.dtype())));
  }
  const int64_t vector = machine.vector_bytes / widest;
  const int unroll =
      cost_of(values) <= longest_unrolled_cost && loads_in(values).size() <= most_unrolled_loads
          ? usual_unroll
          : 1;
  return {vector, vector * unroll};
}

VectorLoops vector_loops(const Dim& extent, Widths widths, const std::function<Body(const Lanes&)>& body) {
  const auto lanes_from = [&](const Dim& first, int64_t width, const Dim& active) {
    const Dim lane = new_index("lane", width);
    return body({first + lane, lane, active});
  };
  if (!extent.is_constant() && proves_at_most(extent, 1)) {
    return {{}, if_at_most(1, extent, [&] { return lanes_from(0, 1, 1); })};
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

/// `nest(axes, body)`, but if the body is a loop or a test, that goes outside the others.
Body outside(std::span<const Dim> axes, const Body& body) {
  const Statement* const only = body.size() == 1 ? body.data() : nullptr;
  if (const auto* loop = std::get_if<Loop>(only)) return {Loop{loop->index, nest(axes, loop->body)}};
  if (const auto* test = std::get_if<If>(only)) {
    return {If{test->margin, nest(axes, test->then), nest(axes, test->otherwise)}};
  }
  return nest(axes, body);
}

/// Lanes along the last axis.
Body row_loops(std::vector<Dim> axes, const std::vector<Write>& writes, Widths widths) {
  const Dim inner = axes.back();
  axes.pop_back();

  Body mains;
  Body rest;
  for (const LoopPartition& partition : partition_along(inner, writes)) {
    const auto write_lanes = [&](const Lanes& lanes) {
      Rewriter rewrite({{partition.axis}, {lanes.position}});
      return lanes.step(rewritten(partition.writes, rewrite));
    };
    const Dim& extent = extent_of(partition.axis);
    const VectorLoops loops = vector_loops(extent, widths, write_lanes);
    if (axes.empty() || extent.is_constant() || partition.writes.size() == writes.size() ||
        loops.main.empty()) {
      mains = mains + loops.main;
    } else {
      // Partitions that share a loop double the addresses to set up for each row, which a row of a step or
      // two does not repay. Such rows go down the tile instead.
      constexpr int64_t fewest_steps = 3;
      rest = rest + if_at_most(
                        fewest_steps, extent / widths.wide, [&] { return nest(axes, loops.main); },
                        [&] { return outside(axes, loops.main); });
    }
    // Rows without a tail then pay nothing for it.
    rest = rest + outside(axes, loops.tail);
  }
  return nest(axes, mains) + rest;
}

/// Takes a run of positions along the crossing axis in each step, and the few that are left one by one.
Body transposing_loops(std::vector<Dim> axes, Crossing crossing, const std::vector<Write>& writes,
                       int64_t lanes) {
  const Dim across = axes[crossing.axis];
  axes.erase(axes.begin() + static_cast<ptrdiff_t>(crossing.axis));
  const auto loops_for = [&](const Dim& first, const Dim& iterations, int64_t run) -> Body {
    if (proves_at_most(iterations, 0)) return {};
    const Dim iteration = new_index("i", iterations);
    std::vector<Write> all;
    for (int64_t i = 0; i < run; ++i) {
      Rewriter rewrite({{across}, {first + (iteration * run) + i}});
      std::ranges::copy(rewritten(writes, rewrite), std::back_inserter(all));
    }
    std::vector<Dim> loops = axes;
    loops.insert(loops.end() - 1, iteration);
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
  // A load can be transposed, but a store would be scattered. So the lanes follow the stores.
  const auto stored_along = std::ranges::find_if(axes, [&](const Dim& axis) {
    return stride_of(writes[0].offset, axis) == Dim(1) && !is_too_short_for_lanes(extent_of(axis));
  });
  if (stored_along != axes.end() && !depends_on(count_of(axes), *stored_along)) {
    std::rotate(stored_along, stored_along + 1, axes.end());
  }
  const std::vector<Expr> values = values_of(writes);
  const Widths widths = widths_for(values, machine);
  // Rows of whole vectors waste no lanes, so only a costly formula gains by taking several at once.
  const bool is_whole = proves_multiple(extent_of(axes.back()), widths.vector) &&
                        (cost_of(values) <= math_function_cost || widths.wide == widths.vector);
  const std::vector<Dim> short_axes =
      is_whole ? std::vector<Dim>() : take_short_axes(axes, writes, widths.vector);
  if (!short_axes.empty()) {
    return nest({axes.data(), axes.size() - 1}, short_row_loops(axes.back(), short_axes, writes, widths));
  }
  const std::optional<Crossing> crossing = crossing_of(axes, values);
  if (crossing && crossing->run <= widths.vector &&
      crossing->run * cost_of(values) <= most_transposing_cost) {
    return transposing_loops(axes, *crossing, writes, widths.vector);
  }
  return row_loops(axes, writes, widths);
}

}  // namespace opsmith::detail
