#include <cmath>

#include "support/kernels.h"

namespace opsmith::testing {
namespace {

using Numbers = std::vector<Number>;

/// Runs the kernel on one f32 input, in both modes, against values from the operator's definition.
void expect_op(const std::string& op, const std::vector<int64_t>& shape, const Numbers& input,
               const Attributes& attributes, const Numbers& expected) {
  for (const ImplMode mode : {ImplMode::high_performance, ImplMode::high_precision}) {
    const Tensor x = placeholder(shape, f32, "x");
    const Numbers got =
        values_of(TestKernel({x}, call_op(op, {x}, attributes, mode)).run({Array::of(f32, shape, input)})[0]);
    const auto is_close = [](Number a, Number b) {
      return a == b || (b != 0 && std::abs(a - b) <= 2e-6 * std::abs(b));
    };
    EXPECT_TRUE(std::ranges::equal(got, expected, is_close)) << op << ": " << ::testing::PrintToString(got);
  }
}

TEST(Ops, GiveTheValuesOfTheirDefinitions) {
  expect_op("Relu", {3}, {-1, 0, 2}, {}, {0, 0, 2});
  expect_op("Sqrt", {2}, {4, 2}, {}, {2, 1.41421356});
  expect_op("ReduceSum", {2, 2}, {1, 2, 3, 4}, {}, {10});
  expect_op("ReduceSum", {2, 2}, {1, 2, 3, 4}, {{"axes", 0}}, {4, 6});
  expect_op("Softmax", {3}, {1001, 1002, 1003}, {}, {0.09003057, 0.24472847, 0.66524096});
  expect_op("Softmax", {2, 2}, {0, 5, 0, 5}, {{"axis", 0}}, {0.5, 0.5, 0.5, 0.5});
  expect_op("LayerNorm", {4}, {1000001, 1000002, 1000003, 1000004}, {{"epsilon", 0}},
            {-1.34164079, -0.44721360, 0.44721360, 1.34164079});
  expect_op("Gelu", {6}, {1, -1, 3e38, -3e38, INFINITY, -INFINITY}, {},
            {0.84134475, -0.15865525, 3e38, 0, INFINITY, 0});
  expect_op("Gelu", {4}, {1, -1, 3e38, -INFINITY}, {{"approximate", "tanh"}},
            {0.84119199, -0.15880801, 3e38, 0});
}

TEST(Ops, SoftmaxGivesExactZerosUnderAMask) {
  Numbers masked(100, -INFINITY);
  Numbers expected(100, 0);
  masked[97] = -1e30;
  expected[97] = 1;
  expect_op("Softmax", {100}, masked, {}, expected);
}

TEST(Ops, AgreeWithTheInterpreterInOneLaunch) {
  for (const DType dtype : {f16, bf16, f32, f64}) {
    const Tensor x = placeholder({Dim("m"), Dim("n")}, dtype, "x");
    const Tensor row = placeholder({Dim("n")}, dtype, "row");
    const Trial trial{.sizes = every_length("n", {{"m", 3}}),
                      .ulps = size_of(dtype) == 2 ? 1.0 : 16.0,
                      .absolute = dtype == f64 ? 1e-14 : 4e-6,
                      .launches = 1};
    const std::pair<const char*, std::vector<std::optional<Tensor>>> cases[] = {
        {"Add", {x, row}}, {"Sqrt", {x}},    {"Relu", {x}},
        {"Gelu", {x}},     {"Softmax", {x}}, {"LayerNorm", {x, row, row}}};
    for (const auto& [op, inputs] : cases) {
      EXPECT_TRUE(agrees_with_interpreter(call_op(op, inputs), trial)) << op << " " << to_string(dtype);
    }
  }
}

}  // namespace
}  // namespace opsmith::testing
