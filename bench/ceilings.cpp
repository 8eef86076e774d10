#include "ceilings.h"

#include "opsmith/cli/peak_loop.h"

float multiply_and_add(int64_t count, int threads) {
#ifdef __AVX512F__
  constexpr int lanes = 16;
#elif defined(__AVX__)
  constexpr int lanes = 8;
#else
  constexpr int lanes = 4;
#endif
  float result = 0;
#pragma omp parallel num_threads(threads) reduction(+ : result)
  result += opsmith::cli::multiply_and_add<lanes>(count / threads);
  return result;
}

void copy_floats(const float* from, float* to, int64_t count, int threads) {
#pragma omp parallel for simd num_threads(threads)
  for (int64_t i = 0; i < count; ++i) to[i] = from[i];
}
