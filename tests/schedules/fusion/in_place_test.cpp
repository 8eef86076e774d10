#include "support/kernels.h"
#include "support/process.h"

namespace opsmith::testing {
namespace {

using ::testing::HasSubstr;

Kernel kernel_of(const std::vector<Tensor>& inputs, const std::vector<Tensor>& results) {
  std::vector<Tensor> tensors = inputs;
  tensors.insert(tensors.end(), results.begin(), results.end());
  return build(auto_schedule(results), {.tensor_list = tensors, .output_dir = ""});
}

TEST(InPlace, KeepsTheAnswerAndCopiesOnlyWhereItMust) {
  const Dim n("n");
  const Tensor x = input({n, n}, i32);
  const Tensor y = input({n, n}, i32);
  const Tensor rows = input({n, 1}, i32);
  const std::tuple<const char*, std::vector<Tensor>, int> cases[] = {
      {"a map", {in_place(x, x * 2)}, 1},
      {"a swap", {in_place(x, y), in_place(y, x)}, 1},
      {"rows", {in_place(x, x - reduce_max(x, 1, true))}, 1},
      {"a scan", {in_place(x, cumsum(x, 0))}, 1},
      {"a scatter", {scatter(x, rows, y)}, 1},
      {"two scatters", {with_format(scatter(scatter(x, rows, y), rows, y), Format::ND)}, 3},
      {"a scatter of itself", {scatter(x, rows, x)}, 3},
      {"a transpose", {in_place(x, transpose(x, {1, 0}))}, 2},
      {"a product", {in_place(x, matmul(x, y))}, 2},
      {"the old value too", {in_place(x, x + 1), reduce_sum(x, 0), x}, 0},
      {"two updates", {in_place(x, x + 1), in_place(x, x + 2)}, 0}};
  for (const auto& [name, results, launches] : cases) {
    EXPECT_TRUE(agrees_with_interpreter(results, exact({{{"n", 0}}, {{"n", 3}}, {{"n", 150}}}, launches)))
        << name;
  }
}

TEST(InPlace, TakesTheSameArrayOrAnotherButNoOtherOverlap) {
  const Tensor x = placeholder({2}, f32, "x");
  const Kernel kernel = kernel_of({x}, {in_place(x, x + 1)});
  float memory[] = {1, 2, 3};
  const Array array = Array::view(memory, {2});
  EXPECT_EQ(kernel.run({array})[0].get(1), 3);
  kernel({array, array});
  EXPECT_THAT(memory, ::testing::ElementsAre(2, 3, 3));
  EXPECT_ERROR_HERE(kernel({array, Array::view(memory + 1, {2})}), "overlaps `x`");
  EXPECT_ERROR_HERE(in_place(x, input({3})), "got shape [3], expected that of `input`, [2]");
  const Tensor once = in_place(x, x + 1);
  EXPECT_EQ(kernel_of({x}, {with_format(in_place(once, once * 2), Format::ND)}).parameters()[1].updates, 0);
}

TEST(Require, FailsWithItsLineBeforeAnyResultIsWritten) {
  const Tensor x = placeholder({Dim("n")}, f32, "x");
  const Tensor rate = var("rate", f32);
  const Tensor next = vmuls(x, rate());
  const Tensor checked = require(next, next < 100, "too large");
  const std::string message = to_string(checked.location()) + ": require: too large";
  const Kernel kernel = kernel_of({x, rate}, {in_place(x, checked), x + 1});

  const Array values = Array::of(f32, {2}, {1, 20});
  const Array other(f32, {2});
  const Array ten = Array::of(f32, {}, {10});
  EXPECT_THAT(error_from([&] { kernel({values, ten, values, other}); }), HasSubstr(message));
  EXPECT_THAT(error_from([&] { interpret(checked, {{x, values}, {rate, ten}}); }), HasSubstr(message));
  EXPECT_THAT(values_of(values), ::testing::ElementsAre(1, 20));
  EXPECT_THAT(values_of(other), ::testing::ElementsAre(0, 0));
  kernel({values, Array::of(f32, {}, {2}), values, other});
  EXPECT_THAT(values_of(values), ::testing::ElementsAre(2, 40));
  EXPECT_EQ(kernel.run({Array(f32, {0}), ten})[0].size(), 0);
}

TEST(Require, ProtectsAnInputThatItsConditionUpdates) {
  const Tensor x = placeholder({1}, f32, "x");
  const Tensor next = in_place(x, vexp(x));
  const Kernel kernel = kernel_of({x}, {next, require(x, next < 2, "too large")});
  const Array value = Array::of(f32, {1}, {5});
  EXPECT_ERROR_HERE(kernel({value, value, Array(f32, {1})}), "too large");
  EXPECT_EQ(value.get(0), 5);
}

}  // namespace
}  // namespace opsmith::testing
