#pragma once

#include <sys/types.h>

#include <cstdint>
#include <vector>

namespace opsmith::detail {

inline constexpr int max_threads = 1024;

/// The system's ids of the pool's first `count` workers, which it starts if need be.
std::vector<pid_t> worker_ids(int count);

struct Job {
  void (*run)(const void* closure, int64_t task, int thread);
  const void* closure;
};

void run_in_parallel(int64_t tasks, int threads, Job job);

/// Calls `body(task, thread)` for every task, with `thread` below both `tasks` and `threads`, and waits.
///
/// Each thread starts on its own contiguous share, so that repeated launches find their data in the same
/// core's cache, and then helps the others. The pool serves one caller at a time; another one meanwhile
/// runs its tasks itself. `body` must not throw.
template <class Body>
void parallel_for(int64_t tasks, int threads, const Body& body) {
  const auto run = [](const void* closure, int64_t task, int thread) {
    (*static_cast<const Body*>(closure))(task, thread);
  };
  run_in_parallel(tasks, threads, {run, &body});
}

}  // namespace opsmith::detail
