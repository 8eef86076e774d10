#pragma once

// A finished schedule: plain loops around vector steps. It is all that code generation sees.

#include "opsmith/schedules/ir/group.h"

namespace opsmith::detail {

struct Statement;
using Body = std::vector<Statement>;

/// Evaluates the values for all lanes at once, and then writes them. `lane` has a constant extent.
/// Lanes from `active` on touch no memory and leave registers as they were.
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

/// Runs `body` once if the choice is in range, and otherwise not at all.
struct Branch {
  Choice choice;
  Body body;
};

/// Runs one body if `condition` holds in any lane, and otherwise the other.
struct Fork {
  Dim lane;
  Expr condition;
  Body if_any;
  Body if_none;
};

/// Runs `body` as a function of its own, with no values left in the nest's registers before or after. LLVM
/// would otherwise keep the constants of the code round a hot loop in the registers that the loop needs.
struct Apart {
  Body body;
};

/// On a GPU, waits until all of the block's threads have got here, and their writes to its scratch memory
/// show.
struct Barrier {};

struct Statement : std::variant<Step, Loop, Branch, Fork, Apart, Barrier> {
  using variant::variant;
};

/// The code for one group. Each point of `grid` is a tile. A task is a run of tiles, on any thread.
struct LoopNest {
  std::string rule;
  std::vector<Dim> grid;
  Dim tiles_per_task = 1;
  std::vector<Tensor> scratch;    // Memory of the task's own.
  std::vector<Tensor> registers;  // The same, but small, and addressed by lane and constant alone.
  Body body;
  std::vector<std::pair<Dim, Dim>> named_sizes;  // Symbols of its own, and what they stand for.
  std::optional<RoutineCall> routine;            // Instead of a body.
  std::optional<Dim> parallel;                   // The group's, in terms of the grid.
  Dim when;  // Among the variants of a launch, it suits the sizes for which this is not negative.
  bool continues = false;     // The next variant runs after it.
  std::optional<Dim> thread;  // Only on a GPU: see gpu_rules.h.
};

/// Where a step's lanes stride through memory, this many loads from consecutive offsets are done together, as
/// a short load for each lane and a transposition. Every CPU shuffles fastest within 16 bytes.
inline int64_t transposed_run(DType dtype) { return 16 / size_of(dtype); }

Body operator+(Body first, const Body& second);

/// A loop of `count` turns, unless that is known to be 0 or 1.
Body loop(std::string_view name, const Dim& count, const std::function<Body(const Dim& index)>& body);
/// The same with `factor` turns written out at a time, and a second loop for any that are left. Each turn of
/// the first loop starts with `first`.
Body unrolled_loop(std::string_view name, const Dim& count, int64_t factor,
                   const std::function<Body(const Dim& turn)>& first,
                   const std::function<Body(const Dim& index)>& body);

/// A loop per axis, outermost first.
Body nest(std::span<const Dim> axes, Body body);
/// A step with all of its `width` lanes active.
Body step(int64_t width, const std::function<std::vector<Write>(const Dim& lane)>& writes);

/// A short stand-in for a size that is at least 1, so that a long formula does not spread into every index.
Dim named_size(LoopNest& nest, std::string_view name, const Dim& size);

/// A 0 that arrives at run time. Added to a load's offset, it keeps LLVM from knowing what was stored there.
Dim hidden_zero(LoopNest& nest);

/// Leaves in the grid only what `position` depends on. The rest of it becomes loops inside each task.
void share_only(LoopNest& nest, const Dim& position);

/// The buffers that the nest reads or writes, other than its own, each once.
std::vector<Tensor> shared_buffers(const LoopNest& nest);

std::string describe(const LoopNest& nest, const std::function<std::string(const Tensor&)>& name_of);

}  // namespace opsmith::detail
