// Each workload as a careful C++ programmer would write it: fused by hand, with OpenMP for threads and for
// vector reductions, and with the C library's math.

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <numbers>

#include "ceilings.h"
#include "workloads.h"

namespace opsmith::bench {
namespace {

struct Data {
  std::vector<const float*> in;
  std::vector<float*> out;
  std::vector<int64_t> shape;  // Of the first input.
  int64_t rows;
  int64_t columns;
};

template <class Body>
void in_parallel(int64_t count, const Body& body) {
#pragma omp parallel for num_threads(thread_count())
  for (int64_t i = 0; i < count; ++i) body(i);
}

/// `formula(position, column)` gives each element of the one output.
template <class Formula>
void map(const Data& data, const Formula& formula) {
  in_parallel(data.rows, [=, y = data.out[0], n = data.columns](int64_t row) {
#pragma omp simd
    for (int64_t j = 0; j < n; ++j) y[(row * n) + j] = formula((row * n) + j, j);
  });
}

template <class Term>
float sum_of(int64_t n, const Term& term) {
  float total = 0;
#pragma omp simd reduction(+ : total)
  for (int64_t j = 0; j < n; ++j) total += term(j);
  return total;
}

template <class Term>
float max_of(int64_t n, const Term& term) {
  float largest = -INFINITY;
#pragma omp simd reduction(max : largest)
  for (int64_t j = 0; j < n; ++j) largest = std::max(largest, term(j));
  return largest;
}

void leaky_clip(const Data& d) {
  map(d, [x = d.in[0]](int64_t i, int64_t) { return std::min(x[i] > 0 ? x[i] : 0.01f * x[i], 6.0f); });
}

void bias_gelu(const Data& d) {
  map(d, [x = d.in[0], bias = d.in[1]](int64_t i, int64_t j) {
    const float v = x[i] + bias[j];
    return 0.5f * v * (1 + std::erf(v * (1 / std::numbers::sqrt2_v<float>)));
  });
}

void mish(const Data& d) {
  map(d, [x = d.in[0]](int64_t i, int64_t) { return x[i] * std::tanh(std::log(1 + std::exp(x[i]))); });
}

void swiglu(const Data& d) {
  map(d, [a = d.in[0], b = d.in[1]](int64_t i, int64_t) { return a[i] / (1 + std::exp(-a[i])) * b[i]; });
}

void adam(const Data& d) {
  const float* weight = d.in[0];
  const float* gradient = d.in[1];
  const float* mean = d.in[2];
  const float* variance = d.in[3];
  float* new_weight = d.out[0];
  float* new_mean = d.out[1];
  float* new_variance = d.out[2];
#pragma omp parallel for simd num_threads(thread_count())
  for (int64_t i = 0; i < d.columns; ++i) {
    new_mean[i] = (0.9f * mean[i]) + (0.1f * gradient[i]);
    new_variance[i] = (0.999f * std::abs(variance[i])) + (0.001f * (gradient[i] * gradient[i]));
    new_weight[i] = weight[i] - (0.001f * new_mean[i] / (std::sqrt(new_variance[i]) + 1e-8f));
  }
}

void rope(const Data& d) {
  in_parallel(d.rows, [&, n = d.columns, half = d.columns / 2](int64_t row) {
    const float* x = d.in[0] + (row * n);
    const float* c = d.in[1] + (row % d.shape[1] * n);
    const float* s = d.in[2] + (row % d.shape[1] * n);
    float* y = d.out[0] + (row * n);
#pragma omp simd
    for (int64_t j = 0; j < half; ++j) {
      y[j] = (x[j] * c[j]) - (x[j + half] * s[j]);
      y[j + half] = (x[j + half] * c[j + half]) + (x[j] * s[j + half]);
    }
  });
}

void split_heads(const Data& d) {
  in_parallel(d.rows, [&](int64_t row) {
    for (int64_t head = 0; head < d.columns / 64; ++head) {
      const float* x = d.in[0] + (row * d.columns) + (head * 64);
      const float* bias = d.in[1] + (head * 64);
      float* y = d.out[0] + (((head * d.rows) + row) * 64);
#pragma omp simd
      for (int64_t j = 0; j < 64; ++j) y[j] = x[j] + bias[j];
    }
  });
}

void bias_rgb(const Data& d) {
  in_parallel(d.rows, [x = d.in[0], y = d.out[0],
                       bias = std::array{d.in[1][0], d.in[1][1], d.in[1][2]}](int64_t row) {
    for (int j = 0; j < 3; ++j) y[(row * 3) + j] = x[(row * 3) + j] + bias[j];
  });
}

void add_layernorm(const Data& d) {
  in_parallel(d.rows, [&, n = d.columns, gamma = d.in[2], beta = d.in[3]](int64_t row) {
    const float* x = d.in[0] + (row * n);
    const float* residual = d.in[1] + (row * n);
    float* y = d.out[0] + (row * n);
    const float mean =
        sum_of(n, [=](int64_t j) { return y[j] = x[j] + residual[j]; }) / static_cast<float>(n);
    const float variance =
        sum_of(n, [=](int64_t j) { return (y[j] - mean) * (y[j] - mean); }) / static_cast<float>(n);
    const float scale = 1 / std::sqrt(variance + 1e-5f);
#pragma omp simd
    for (int64_t j = 0; j < n; ++j) y[j] = ((y[j] - mean) * scale * gamma[j]) + beta[j];
  });
}

void rmsnorm(const Data& d) {
  in_parallel(d.rows, [&, n = d.columns, gain = d.in[1]](int64_t row) {
    const float* x = d.in[0] + (row * n);
    float* y = d.out[0] + (row * n);
    const float root =
        std::sqrt((sum_of(n, [=](int64_t j) { return x[j] * x[j]; }) / static_cast<float>(n)) + 1e-5f);
#pragma omp simd
    for (int64_t j = 0; j < n; ++j) y[j] = x[j] / root * gain[j];
  });
}

void masked_softmax(const Data& d) {
  in_parallel(d.rows, [&, n = d.columns](int64_t row) {
    const float* x = d.in[0] + (row * n);
    const float* mask = d.in[1] + (row % d.shape[1] * n);
    float* y = d.out[0] + (row * n);
    const float largest = max_of(n, [=](int64_t j) { return y[j] = (x[j] / 8) + mask[j]; });
    const float scale = 1 / sum_of(n, [=](int64_t j) { return y[j] = std::exp(y[j] - largest); });
#pragma omp simd
    for (int64_t j = 0; j < n; ++j) y[j] *= scale;
  });
}

void logsumexp(const Data& d) {
  in_parallel(d.rows, [&, n = d.columns](int64_t row) {
    const float* x = d.in[0] + (row * n);
    const float largest = max_of(n, [=](int64_t j) { return x[j]; });
    d.out[0][row] = std::log(sum_of(n, [=](int64_t j) { return std::exp(x[j] - largest); })) + largest;
  });
}

void column_moments(const Data& d) {
  const int64_t parts = thread_count();
  in_parallel(parts, [&](int64_t part) {
    const int64_t first = d.columns * part / parts;
    const int64_t n = (d.columns * (part + 1) / parts) - first;
    const auto mean_down = [&](float* result, const auto& term) {
      std::vector<float> totals(n);
      for (int64_t row = 0; row < d.rows; ++row) {
        const float* x = d.in[0] + (row * d.columns) + first;
#pragma omp simd
        for (int64_t j = 0; j < n; ++j) totals[j] += term(x[j], j);
      }
      for (int64_t j = 0; j < n; ++j) result[j] = totals[j] / static_cast<float>(d.rows);
    };
    float* mean = d.out[0] + first;
    mean_down(mean, [](float x, int64_t) { return x; });
    mean_down(d.out[1] + first, [=](float x, int64_t j) { return (x - mean[j]) * (x - mean[j]); });
  });
}

}  // namespace

Run plain_loop(const std::string& workload, const Arrays& inputs, const Arrays& outputs) {
  static const std::map<std::string, void (*)(const Data&)> loops = {{"leaky_clip", leaky_clip},
                                                                     {"bias_gelu", bias_gelu},
                                                                     {"mish", mish},
                                                                     {"swiglu", swiglu},
                                                                     {"adam", adam},
                                                                     {"rope", rope},
                                                                     {"split_heads", split_heads},
                                                                     {"bias_rgb", bias_rgb},
                                                                     {"add_layernorm", add_layernorm},
                                                                     {"rmsnorm", rmsnorm},
                                                                     {"masked_softmax", masked_softmax},
                                                                     {"logsumexp", logsumexp},
                                                                     {"column_moments", column_moments}};
  const std::vector<int64_t>& shape = inputs[0].shape();
  Data data{.shape = shape, .rows = inputs[0].size() / shape.back(), .columns = shape.back()};
  for (const Array& input : inputs) data.in.push_back(input.data<float>());
  for (const Array& output : outputs) data.out.push_back(output.data<float>());
  return [data, loop = loops.at(workload)] { loop(data); };
}

Run fma_loop(int64_t count) {
  return [count] { multiply_and_add(count, thread_count()); };
}

Run stable_sort_rows(const Array& source, const Array& destination) {
  return [from = source.data<float>(), to = destination.data<float>(), rows = source.shape()[0],
          length = source.shape()[1]] {
    in_parallel(rows, [=](int64_t row) {
      float* const first = to + (row * length);
      std::stable_sort(first, std::copy_n(from + (row * length), length, first));
    });
  };
}

Run copy_loop(const Array& source, const Array& destination) {
  return [from = source.data<float>(), to = destination.data<float>(), count = source.size()] {
    copy_floats(from, to, count, thread_count());
  };
}

Run copy_in_blocks(const Array& source, const Array& destination) {
  return [from = source.data<float>(), to = destination.data<float>(), count = source.size(),
          parts = thread_count()] {
    in_parallel(parts, [=](int64_t part) {
      std::copy(from + (count * part / parts), from + (count * (part + 1) / parts),
                to + (count * part / parts));
    });
  };
}

}  // namespace opsmith::bench
