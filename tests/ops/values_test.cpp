#include <cmath>

#include "support/kernels.h"
#include "support/process.h"

namespace opsmith::testing {
namespace {

class OpValues : public WorkedExample {
 protected:
  static Tensor op(const std::string& name, const std::vector<std::optional<Tensor>>& inputs,
                   const Attributes& attributes = {}, size_t result = 0) {
    return call_op("opsmith::" + name, inputs, attributes).at(result);
  }
};

TEST_F(OpValues, Activations) {
  const Tensor x = data({{5}}, {-INFINITY, -1, 2, 3e38, INFINITY});
  const std::pair<const char*, std::vector<Number>> cases[] = {
      {"Relu6", {0, 0, 2, 6, 6}},
      {"LeakyRelu", {-INFINITY, -0.01, 2, 3e38, INFINITY}},
      {"Elu", {-1, -0.63212056, 2, 3e38, INFINITY}},
      {"Selu", {-1.75809934, -1.11133074, 2.10140197, 3.15210296e38, INFINITY}},
      {"HardSigmoid", {0, 0.3, 0.9, 1, 1}},
      {"HardSwish", {0, -1.0 / 3, 5.0 / 3, 3e38, INFINITY}},
      {"Swish", {0, -0.26894142, 1.76159416, 3e38, INFINITY}},
      {"Softplus", {0, 0.31326169, 2.12692801, 3e38, INFINITY}},
      {"Softsign", {-1, -0.5, 2.0 / 3, 1, 1}},
      {"Mish", {0, -0.30340146, 1.94395896, 3e38, INFINITY}},
      {"Sign", {-1, -1, 1, 1, 1}},
      {"IsInf", {1, 0, 0, 0, 1}}};
  for (const auto& [name, expected] : cases) EXPECT_TRUE(gives(op(name, {x}), expected)) << name;
}

TEST_F(OpValues, ArithmeticAndReductions) {
  const Tensor a = data({{5}, i32}, {7, -7, -6, -1, 3});
  const Tensor b = data({{5}, i32}, {2, 2, 2, 2, 0});
  EXPECT_TRUE(gives(op("Div", {a, b}), {3, -3, -3, 0, 0}));
  EXPECT_TRUE(gives(op("FloorDiv", {a, b}), {3, -4, -3, -1, 0}));
  EXPECT_TRUE(gives(op("Clip", {a, std::nullopt, b}), {2, -7, -6, -1, 0}));
  const Tensor x = data({{3, 2}}, {3, 4, 1000, 1000, -INFINITY, -INFINITY});
  EXPECT_TRUE(gives(op("ReduceL2", {x}, {{"axes", 1}}), {5, 1414.21356, INFINITY}));
  EXPECT_TRUE(gives(op("ReduceLogSumExp", {x}, {{"axes", 1}}), {4.31326169, 1000.69315, -INFINITY}));
  EXPECT_TRUE(gives(op("Moments", {data({{4}})}, {}, 1), {1.25}));
}

TEST_F(OpValues, Norms) {
  const Tensor x = data({{1, 4, 2}}, {0, 2, 0, 2, 1, 1, 7, 7});
  const Tensor gamma = data({{4}}, {1, 2, 3, 4});
  EXPECT_TRUE(
      gives(op("GroupNorm", {x, gamma}, {{"groups", 2}, {"epsilon", 0}}), {-1, 1, -2, 2, -3, -3, 4, 4}));
  EXPECT_TRUE(gives(op("InstanceNorm", {x, std::nullopt, gamma}, {{"epsilon", 3}}),
                    {0.5, 1.5, 1.5, 2.5, 3, 3, 4, 4}));
  EXPECT_TRUE(gives(op("BatchNorm", {x, gamma, data({{4}}, {1, 4, 4, 9})}, {{"epsilon", 0}}),
                    {-1, 1, -1, 0, -1, -1, 1, 1}));
  EXPECT_TRUE(gives(op("BatchNormTraining", {x}, {}, 1), {1, 1, 1, 7}));
  EXPECT_TRUE(gives(op("RmsNorm", {data({{2}}, {1, 7})}, {{"epsilon", 0}}), {0.2, 1.4}));
  EXPECT_TRUE(gives(op("L2Normalize", {data({{2}}, {3, 4})}), {0.6, 0.8}));
}

TEST_F(OpValues, Losses) {
  const Tensor logits = data({{1, 3}}, {1, 2, -INFINITY});
  const Tensor label = data({{1}, i32}, {0});
  EXPECT_TRUE(gives(op("LogSoftmax", {logits}), {-1.31326169, -0.31326169, -INFINITY}));
  EXPECT_TRUE(gives(op("SparseSoftmaxCrossEntropyWithLogits", {logits, label}), {1.31326169}));
  EXPECT_TRUE(
      gives(op("SparseSoftmaxCrossEntropyWithLogits", {logits, label}, {}, 1), {-0.73105858, 0.73105858, 0}));
  const Tensor x = data({{2}}, {0.5, -3});
  const Tensor target = data({{2}}, {1, 0});
  EXPECT_TRUE(gives(op("L1Loss", {x, target}), {1.75}));
  EXPECT_TRUE(gives(op("MseLoss", {x, target}, {{"reduction", "sum"}}), {9.25}));
  EXPECT_TRUE(gives(op("SmoothL1Loss", {x, target}, {{"reduction", "none"}}), {0.125, 2.5}));
  EXPECT_TRUE(gives(op("SigmoidCrossEntropyWithLogits", {x, target}, {{"reduction", "none"}}),
                    {0.47407698, 0.04858735}));
}

TEST_F(OpValues, Movement) {
  const Tensor x = data({{2, 3}});
  EXPECT_TRUE(gives(op("Slice", {x}, {{"begin", {-1, 9}}, {"end", {9, -9}}, {"strides", {1, -2}}}), {5, 3}));
  EXPECT_TRUE(gives(op("Tile", {x}, {{"multiples", {1, 2}}}), {0, 1, 2, 0, 1, 2, 3, 4, 5, 3, 4, 5}));
  EXPECT_TRUE(gives(op("Reverse", {x}, {{"axes", 0}}), {3, 4, 5, 0, 1, 2}));
  EXPECT_TRUE(gives(op("Pad", {x}, {{"paddings", {0, 0, 1, 0}}, {"value", 9}}), {9, 0, 1, 2, 9, 3, 4, 5}));
  EXPECT_TRUE(gives(op("Split", {x}, {{"axis", 1}, {"sizes", {1, 2}}}, 1), {1, 2, 4, 5}));
  EXPECT_TRUE(gives(op("OneHot", {data({{2}, i8}, {1, -1})}, {{"depth", 2}}), {0, 1, 0, 0}));
  EXPECT_TRUE(gives(op("TopK", {x}, {{"k", 2}}), {2, 1, 5, 4}));
  EXPECT_TRUE(gives(op("BiasAdd", {data({{1, 2, 1, 2}, f32, Format::NCHW}), data({{2}}, {10, 20})}),
                    {10, 11, 22, 23}));
  EXPECT_EQ(op("Unsqueeze", {x}, {{"axes", {-1, 1}}}).shape(), (Shape{2, 1, 3, 1}));
}

TEST_F(OpValues, Optimisers) {
  const auto one = [&](Number value) { return data({{1}}, {value}); };
  const std::vector<std::optional<Tensor>> momentum = {one(10), one(4), one(0.5), one(1), one(0.25)};
  EXPECT_TRUE(gives(op("ApplyMomentum", momentum), {9}));
  EXPECT_TRUE(gives(op("ApplyMomentum", momentum, {}, 1), {2}));
  EXPECT_TRUE(gives(op("ApplyMomentum", momentum, {{"use_nesterov", true}}), {9.25}));
  EXPECT_TRUE(gives(op("ApplyAdagrad", {one(10), one(9), one(5), one(4)}), {6}));
  // m = 2, v = 4, and the corrected rate is 3 * 0.5 / 0.5.
  const std::vector<std::optional<Tensor>> adam = {one(10), one(0),   one(0),    one(0.5), one(0.75),
                                                   one(3),  one(0.5), one(0.75), one(1),   one(4)};
  for (const auto& [result, expected] : {std::pair{0, 8}, {1, 2}, {2, 4}}) {
    EXPECT_TRUE(gives(op("ApplyAdam", adam, {}, result), {Number(expected)}));
  }
  const TensorDesc array{{100}};
  const Kernel kernel = build_op(
      "ApplyMomentum", {{"var", array}, {"accum", array}, {"lr", {}}, {"grad", array}, {"momentum", {}}}, {},
      {.output_dir = ""});
  EXPECT_EQ(kernel.launch_count(), 1);
  EXPECT_EQ(kernel.parameters()[6].updates, 1);
}

TEST_F(OpValues, KeepExtremeArguments) {
  EXPECT_TRUE(gives(
      op("SigmoidCrossEntropyWithLogits",
         {data({{3}}, {-INFINITY, INFINITY, INFINITY}), data({{3}}, {0, 1, 0})}, {{"reduction", "none"}}),
      {0, 0, INFINITY}));
  const int64_t odd = (int64_t{1} << 60) + 1;
  EXPECT_EQ(
      interpret(op("Pad", {broadcast(constant(0, i64), {1})}, {{"paddings", {1, 0}}, {"value", odd}}), {})
          .get(0),
      odd);
}

}  // namespace
}  // namespace opsmith::testing
