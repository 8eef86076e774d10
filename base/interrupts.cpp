#include "opsmith/base/interrupts.h"

#include <chrono>

namespace opsmith::detail {

thread_local void (*InterruptScope::current)() = nullptr;

void check_for_interrupt() {
  if (InterruptScope::current == nullptr) return;
  // Python's check waits for the GIL, which another thread may hold for milliseconds.
  thread_local std::chrono::steady_clock::time_point next;
  if (std::chrono::steady_clock::now() < next) return;
  InterruptScope::current();
  next = std::chrono::steady_clock::now() + std::chrono::milliseconds(100);
}

}  // namespace opsmith::detail
