#include "opsmith/runtime/threads/thread_pool.h"

#include <pthread.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <charconv>
#include <chrono>
#include <cstring>
#include <mutex>
#include <thread>

#include "opsmith/base/memory.h"
#include "opsmith/base/text.h"
#include "opsmith/runtime/kernel.h"
#include "opsmith/runtime/threads/cores.h"

namespace opsmith {
namespace detail {
namespace {

/// Waking a sleeping thread costs as much as a small kernel, so an idle one first spins this long.
constexpr std::chrono::microseconds spin_time{500};

/// Returns whether `done` became true before the time for spinning ran out.
template <class Condition>
bool spin_until(const Condition& done) {
  const auto deadline = std::chrono::steady_clock::now() + spin_time;
  for (int spins = 1; !done(); ++spins) {
#ifdef __aarch64__
    asm volatile("yield");
#else
    __builtin_ia32_pause();
#endif
    if (spins % 256 != 0) continue;
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::yield();  // The thread that we wait for may need this core.
  }
  return true;
}

class Pool {
 public:
  std::vector<pid_t> worker_ids(int count) {
    const std::scoped_lock lock(owner_);
    start_workers(count);
    std::vector<pid_t> ids;
    for (int thread = 1; thread <= std::min(count, workers_); ++thread) {
      ids_[thread].wait(0);
      ids.push_back(ids_[thread]);
    }
    return ids;
  }

  /// Returns false, having done nothing, if another caller has the pool.
  bool try_run(int64_t tasks, int threads, Job job) {
    const std::unique_lock lock(owner_, std::try_to_lock);
    if (!lock) return false;
    start_workers(threads - 1);
    job_ = job;
    threads_ = threads;
    for (int t = 0; t < threads; ++t) {
      shares_[t].next.store(tasks * t / threads, std::memory_order_relaxed);
      shares_[t].end = tasks * (t + 1) / threads;
    }
    open_ = true;
    ++generation_;
    if (sleepers_ > 0) generation_.notify_all();
    work(0);
    // Every task is now taken, so a worker that has not joined yet is not waited for.
    open_ = false;
    while (!spin_until([&] { return helpers_ == 0; })) std::this_thread::yield();
    return true;
  }

 private:
  struct alignas(cache_line_bytes) Share {
    std::atomic<int64_t> next;
    int64_t end;
  };

  void start_workers(int count) {
    try {
      for (; workers_ < count; ++workers_) {
        std::thread(&Pool::serve, this, workers_ + 1, unbound_affinity()).detach();
      }
    } catch (const std::system_error&) {
      return;  // The threads that exist take the others' shares.
    }
  }

  [[noreturn]] void serve(int thread, cpu_set_t affinity) {
    sched_setaffinity(0, sizeof(affinity), &affinity);  // The thread that started it may be bound to a core.
    ids_[thread] = gettid();
    ids_[thread].notify_all();
    uint32_t seen = 0;
    while (true) {
      if (!spin_until([&] { return generation_ != seen; })) {
        ++sleepers_;
        generation_.wait(seen);
        --sleepers_;
      }
      seen = generation_;
      ++helpers_;
      if (open_ && thread < threads_) work(thread);
      --helpers_;
    }
  }

  void work(int thread) {
    for (int turn = 0; turn < threads_; ++turn) {
      Share& share = shares_[(thread + turn) % threads_];
      while (share.next.load(std::memory_order_relaxed) < share.end) {
        const int64_t task = share.next.fetch_add(1, std::memory_order_relaxed);
        if (task < share.end) job_.run(job_.closure, task, thread);
      }
    }
  }

  Share shares_[max_threads] = {};
  std::atomic<pid_t> ids_[max_threads] = {};
  std::mutex owner_;
  int workers_ = 0;
  Job job_ = {};
  int threads_ = 0;
  std::atomic<uint32_t> generation_ = 0;
  std::atomic<bool> open_ = false;
  std::atomic<int> sleepers_ = 0;
  std::atomic<int> helpers_ = 0;
};

/// Never destroyed, since its threads outlive `main`. A forked child has none of them, and starts afresh.
Pool& pool() {
  static Pool* instance = [] {
    pthread_atfork(nullptr, nullptr, [] { new (&pool()) Pool; });
    return new Pool;
  }();
  return *instance;
}

/// The CPUs in the affinity mask, or fewer where a container has a quota.
int usable_cpus() {
  const cpu_set_t mask = unbound_affinity();
  const int allowed = CPU_COUNT(&mask) > 0 ? CPU_COUNT(&mask) : max_threads;  // More than a mask can hold.
  return static_cast<int>(std::min<int64_t>({allowed, cpu_quota().value_or(allowed), max_threads}));
}

int default_thread_count() {
  const char* text = std::getenv("OPSMITH_NUM_THREADS");
  if (text == nullptr || *text == '\0') return usable_cpus();
  int count = 0;
  const char* const end = text + std::strlen(text);
  if (std::from_chars(text, end, count).ptr != end || count < 1 || count > max_threads) {
    fail("OPSMITH_NUM_THREADS: got `{}`, expected a number from 1 to {}", text, max_threads);
  }
  return count;
}

std::atomic<int> chosen_thread_count = 0;
std::atomic<int> known_default = 0;

}  // namespace

std::vector<pid_t> worker_ids(int count) { return pool().worker_ids(count); }

void run_in_parallel(int64_t tasks, int threads, Job job) {
  const auto useful = static_cast<int>(std::min<int64_t>(threads, tasks));
  if (useful > 1 && pool().try_run(tasks, useful, job)) return;
  for (int64_t task = 0; task < tasks; ++task) job.run(job.closure, task, 0);
}

}  // namespace detail

int thread_count() {
  if (const int chosen = detail::chosen_thread_count; chosen > 0) return chosen;
  // A forked worker is often confined to fewer CPUs than its parent.
  [[maybe_unused]] static const int forgets =
      pthread_atfork(nullptr, nullptr, [] { detail::known_default = 0; });
  if (detail::known_default == 0) detail::known_default = detail::default_thread_count();
  return detail::known_default;
}

void set_thread_count(int count, Location caller) {
  if (count < 1 || count > detail::max_threads) {
    detail::fail_at(caller, "set_thread_count: got {}, expected 1 to {}", count, detail::max_threads);
  }
  detail::chosen_thread_count = count;
}

}  // namespace opsmith
