#pragma once

#include <functional>
#include <set>

#include "opsmith/runtime/exec/device_run.h"
#include "opsmith/runtime/plan/route.h"
#include "opsmith/runtime/plan/size_uses.h"

namespace opsmith::detail {

/// A plan with all that depends on the sizes worked out, so that running it only launches.
/// Kernels and sessions both run through this.
class BoundPlan {
 public:
  /// Called before and after each launch. Returning false ends the run.
  using Observer = std::function<bool(const Launch& launch, bool is_done)>;

  /// Why `run` returned.
  struct Halt {
    enum class Reason : uint8_t { finished, stopped, new_sizes };
    Reason reason;
    size_t step = 0;  // The `BindSizes` that found sizes other than those that it was bound to.
  };

  /// Takes a value for each of the plan's symbols, and throws if they fail its checks. `others` has the run's
  /// number and the sizes that depend on data, which are otherwise 0. With the plan as it was bound
  /// `earlier`, it works out only what has changed, which from one step of a decoder to the next is little.
  /// A launch goes to `device` if that has its kernels. With `leaves_room`, the arena stays as it was while
  /// all fits, and a block that outgrows its place gets twice what it needs.
  BoundPlan(const Plan& plan, const int64_t* values, int threads, Sizes others = {},
            const BoundPlan* earlier = nullptr, const DeviceCode* device = nullptr, bool leaves_room = false);
  /// The same with other values for those.
  BoundPlan with(Sizes others) const {
    return {plan_, values_.data(), threads_, std::move(others), this, device_};
  }
  /// The same for the sizes that a step has halted at. Those of later steps start again from 0.
  BoundPlan after(size_t step, const std::vector<void*>& addresses) const;
  /// Copies the temporaries that are in use across `step` from where `earlier` had them.
  void take_over(const BoundPlan& earlier, size_t step, const std::vector<void*>& from,
                 const std::vector<void*>& to) const;

  bool is_for(const int64_t* values, int threads) const;
  const DeviceCode* device() const { return device_; }
  const Sizes& sizes() const { return sizes_; }
  const ArenaLayout& arena() const { return *arena_; }
  bool has_the_arena_of(const BoundPlan& other) const { return arena_ == other.arena_; }

  /// Throws if an argument is null, or an output shares memory that it may not.
  void check_arguments(void* const* arguments) const;

  /// Fills in the address of each parameter and buffer, and gives each update in place its input's elements,
  /// unless the caller has those on `device`.
  void locate(void* const* arguments, const std::vector<Array>& constants, std::byte* arena,
              std::vector<void*>& addresses, const DeviceRun* device) const;

  /// Takes `plan.functions()`, with null for each that is in no object. It needs `device` if it was given
  /// one.
  Halt run(const TaskFunction* functions, const std::vector<void*>& addresses, std::byte* arena,
           DeviceRun* device, const Observer& observe = {}, size_t first_step = 0) const;

 private:
  struct ParallelLoop {
    std::vector<int64_t> sizes;
    int64_t tasks;
    int64_t scratch_bytes;
  };
  /// What a kind of launch comes to.
  struct Work {
    size_t variant;
    std::vector<ParallelLoop> loops;
  };

  bool is_live(size_t buffer, size_t step) const;
  Work work_of(const Launch& launch) const;
  const ParallelLoop& loop_of(const Route::Call& call) const {
    return work_[uses_->launches.of[call.step]]->loops[call.place];
  }
  void place_blocks(const BoundPlan* earlier, bool leaves_room);
  void run_call(size_t number, const TaskFunction* functions, const std::vector<void*>& addresses,
                std::byte* arena, DeviceRun* device) const;
  Halt halt(Halt::Reason reason, size_t step, DeviceRun* device) const;

  const Plan& plan_;
  const DeviceCode* device_;
  std::vector<int64_t> values_;
  int threads_;
  Sizes sizes_;
  std::shared_ptr<const SizeUses> uses_;
  std::vector<int64_t> bytes_;                     // Of each parameter and buffer.
  std::vector<std::shared_ptr<const Work>> work_;  // For each kind of launch.
  std::set<size_t> failing_steps_;                 // The checks that fail, if a run comes to them.
  std::shared_ptr<const Route> route_;
  std::vector<int64_t> block_bytes_;  // For each of the route's lifetimes.
  std::shared_ptr<const ArenaLayout> arena_;
};

}  // namespace opsmith::detail
