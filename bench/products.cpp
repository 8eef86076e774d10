// Matrix products and convolutions, against the rate at which this machine can multiply and add.

#include <algorithm>
#include <cmath>
#include <cstdio>

#include "measure.h"

namespace opsmith::bench {
namespace {

struct Product {
  Workload workload;
  size_t sampled;  // The input whose first axis is the result's outermost.
};

std::vector<Product> products() {
  const Dim m("m");
  const Dim k("k");
  const Dim n("n");
  const auto dense = [](const Tensors& in) -> Tensors {
    return {vrelu(matmul(in[0], in[1], {.tensor_bias = in[2]}))};
  };
  const auto filter = [](const Tensors& in) -> Tensors {
    return {vrelu(conv(in[0], in[1], {{.pads = {1, 1, 1, 1}}}))};
  };
  std::vector<Product> all;
  for (const Sizes& sizes : std::vector<Sizes>{{{"m", 128}, {"k", 384}, {"n", 1536}},
                                               {{"m", 128}, {"k", 768}, {"n", 3072}},
                                               {{"m", 128}, {"k", 3072}, {"n", 768}},
                                               {{"m", 512}, {"k", 768}, {"n", 768}},
                                               {{"m", 1024}, {"k", 1024}, {"n", 1008}}}) {
    const std::string name = "matmul " + std::to_string(sizes.at("m")) + "x" + std::to_string(sizes.at("k")) +
                             "x" + std::to_string(sizes.at("n"));
    all.push_back({{name, {{m, k}, {k, n}, {n}}, sizes, dense}, 0});
  }
  for (const auto& [side, channels] : {std::pair{56, 64}, {28, 128}, {14, 256}, {7, 512}}) {
    const std::string name =
        "conv " + std::to_string(side) + "x" + std::to_string(side) + "x" + std::to_string(channels);
    all.push_back(
        {{name, {{1, k, m, m}, {n, k, 3, 3}}, {{"m", side}, {"k", channels}, {"n", channels}}, filter}, 1});
  }
  return all;
}

/// The interpreter would take minutes over the whole, so it checks the last row or filter.
void check_last_part(const Product& product, Arrays inputs, const Array& output) {
  Array& sampled = inputs[product.sampled];
  const Array whole = sampled;
  std::vector<int64_t> shape = whole.shape();
  const int64_t part = whole.size() / std::exchange(shape[0], 1);
  sampled = Array::view(whole.data<float>() + whole.size() - part, shape);
  const Array expected = interpreted(product.workload, inputs)[0];
  const auto is_close = [](float wanted, float got) {
    return std::abs(got - wanted) <= 2e-3f + (1e-5f * std::abs(wanted));
  };
  const float* wanted = expected.data<float>();
  if (!std::equal(wanted, wanted + expected.size(), output.data<float>() + output.size() - expected.size(),
                  is_close)) {
    throw Error(product.workload.name + " gives a wrong answer");
  }
}

}  // namespace

std::string measure_products() {
  std::puts(
      "\n| Product                |      ms | GFLOP/s | Of the FMA peak | Symbolic | Compile ms |\n"
      "|------------------------|--------:|--------:|----------------:|---------:|-----------:|");
  std::string misses;
  for (const Product& product : products()) {
    const Compiled fixed = compile(product.workload, Symbols::none);
    const Compiled symbolic = compile(product.workload, Symbols::all);
    Arrays arguments = random_inputs(product.workload);
    check_last_part(product, arguments, symbolic.kernel.run(arguments)[0]);
    const Array output = fixed.kernel.run(arguments)[0];
    check_last_part(product, arguments, output);
    const Array& sampled = arguments[product.sampled];
    const int64_t multiply_adds = output.size() * (sampled.size() / sampled.shape()[0]);
    arguments.push_back(output);

    const std::vector<double> times = race(
        {[&] { fixed.kernel(arguments); }, [&] { symbolic.kernel(arguments); }, fma_loop(multiply_adds)});
    std::printf("| %-22s | %7.3f | %7.0f | %14.0f%% | %7.2fx | %5.0f, %3.0f |\n",
                product.workload.name.c_str(), times[0], 2e-6 * static_cast<double>(multiply_adds) / times[0],
                100 * times[2], times[1], fixed.milliseconds, symbolic.milliseconds);
    std::fflush(stdout);
    if (times[2] < 0.8) misses += "Missed: " + product.workload.name + ", 80% of the FMA peak\n";
  }
  return misses;
}

}  // namespace opsmith::bench
