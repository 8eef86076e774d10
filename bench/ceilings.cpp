#include "ceilings.h"

float multiply_and_add(int64_t count, int threads) {
#ifdef __AVX512F__
  constexpr int lanes = 16;
#elif defined(__AVX__)
  constexpr int lanes = 8;
#else
  constexpr int lanes = 4;
#endif
  using Vector [[gnu::vector_size(lanes * sizeof(float))]] = float;
  constexpr int chains = 12;
  const int64_t turns = count / (int64_t{lanes} * chains * threads);
  // So that the compiler cannot work the chains out, or merge them.
  static volatile float unknown = 0.5f;  // NOLINT(misc-const-correctness): g++ would then fold it.
  float result = 0;
#pragma omp parallel num_threads(threads) reduction(+ : result)
  {
    const Vector half = Vector{} + unknown;
    Vector sums[chains];
    for (Vector& sum : sums) sum = Vector{} + unknown;
    // In a short loop, a branch that lies badly can cost some CPUs a third of their rate.
#pragma GCC unroll 8
    for (int64_t turn = 0; turn < turns; ++turn) {
#pragma GCC unroll 12
      for (Vector& sum : sums) sum = (sum * half) + half;
    }
    Vector total = {};
    for (const Vector& sum : sums) total += sum;
    for (int lane = 0; lane < lanes; ++lane) result += total[lane];
  }
  return result;
}

void copy_floats(const float* from, float* to, int64_t count, int threads) {
#pragma omp parallel for simd num_threads(threads)
  for (int64_t i = 0; i < count; ++i) to[i] = from[i];
}
