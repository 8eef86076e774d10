// The two recurrences as a careful author writes them in C, with the lanes along an independent axis.

#include <math.h>
#include <stdint.h>

enum { BLOCK = 64, MOST_STATES = 64 };

void selective_scan(const int64_t* sizes, const float* u, const float* dt, const float* b, const float* c,
                    const float* a, float* restrict y) {
  const int64_t length = sizes[0];
  const int64_t width = sizes[1];
  const int64_t states = sizes[2];
#pragma omp parallel for
  for (int64_t first = 0; first < width; first += BLOCK) {
    float h[MOST_STATES][BLOCK] = {0};
    float rates[MOST_STATES][BLOCK];
    for (int n = 0; n < states; ++n) {
      for (int d = 0; d < BLOCK; ++d) rates[n][d] = a[((first + d) * states) + n];
    }
    for (int64_t t = 0; t < length; ++t) {
      const int64_t row = (t * width) + first;
      for (int d = 0; d < BLOCK; ++d) y[row + d] = 0;
      for (int n = 0; n < states; ++n) {
        for (int d = 0; d < BLOCK; ++d) {
          h[n][d] =
              (expf(dt[row + d] * rates[n][d]) * h[n][d]) + (dt[row + d] * u[row + d] * b[(t * states) + n]);
          y[row + d] += h[n][d] * c[(t * states) + n];
        }
      }
    }
  }
}

// For heads of BLOCK.
void gated_delta_rule(const int64_t* sizes, const float* q, const float* k, const float* v, const float* gate,
                      const float* beta, float* restrict y) {
  const int64_t length = sizes[0];
  const int64_t heads = sizes[1];
#pragma omp parallel for
  for (int64_t head = 0; head < heads; ++head) {
    float s[BLOCK][BLOCK] = {0};
    for (int64_t at = head; at < length * heads; at += heads) {
      const float decay = expf(gate[at]);
      float error[BLOCK] = {0};
      float out[BLOCK] = {0};
      for (int i = 0; i < BLOCK; ++i) {
        for (int j = 0; j < BLOCK; ++j) error[j] += s[i][j] * decay * k[(at * BLOCK) + i];
      }
      for (int j = 0; j < BLOCK; ++j) error[j] = beta[at] * (v[(at * BLOCK) + j] - error[j]);
      for (int i = 0; i < BLOCK; ++i) {
        for (int j = 0; j < BLOCK; ++j) {
          s[i][j] = (s[i][j] * decay) + (k[(at * BLOCK) + i] * error[j]);
          out[j] += s[i][j] * q[(at * BLOCK) + i];
        }
      }
      for (int j = 0; j < BLOCK; ++j) y[(at * BLOCK) + j] = out[j];
    }
  }
}
