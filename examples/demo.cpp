// Builds the operator in leaky_clip.cpp, loads the binary back, checks it, and races it against a plain loop.

#include <opsmith/opsmith.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstring>
#include <random>
#include <thread>

using namespace opsmith;

Tensor leaky_clip_compute(const Tensor& x, const Tensor& limit, float alpha);
void leaky_clip(const TensorDesc& x, const TensorDesc& limit, const TensorDesc& y, float alpha,
                const std::string& kernel_name, ImplMode impl_mode);

namespace {

constexpr int64_t rows = 1024;
constexpr int64_t columns = 2048;
constexpr float alpha = 0.01f;

void plain_loop(const float* x, const float* limit, float* y, int threads) {
#pragma omp parallel for num_threads(threads)
  for (int64_t i = 0; i < rows; ++i) {
    for (int64_t j = 0; j < columns; ++j) {
      const float value = x[(i * columns) + j];
      y[(i * columns) + j] = std::min(value > 0 ? value : alpha * value, limit[j]);
    }
  }
}

template <class Action>
double milliseconds_for(const Action& action) {
  const auto start = std::chrono::steady_clock::now();
  action();
  return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count();
}

struct Contender {
  const char* name;
  std::function<void()> run;
  std::vector<double> times = {};
};

/// They take turns, so that a slow spell of the machine hits both alike.
void race(std::vector<Contender> contenders) {
  for (int round = 0; round < 25; ++round) {
    for (Contender& contender : contenders) {
      std::this_thread::sleep_for(std::chrono::milliseconds(20));  // The other one's threads stop spinning.
      for (int call = 0; call < 50; ++call) contender.times.push_back(milliseconds_for(contender.run));
    }
  }
  for (auto& [name, run, times] : contenders) {
    std::ranges::sort(times);
    const double median = times[times.size() / 2];
    std::printf("  %-34s %6.3f ms  %6.1f GB/s\n", name, median,
                2e-6 * rows * columns * sizeof(float) / median);
  }
}

int run_demo() {
  const TensorDesc x_desc{{-1, columns}, f32};
  const TensorDesc limit_desc{{columns}, f32};
  const double compile_time = milliseconds_for(
      [&] { leaky_clip(x_desc, limit_desc, x_desc, alpha, "leaky_clip", ImplMode::high_performance); });
  const Kernel kernel = Kernel::load("kernel_meta/leaky_clip");
  std::printf("Built LeakyClip for %s in %.0f ms:\n", to_string(kernel.target()).c_str(), compile_time);
  for (const char* name : {"leaky_clip.o", "leaky_clip.json", "leaky_clip.h"}) {
    const std::filesystem::path path = std::filesystem::absolute("kernel_meta") / name;
    std::printf("  %s (%ju bytes)\n", path.c_str(), std::filesystem::file_size(path));
  }

  const Array x(f32, {rows, columns});
  const Array limit(f32, {columns});
  const Array y(f32, {rows, columns});
  std::mt19937 random(std::random_device{}());
  std::generate_n(x.data<float>(), x.size(), [&] { return std::normal_distribution(0.0f, 4.0f)(random); });
  std::generate_n(limit.data<float>(), limit.size(),
                  [&] { return std::uniform_real_distribution(2.0f, 6.0f)(random); });
  kernel({x, limit, y});

  const Tensor x_input = placeholder(x.shape(), f32, "x");
  const Tensor limit_input = placeholder(limit.shape(), f32, "limit");
  const Array expected =
      interpret(leaky_clip_compute(x_input, limit_input, alpha), {{x_input, x}, {limit_input, limit}});
  if (std::memcmp(y.bytes(), expected.bytes(), y.byte_size()) != 0) {
    std::fputs("The kernel and the interpreter disagree.\n", stderr);
    return 1;
  }
  std::printf("All %jd elements match the interpreter, bit for bit.\n", y.size());

  std::printf("Median time on %d threads:\n", thread_count());
  race({{"opsmith", [&] { kernel({x, limit, y}); }}, {"plain loop, -O3 -march=native", [&] {
                                                        plain_loop(x.data<float>(), limit.data<float>(),
                                                                   y.data<float>(), thread_count());
                                                      }}});
  return 0;
}

}  // namespace

int main() {
  try {
    return run_demo();
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
