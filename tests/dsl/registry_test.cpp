#include "support/kernels.h"
#include "support/process.h"

namespace opsmith::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

enum class Combine : uint8_t { add, multiply };

std::vector<Tensor> everything(const Tensor& x, const std::optional<Tensor>& bias,
                               const std::vector<Tensor>& more, Combine combine, ImplMode impl_mode,
                               const std::vector<int>& axes, bool negate, std::optional<float> scale,
                               DType to) {
  Tensor result = bias ? x + *bias : x;
  for (const Tensor& term : more) result = combine == Combine::add ? result + term : result * term;
  result = reduce_sum(negate ? -result : result, axes) * scale.value_or(1);
  return {cast_to(result, to), broadcast(impl_mode == ImplMode::high_precision, {})};
}
const auto everything_op = register_op_compute("Everything", everything,
                                               {"x",
                                                "bias",
                                                "more",
                                                {"combine", Combine::add},
                                                {"axes", {0}},
                                                {"negate", 0},
                                                "scale",
                                                {"to", "float32"}});

Tensor twice(const Tensor& x) { return x + x; }
const auto static_op = register_op_compute("StaticTwice", twice, {"x"}, {.op_mode = OpMode::static_shapes});
const auto unfused_op = register_op_compute("UnfusedTwice", twice, {"x"}, {.support_fusion = false});

const auto throwing_op =
    register_op_compute("Throwing", [](const std::vector<Tensor>& xs) { return xs.at(0); }, {"xs"});

TEST(Registry, MatchesArgumentsToTheSignature) {
  const Tensor x = placeholder({2}, f32, "x");
  const auto run = [&](const std::vector<std::optional<Tensor>>& inputs, const Attributes& attributes,
                       OptionalMode mode = {}) {
    const std::vector<Array> results =
        interpret(call_op("Everything", inputs, attributes, mode), {{x, Array::of(f32, {2}, {2, 3})}});
    return std::vector{results[0].get(0), results[1].get(0)};
  };
  EXPECT_THAT(run({x}, {}), ElementsAre(5, 0));
  EXPECT_THAT(run({x, x}, {{"negate", true}, {"scale", 2}}, ImplMode::high_precision), ElementsAre(-20, 1));
  EXPECT_THAT(run({x, std::nullopt, x, x}, {{"combine", "multiply"}}), ElementsAre(35, 0));
  EXPECT_THAT(run({x}, {{"axes", "[]"}, {"scale", "1.25"}, {"to", i32}}), ElementsAre(2, 0));
}

TEST(Registry, ExplainsWrongArguments) {
  const Tensor x = placeholder({Dim("n")}, f32, "x");
  EXPECT_ERROR_HERE(call_op("Add", {x}), "Add: the required input `y` is missing; expected Add(x, y)");
  EXPECT_ERROR_HERE(call_op("Relu", {x, x}), "got 2 inputs");
  EXPECT_ERROR_HERE(call_op("Sofmax", {x}), "Softmax");
  EXPECT_ERROR_HERE(call_op("Softmax", {x}, {{"axes", 1}}), "unknown attribute `axes`");
  EXPECT_ERROR_HERE(call_op("Softmax", {x}, {{"axis", 0.5}}), "got `0.5`, expected an integer");
  EXPECT_ERROR_HERE(call_op("Softmax", {x}, {{"axis", 3}}), "Softmax: reduce_max: got axis 3");
  EXPECT_ERROR_HERE(call_op("Gelu", {x}, {{"approximate", "fast"}}), "expected one of none, tanh");
  EXPECT_ERROR_HERE(call_op("StaticTwice", {x}), "expected constant sizes");
  EXPECT_THAT(error_from([] { call_op("Throwing", {}); }), HasSubstr("Throwing: vector"));
}

TEST(Registry, CanTurnFusionOff) {
  const Tensor x = placeholder({50}, f32, "x");
  EXPECT_TRUE(agrees_with_interpreter({call_op("StaticTwice", {x + 1})[0] * 3}, {.launches = 1}));
  EXPECT_TRUE(agrees_with_interpreter({call_op("UnfusedTwice", {x + 1})[0] * 3}, {.launches = 3}));
}

TEST(Registry, BuildsFromDescriptorsAlone) {
  const Kernel kernel = build_op("Add", {{"y", {{3}, i32}}, {"x", {{-1, 3}, i32}}}, {}, {.output_dir = ""});
  EXPECT_THAT(kernel.symbols(), ElementsAre("x_0"));
  EXPECT_THAT(
      values_of(kernel.run({Array::of(i32, {1, 3}, {1, 2, 3}), Array::of(i32, {3}, {10, 20, 30})})[0]),
      ElementsAre(11, 22, 33));
  EXPECT_THAT(error_from([] { build_op("Add", {{"x", {{3}, i32}}}); }),
              HasSubstr("the required input `y` is missing"));
}

}  // namespace
}  // namespace opsmith::testing
