#pragma once

#include <cstdint>

namespace opsmith::cli {

template <int lanes>
struct Floats {
  // NOLINTNEXTLINE(modernize-use-using): g++ drops the attribute from an alias.
  typedef float Vector __attribute__((vector_size(lanes * sizeof(float))));
};

/// About `count` multiply-adds of f32, in registers. The result only keeps them from being left out.
template <int lanes>
[[gnu::always_inline]] inline float multiply_and_add(int64_t count) {
  using Vector = Floats<lanes>::Vector;
  constexpr int chains = 12;
  // So that the compiler cannot work the chains out, or merge them.
  static volatile float unknown = 0.5f;  // NOLINT(misc-const-correctness): g++ would then fold it.
  const Vector half = Vector{} + unknown;
  Vector sums[chains];
  for (Vector& sum : sums) sum = Vector{} + unknown;
  // In a short loop, a branch that lies badly can cost some CPUs a third of their rate.
#pragma GCC unroll 8
  for (int64_t iteration = 0; iteration < count / (int64_t{lanes} * chains); ++iteration) {
#pragma GCC unroll 12
    for (Vector& sum : sums) sum = (sum * half) + half;
  }
  Vector total = {};
  for (const Vector& sum : sums) total += sum;
  float result = 0;
  for (int lane = 0; lane < lanes; ++lane) result += total[lane];
  return result;
}

}  // namespace opsmith::cli
