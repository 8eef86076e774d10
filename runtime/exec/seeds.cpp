#include "opsmith/runtime/exec/seeds.h"

#include <pthread.h>

#include <atomic>
#include <random>

#include "opsmith/runtime/context.h"

namespace opsmith {
namespace detail {
namespace {

/// Odd, so a series visits every value, and large, so those of nearby seeds never meet. Operators hash it.
constexpr uint64_t series_step = 0x9e3779b97f4a7c15;

thread_local int fixed_seed_depth = 0;
std::atomic<bool> is_chosen = false;

uint64_t entropy() {
  std::random_device device;
  return std::uniform_int_distribution<uint64_t>()(device);
}

std::atomic<uint64_t>& series() {
  static std::atomic<uint64_t> position = [] {
    // Forked workers would otherwise all draw what their parent draws.
    pthread_atfork(nullptr, nullptr, [] {
      if (!is_chosen) series() = entropy();
    });
    return entropy();
  }();
  return position;
}

}  // namespace

int64_t next_seed() {
  return fixed_seed_depth > 0 ? 0 : static_cast<int64_t>(series().fetch_add(series_step) & INT64_MAX);
}

FixedSeed::FixedSeed() { ++fixed_seed_depth; }
FixedSeed::~FixedSeed() { --fixed_seed_depth; }

}  // namespace detail

void set_seed(uint64_t seed) {
  detail::is_chosen = true;
  detail::series() = seed;
}

}  // namespace opsmith
