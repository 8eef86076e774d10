#include "opsmith/cli/roofs.h"

#include <algorithm>
#include <barrier>
#include <cstring>
#include <thread>

#include "opsmith/cli/peak_loop.h"
#include "opsmith/cli/profile.h"

namespace opsmith::cli {
namespace {

/// Several streams at once keep more reads in flight than one does.
template <int lanes>
[[gnu::always_inline]] inline float sum_of(const float* values, int64_t count) {
  using Vector = Floats<lanes>::Vector;
  constexpr int streams = 8;
  Vector sums[streams] = {};
  for (int64_t i = 0; i + lanes <= count / streams; i += lanes) {
#pragma GCC unroll 8
    for (int stream = 0; stream < streams; ++stream) {
      Vector next;
      std::memcpy(&next, values + (stream * (count / streams)) + i, sizeof next);
      sums[stream] += next;
    }
  }
  Vector total = {};
  for (const Vector& sum : sums) total += sum;
  float result = 0;
  for (int lane = 0; lane < lanes; ++lane) result += total[lane];
  return result;
}

/// Reads `count` values, or without any, does as many multiply-adds.
template <int lanes>
[[gnu::always_inline]] inline float work(const float* values, int64_t count) {
  return values != nullptr ? sum_of<lanes>(values, count) : multiply_and_add<lanes>(count);
}

#ifdef __x86_64__
[[gnu::target("avx512f")]] float work_on_v4(const float* values, int64_t count) {
  return work<16>(values, count);
}
[[gnu::target("avx2,fma")]] float work_on_v3(const float* values, int64_t count) {
  return work<8>(values, count);
}
#endif

float work_here(const float* values, int64_t count) {
#ifdef __x86_64__
  if (runs_here(Target::x86_64_v4)) return work_on_v4(values, count);
  if (runs_here(Target::x86_64_v3)) return work_on_v3(values, count);
#endif
  return work<4>(values, count);
}

/// Billions of values a second, in the best of several rounds. Each thread has `count` of its own.
double best_rate(int threads, bool reads, int64_t count, int repeats) {
  constexpr int rounds = 9;
  std::vector<Clock::time_point> marks;
  marks.reserve(rounds + 1);
  std::barrier meeting(threads, [&]() noexcept { marks.push_back(Clock::now()); });
  std::vector<std::jthread> workers(threads);
  for (std::jthread& worker : workers) {
    worker = std::jthread([&] {
      const Array values(f32, {reads ? count : 0});
      std::fill_n(values.data<float>(), values.size(), 1.0f);  // Untouched pages would all be one page.
      [[maybe_unused]] volatile float kept = 0;
      meeting.arrive_and_wait();
      for (int round = 0; round < rounds; ++round) {
        for (int i = 0; i < repeats; ++i) kept = work_here(reads ? values.data<float>() : nullptr, count);
        meeting.arrive_and_wait();
      }
    });
  }
  workers.clear();
  Clock::duration least = Clock::duration::max();
  for (int round = 0; round < rounds; ++round) least = std::min(least, marks[round + 1] - marks[round]);
  return static_cast<double>(count) * repeats * threads /
         std::chrono::duration<double, std::nano>(least).count();
}

}  // namespace

Roofs measure_roofs(int threads) {
  constexpr int64_t past_any_cache = int64_t{128} << 20;
  constexpr int64_t in_the_second_cache = int64_t{48} << 10;
  return {threads, 2 * best_rate(threads, /*reads=*/false, int64_t{1} << 28, 1),
          sizeof(float) * best_rate(threads, /*reads=*/true, past_any_cache / threads / 128 * 128, 1),
          sizeof(float) * best_rate(threads, /*reads=*/true, in_the_second_cache, 1000)};
}

}  // namespace opsmith::cli
