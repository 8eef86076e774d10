#include "measure.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <random>
#include <thread>

namespace opsmith::bench {
namespace {

using Clock = std::chrono::steady_clock;
using namespace std::chrono_literals;

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

}  // namespace

double milliseconds_for(const Run& run) {
  const Clock::time_point start = Clock::now();
  run();
  return std::chrono::duration<double, std::milli>(Clock::now() - start).count();
}

std::vector<double> race(const std::vector<Run>& contenders) {
  constexpr int rounds = 41;
  std::vector<std::vector<double>> samples(contenders.size());
  for (int round = 0; round < rounds; ++round) {
    for (size_t i = 0; i < contenders.size(); ++i) {
      std::this_thread::sleep_for(15ms);  // The last one's threads stop spinning.
      std::vector<double> times;
      for (const Clock::time_point end = Clock::now() + 10ms; times.size() < 3 || Clock::now() < end;) {
        times.push_back(milliseconds_for(contenders[i]));
      }
      samples[i].push_back(median(times) / (i == 0 ? 1 : samples[0].back()));
    }
  }
  std::vector<double> result(contenders.size());
  std::ranges::transform(samples, result.begin(), median);
  return result;
}

Compiled compile(const Workload& workload, Symbols symbols) {
  std::vector<Shape> shapes = workload.inputs;
  for (Shape& shape : shapes) {
    if (symbols == Symbols::none) shape = shape.evaluate(workload.sizes);
    if (symbols == Symbols::all_but_last_axis) shape.back() = shape.back().evaluate(workload.sizes);
  }
  std::vector<Kernel> kernels;
  const Run once = [&] {
    Tensors tensors;
    tensors.reserve(shapes.size());
    for (const Shape& shape : shapes) tensors.push_back(placeholder(shape, f32));
    const Tensors results = workload.formula(tensors);
    tensors.insert(tensors.end(), results.begin(), results.end());
    kernels.push_back(build(auto_schedule(results), {.tensor_list = tensors, .output_dir = ""}));
  };
  const double milliseconds =
      median({milliseconds_for(once), milliseconds_for(once), milliseconds_for(once)});
  return {kernels[0], milliseconds};
}

Arrays random_inputs(const Workload& workload) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): every run should see the same data.
  Arrays inputs;
  for (const Shape& shape : workload.inputs) {
    const Array& array = inputs.emplace_back(f32, shape.evaluate(workload.sizes));
    std::generate_n(array.data<float>(), array.size(),
                    [&] { return std::normal_distribution(0.0f, 2.0f)(random); });
  }
  return inputs;
}

Arrays interpreted(const Workload& workload, const Arrays& inputs) {
  Tensors placeholders;
  std::vector<Feed> feeds;
  for (const Array& input : inputs) {
    feeds.push_back({placeholders.emplace_back(placeholder(input.shape(), f32)), input});
  }
  return interpret(workload.formula(placeholders), feeds);
}

void check_answer(const std::string& name, const Run& run, const Arrays& outputs, const Arrays& expected) {
  for (const Array& output : outputs) std::fill_n(output.data<float>(), output.size(), NAN);
  run();
  for (size_t i = 0; i < outputs.size(); ++i) {
    const auto is_close = [](float got, float wanted) {
      return std::abs(got - wanted) <= 1e-5f + (1e-4f * std::abs(wanted));
    };
    const float* got = outputs[i].data<float>();
    if (!std::equal(got, got + outputs[i].size(), expected[i].data<float>(), is_close)) {
      throw Error(name + " gives a wrong answer");
    }
  }
}

}  // namespace opsmith::bench
