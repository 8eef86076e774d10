#pragma once

#include "opsmith/schedules/ir/loop_nest.h"
#include "opsmith/schedules/ir/machine.h"

namespace opsmith::detail {

/// A formula that costs more than this probably has a math function in it.
inline constexpr int math_function_cost = 16;

struct Widths {
  int64_t vector;  // The lanes of one register.
  int64_t wide;    // The lanes of a main loop's step: several registers, so that their latencies overlap.
};

Widths widths_for(const std::vector<Expr>& values, const Machine& machine);

/// Some consecutive positions along an axis, one to a lane.
struct Lanes {
  Dim position;
  Dim lane;
  Dim active;

  /// The step that makes `writes` for these lanes.
  Body step(std::vector<Write> writes) const { return {Step{lane, active, std::move(writes)}}; }
};

struct VectorLoops {
  Body main;
  Body tail;  // What only the real extent decides: one loop or one test, or nothing.

  Body both() const { return main + tail; }
};

/// Covers [0, extent) with wide steps and then the rest: one or two narrower steps if that is a constant, and
/// otherwise masked ones. Nothing is computed twice, and no lane leaves the extent.
VectorLoops vector_loops(const Dim& extent, Widths widths, const std::function<Body(const Lanes&)>& body);

/// Makes `writes` at every point of `axes`, with lanes along the last. If that is short, they span several.
Body map_loops(std::vector<Dim> axes, const std::vector<Write>& writes, const Machine& machine);

}  // namespace opsmith::detail
