#pragma once

#include <utility>

namespace opsmith::detail {

/// While it lasts, long work on this thread calls `check` now and then, which stops the work by throwing.
class InterruptScope {
 public:
  explicit InterruptScope(void (*check)()) : outer_(std::exchange(current, check)) {}
  ~InterruptScope() { current = outer_; }
  InterruptScope(const InterruptScope&) = delete;
  InterruptScope& operator=(const InterruptScope&) = delete;

 private:
  friend void check_for_interrupt();
  static thread_local void (*current)();

  void (*outer_)();
};

/// It is cheap enough for each iteration of a model's loop.
void check_for_interrupt();

}  // namespace opsmith::detail
