#pragma once

// A finished schedule: plain loops around vector steps. It is all that code generation sees. For `y =
// relu(x)` over f32[50000] on AVX2, it is roughly:
//
//   parallel tile < 4                                  grid
//     for v < min(16384, 50000 - 16384*tile) / 32:     Loop
//       vector lane < 32:                              Step, of four registers
//         y[16384*tile + 32*v + lane] = max(x[16384*tile + 32*v + lane], 0)
//     ...                                              and a masked tail

#include "opsmith/schedules/ir/group.h"

namespace opsmith::detail {

struct Statement;
using Body = std::vector<Statement>;

/// One vector operation: it evaluates the values for all lanes at once, and then writes them. `lane` has a
/// constant extent. Lanes from `active` on are masked, so they touch no memory and leave registers as they
/// were.
struct Step {
  Dim lane;
  Dim active;
  std::vector<Write> writes;
};

/// Runs `body` for each value of an index variable, in order.
struct Loop {
  Dim index;
  Body body;
};

/// A branch on sizes and indices: `then` runs if `margin` is not negative.
struct If {
  Dim margin;
  Body then;
  Body otherwise;
};

/// Defines an index, and runs `body` unless that is out of range.
struct IfInRange {
  CheckedIndex checked;
  Body body;
};

/// A branch on data: it runs one body if `condition` holds in any lane, and otherwise the other.
struct IfAnyLane {
  Dim lane;
  Expr condition;
  Body if_any;
  Body if_none;
};

/// Calls `body` as a function of its own, with no values left in the nest's registers before or after. LLVM
/// would otherwise keep the constants of the code round a hot loop in the registers that the loop needs.
struct NoInline {
  Body body;
};

/// On a GPU, waits until all of the block's threads have got here, and their writes to shared memory show.
struct Barrier {};

struct Statement : std::variant<Step, Loop, If, IfInRange, IfAnyLane, NoInline, Barrier> {
  using variant::variant;
};

/// A lambda for each kind of statement, for `visit_statement`. One that is left out fails to compile.
template <class... Cases>
struct StatementCases : Cases... {  // NOLINT(misc-multiple-inheritance): that is how lambdas overload.
  using Cases::operator()...;
};

template <class... Cases>
void visit_statement(const Statement& statement, Cases... cases) {
  std::visit(StatementCases<Cases...>{cases...}, static_cast<const Statement::variant&>(statement));
}

/// The code for one kernel, or one variant of it. Each point of `grid` is a tile. A task is a run of tiles,
/// on any thread.
struct LoopNest {
  std::string rule;
  std::vector<Dim> grid;
  Dim tiles_per_task = 1;
  std::vector<Tensor> scratch;    // Memory of the task's own.
  std::vector<Tensor> registers;  // The same, but small, and addressed by lane and constant alone.
  Body body;
  std::vector<std::pair<Dim, Dim>> named_sizes;  // Symbols of its own, and what they stand for.
  std::optional<RoutineCall> routine;            // Instead of a body.
  std::optional<Dim> threaded_axis;              // The group's, in terms of the grid.
  Dim when;  // Among the variants of a launch, it suits the sizes for which this is not negative.
  bool continues = false;     // The next variant runs after it.
  std::optional<Dim> thread;  // Only on a GPU: see gpu/nest.h.
};

/// Where a step's lanes stride through memory, this many loads from consecutive offsets are done together, as
/// a short load for each lane and a transpose. Every CPU shuffles fastest within 16 bytes.
inline int64_t transposed_run(DType dtype) { return 16 / size_of(dtype); }

// These build statements, and leave out what the sizes prove needless.

Body operator+(Body first, const Body& second);

/// `count` iterations.
Body loop(std::string_view name, const Dim& count, const std::function<Body(const Dim& index)>& body);

/// The same unrolled by `factor`, with a second loop for the remainder. Each iteration of the first loop
/// starts with `first`.
Body unrolled_loop(std::string_view name, const Dim& count, int64_t factor,
                   const std::function<Body(const Dim& iteration)>& first,
                   const std::function<Body(const Dim& index)>& body);

/// `if (a <= b) then(); else otherwise();`
Body if_at_most(const Dim& a, const Dim& b, const std::function<Body()>& then,
                const std::function<Body()>& otherwise = {});

/// A loop per axis, outermost first.
Body nest(std::span<const Dim> axes, Body body);

/// Defines each index in turn, and runs `body` if all are in range.
Body where_in_range(std::span<const CheckedIndex> indices, Body body);

/// A step with all of its `width` lanes active.
Body step(int64_t width, const std::function<std::vector<Write>(const Dim& lane)>& writes);

/// A short stand-in for a size that is at least 1, so that a long formula does not spread into every index.
Dim named_size(LoopNest& nest, std::string_view name, const Dim& size);

/// A 0 that arrives at run time. Added to a load's offset, it keeps LLVM from knowing what was stored there.
Dim hidden_zero(LoopNest& nest);

/// All of the work of `part`, as loops within a task of `whole`, which takes on its buffers and sizes.
Body as_part_of(LoopNest& whole, const LoopNest& part);

/// Leaves in the grid only what `position` depends on. The rest of it becomes loops inside each task.
void thread_only(LoopNest& nest, const Dim& position);

/// The buffers that the nest reads or writes, other than its own, each once.
std::vector<Tensor> shared_buffers(const LoopNest& nest);
/// Its own that are constants.
std::vector<Tensor> tables_in(const LoopNest& nest);

}  // namespace opsmith::detail
