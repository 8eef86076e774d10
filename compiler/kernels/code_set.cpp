#include "opsmith/compiler/kernels/code_set.h"

#include <unistd.h>

#include <atomic>
#include <chrono>
#include <future>
#include <iostream>
#include <mutex>

#include "opsmith/base/interrupts.h"
#include "opsmith/base/text.h"
#include "opsmith/runtime/kernel.h"

namespace opsmith::detail {

namespace {

/// A line on the terminal that counts the kernels, once compiling has taken long enough to be noticed.
class Progress {
 public:
  explicit Progress(size_t total) : total_(total) {}
  ~Progress() {
    if (is_shown_) std::cerr << "\r\033[K" << std::flush;
  }
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;

  void count_one() {
    const std::scoped_lock lock(mutex_);
    ++done_;
    if (std::chrono::steady_clock::now() - start_ < std::chrono::milliseconds(500) ||
        isatty(STDERR_FILENO) == 0) {
      return;
    }
    std::cerr << formatted("\ropsmith: compiled {} of {} kernels", done_, total_) << std::flush;
    is_shown_ = true;
  }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  std::mutex mutex_;
  size_t total_;
  size_t done_ = 0;
  bool is_shown_ = false;
};

}  // namespace

void compile_in_parallel(size_t count, const std::function<void(size_t)>& compile_one) {
  Progress progress(count);
  std::atomic<size_t> next = 0;
  const auto work = [&] {
    try {
      for (size_t i = next++; i < count; i = next++) {
        check_for_interrupt();
        compile_one(i);
        progress.count_one();
      }
    } catch (...) {
      next = count;
      throw;
    }
  };
  std::vector<std::future<void>> helpers;
  while (helpers.size() + 1 < std::min<size_t>(thread_count(), count)) {
    helpers.push_back(std::async(std::launch::async | std::launch::deferred, work));
  }
  work();
  for (std::future<void>& helper : helpers) helper.get();
}

CodeSet find_or_compile(const KernelCache& cache, const std::vector<std::string>& hashes,
                        const std::function<LaunchCode(size_t)>& compile) {
  CodeSet set;
  std::vector<size_t> missing;
  for (size_t i = 0; i < hashes.size(); ++i) {
    if (set.by_hash.contains(hashes[i])) continue;
    const std::optional<LaunchCode> cached = cache.find(hashes[i]);
    set.by_hash[hashes[i]] = cached.value_or(LaunchCode());
    if (!cached) missing.push_back(i);
  }
  compile_in_parallel(missing.size(), [&](size_t i) {
    const std::string& hash = hashes[missing[i]];
    cache.store(hash, set.by_hash.at(hash) = compile(missing[i]));
  });
  set.compiled_count = static_cast<int>(missing.size());
  set.cached_count = static_cast<int>(set.by_hash.size() - missing.size());
  return set;
}

std::vector<Variant> variants_in_plan(const LaunchCode& code, const std::vector<Tensor>& buffers,
                                      const PendingLaunch& launch) {
  std::vector<Variant> variants = code.variants;
  for (Variant& variant : variants) {
    for (int& buffer : variant.buffers) buffer = launch.positions.at(stage_of(buffers[buffer]));
  }
  return variants;
}

}  // namespace opsmith::detail
