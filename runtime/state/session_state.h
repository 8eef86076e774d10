#pragma once

// The inside of `Session`.

#include <atomic>

#include "opsmith/base/recycler.h"
#include "opsmith/runtime/exec/bound_plan.h"
#include "opsmith/runtime/session.h"
#include "opsmith/runtime/state/model_state.h"
#include "opsmith/runtime/threads/cores.h"

namespace opsmith::detail {

/// The memory of one input or output.
struct Slot {
  std::vector<int64_t> shape;
  std::optional<Array> array;  // Without one, an input is unset.
  bool is_callers = false;
  std::optional<DeviceArray> on_device = std::nullopt;  // Then `array` is only for steps on the CPU.
};

struct SessionState {
  SessionState(const Model& model, const Context& wanted);

  /// "input `x` (net.cpp:12)"
  std::string describe(size_t position) const;
  /// Throws if there are symbolic sizes that `resize` has not given.
  const BoundPlan& sized() const;
  /// Allocates it if the tensor has none.
  const Array& array_at(size_t position);
  /// Changes nothing if it throws.
  void resize(const std::map<std::string, std::vector<int64_t>>& shapes, Sizes sizes);
  bool run(const StepCallback& before, const StepCallback& after);
  bool run_steps(const StepCallback& before, const StepCallback& after);
  /// Tensors whose shapes change lose their memory.
  void adopt(std::unique_ptr<const BoundPlan> next);
  void empty_slots();
  void locate(std::byte* arena);

  Model model;
  Context context;
  const LoadedPlan& code;
  const Plan& plan;
  std::vector<Slot> slots;                                  // One for each parameter,
  std::vector<Recycler> recyclers{plan.parameters.size()};  // and of these, for `predict`.
  std::unique_ptr<DeviceRun> device;                        // Null on the CPU.
  std::unique_ptr<const BoundPlan> bound_plan;
  std::optional<CoreBinding> cores;
  std::atomic<bool> is_busy = false;

  // Kept between runs, so that a steady one only launches.
  std::vector<void*> arguments;
  std::vector<void*> addresses;
  std::byte* located_arena = nullptr;
  bool is_located = false;
};

/// Marks the session as in use, and throws if it is already: by another thread, or by the run that called a
/// callback.
class Turn {
 public:
  explicit Turn(SessionState& session);
  ~Turn() { is_busy_.store(false, std::memory_order_release); }
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;

 private:
  std::atomic<bool>& is_busy_;
};

}  // namespace opsmith::detail
