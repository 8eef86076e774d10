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

uint32_t read_words(const uint32_t* from, int64_t count, int threads) {
  // One core has more lines in flight if it follows a few streams.
  const int64_t quarter = count / 4;
  uint32_t seen = 0;
#pragma omp parallel for simd num_threads(threads) reduction(^ : seen)
  for (int64_t i = 0; i < quarter; ++i) {
    seen ^= from[i] ^ from[quarter + i] ^ from[(2 * quarter) + i] ^ from[(3 * quarter) + i];
  }
  return seen;
}
