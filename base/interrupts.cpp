#include "opsmith/base/interrupts.h"

#include <chrono>

#include "opsmith/base/error.h"

namespace opsmith::detail {

thread_local void (*InterruptScope::current)() = nullptr;

thread_local const std::atomic<bool>* StopScope::current = nullptr;

void check_for_stop() {
  if (StopScope::current != nullptr && StopScope::current->load(std::memory_order_relaxed)) {
    throw Error("the run was stopped, since `terminate` is set in its options");
  }
}

void check_for_interrupt() {
  check_for_stop();
  if (InterruptScope::current == nullptr) return;
  // Python's check waits for the GIL, which another thread may hold for milliseconds.
  thread_local std::chrono::steady_clock::time_point next;
  if (std::chrono::steady_clock::now() < next) return;
  InterruptScope::current();
  next = std::chrono::steady_clock::now() + std::chrono::milliseconds(100);
}

}  // namespace opsmith::detail
