#pragma once

#include <functional>

#include "opsmith/runtime/arena.h"
#include "opsmith/runtime/plan.h"
#include "opsmith/runtime/size_uses.h"

namespace opsmith::detail {

/// A plan with all that depends on the sizes worked out, so that running it only launches.
/// Kernels and sessions both run through this.
class Binding {
 public:
  /// Called before and after each launch. Returning false ends the run.
  using Observer = std::function<bool(const Launch& launch, bool is_done)>;

  /// Why `run` returned.
  struct Halt {
    enum class Reason : uint8_t { finished, stopped, new_sizes };
    Reason reason;
    size_t step = 0;  // The `BindSizes` that found sizes other than this binding's.
  };

  /// Takes a value for each of the plan's symbols, and throws if they fail its checks. `others` has the run's
  /// number and the sizes that depend on data, which are otherwise 0. With an `earlier` binding of the plan,
  /// it works out only what has changed, which from one step of a decoder to the next is little.
  Binding(const Plan& plan, const int64_t* values, int threads, Sizes others = {},
          const Binding* earlier = nullptr);
  /// The same with other values for those.
  Binding with(Sizes others) const { return {plan_, values_.data(), threads_, std::move(others), this}; }
  /// The same for the sizes that a step has halted at. Those of later steps start again from 0.
  Binding after(size_t step, const std::vector<void*>& addresses) const;
  /// Copies the temporaries that are in use across `step` from where `earlier` had them.
  void take_over(const Binding& earlier, size_t step, const std::vector<void*>& from,
                 const std::vector<void*>& to) const;

  bool is_for(const int64_t* values, int threads) const;
  const Sizes& sizes() const { return sizes_; }
  const ArenaLayout& arena() const { return arena_; }

  /// Throws if an argument is null, or an output shares memory that it may not.
  void check_arguments(void* const* arguments) const;

  /// Fills in the address of each parameter and buffer, and gives each update in place its input's elements.
  void locate(void* const* arguments, const std::vector<Array>& constants, std::byte* arena,
              std::vector<void*>& addresses) const;

  /// Takes `plan.functions()`, with null for each routine.
  Halt run(const TaskFunction* functions, const std::vector<void*>& addresses, std::byte* arena,
           const Observer& observe = {}, size_t first_step = 0) const;

 private:
  struct ParallelLoop {
    const Variant* variant;
    size_t function;
    TaskFunction routine;
    std::vector<int64_t> sizes;
    int64_t tasks;
    int64_t scratch_bytes;
  };
  using Loops = std::vector<ParallelLoop>;

  Loops loops_of(const Launch& launch, size_t first_function) const;
  void note_uses(const Launch& launch, int step);
  void run_loop(const ParallelLoop& loop, const TaskFunction* functions, const std::vector<void*>& addresses,
                std::byte* scratch) const;

  const Plan& plan_;
  std::vector<int64_t> values_;
  int threads_;
  Sizes sizes_;
  std::vector<int64_t> bytes_;                       // Of each parameter and buffer.
  std::vector<std::shared_ptr<const Loops>> loops_;  // For each step that is a launch.
  std::vector<size_t> first_scratch_;                // Its first block in the arena.
  std::vector<std::optional<Error>> failures_;       // For each step that is a check, and fails.
  std::vector<Lifetime> lifetimes_;
  std::shared_ptr<const SizeUses> uses_;  // Found when a second binding needs them.
  ArenaLayout arena_;                     // A block for each parameter and buffer, then the scratch.
};

}  // namespace opsmith::detail
