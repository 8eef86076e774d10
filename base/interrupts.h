#pragma once

#include <atomic>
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

/// While it lasts, work on this thread fails once another has set `flag`, which may be null.
class StopScope {
 public:
  explicit StopScope(const std::atomic<bool>* flag) : outer_(std::exchange(current, flag)) {}
  ~StopScope() { current = outer_; }
  StopScope(const StopScope&) = delete;
  StopScope& operator=(const StopScope&) = delete;

 private:
  friend void check_for_stop();
  static thread_local const std::atomic<bool>* current;

  const std::atomic<bool>* outer_;
};

/// It is cheap enough for each launch.
void check_for_stop();
/// Of both kinds. It is cheap enough for each iteration of a model's loop.
void check_for_interrupt();

}  // namespace opsmith::detail
