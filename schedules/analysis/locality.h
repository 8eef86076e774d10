#pragma once

// What a group's loads say about how to walk its memory.

#include "opsmith/schedules/ir/loop_nest.h"
#include "opsmith/schedules/ir/machine.h"

namespace opsmith::detail {

/// How many points fit in L1, with all that they load and store.
int64_t points_in_l1(const Group& group);

/// Makes the axes that a large operand is broadcast along vary fastest, so that its tile is used again while
/// it is still in cache.
void order_for_reuse(std::vector<Dim>& grid, const Group& tiled);

/// A later pass works in cache and leaves memory idle, so it fetches what the next tile will start with.
std::vector<Write> next_tile_prefetches(const Group& tiled, const std::vector<Dim>& grid);
/// And the lines that the last pass will write, which does too little else to hide the wait for them.
std::vector<Write> result_prefetches(const Group& tiled);

/// The hardware follows a load that runs through a map's tile, but not its jump to the next one.
std::vector<Write> prefetches_over_jumps(const Group& tiled, const std::vector<Dim>& grid,
                                         const std::vector<Dim>& within);

/// Whether an axis would leave even a vector of eight lanes part empty.
inline bool is_too_short_for_lanes(const Dim& extent) { return proves_at_most(extent, 7); }

/// How well lanes along `axis` suit the loads: the elements that are contiguous, less those that are
/// gathered. So a few parameters for each channel do not outweigh the image.
double contiguity(const Group& group, const Dim& axis);
/// Whether one of the loads of `value` moves an element at a time along `axis`.
bool is_contiguous(const Expr& value, const Dim& axis);
/// Among the parallel axes and among the reduction axes, moves the axis that suits lanes best to the end, if
/// any suits them. `whole` is the group with all of its axes.
void put_contiguous_axes_last(Group& group, const Group& whole);

/// An outer axis that a load runs along, while the lanes run across that load's rows, as in a transpose.
struct Crossing {
  size_t axis;
  int64_t run;  // A step that takes this many of its positions transposes whole loads, and gathers nothing.
};

std::optional<Crossing> crossing_of(const std::vector<Dim>& axes, const std::vector<Expr>& values);

/// Enough that starting a task costs little beside it: a few microseconds.
inline int64_t points_per_task(const Group& group) {
  constexpr int costly = 50;  // Several math functions.
  return cost_of(group.values()) <= costly ? 16384 : 4096;
}

/// Where `k` picks rows of a large table by data, this asks for the row that a later `k` will pick.
std::vector<Write> prefetches_of_gathered_rows(const std::vector<Expr>& values, const Dim& k,
                                               const Dim& lane);

/// A recurrence's slices lie far apart, and each is too short for the hardware to notice. So this asks for
/// those of a later step.
Body prefetches_of_slices(const StepLoop& loop, const Dim& step);

}  // namespace opsmith::detail
