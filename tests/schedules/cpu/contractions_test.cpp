#include <cmath>

#include "opsmith/schedules/fusion/fusion.h"
#include "support/kernels.h"

namespace opsmith::testing {
namespace {

std::string loops_of(const Tensor& result, std::vector<Tensor> tensors) {
  tensors.push_back(result);
  ::testing::internal::CaptureStdout();
  build(auto_schedule(result), {.tensor_list = tensors, .print_ir = true, .need_build = false});
  return ::testing::internal::GetCapturedStdout();
}

TEST(Contractions, AreFoundByStructure) {
  const Tensor a = input({20, 30});
  const Tensor b = input({30, 40});
  const Axis k = reduce_axis(30);
  const Tensor written =
      compute({20, 40}, [&](const Index& i, const Index& j) { return sum(b(k, j) * a(i, k), k); });
  for (const Tensor& product : {matmul(a, b), written, reduce_sum(reshape(a, {20, 30, 1}) * b, 1)}) {
    EXPECT_NE(loops_of(vrelu(product), {a, b}).find("rule: contraction"), std::string::npos);
    EXPECT_TRUE(agrees_with_interpreter({vrelu(product + input({40}))}, exact({{}}, 1)));
  }
  EXPECT_EQ(loops_of(reduce_sum(a * a, 1), {a}).find("rule: contraction"), std::string::npos);
}

TEST(Contractions, StoreNoPaddingForAWrittenOutConvolution) {
  for (const auto& [stride, dilation] : {std::pair{1, 1}, {2, 1}, {1, 2}, {2, 3}}) {
    const Dim n("n");
    const Tensor x = input({2, 5, n});
    const Tensor w = input({7, 5, 3});
    const Axis c = reduce_axis(5);
    const Axis u = reduce_axis(3);
    const auto formula = [&, s = stride, d = dilation](const Index& b, const Index& o, const Index& i) {
      const Expr at = (i * s) + (u * d) - 1;
      return sum(select(at >= 0 && at < n, x(b, c, at), 0) * w(o, c, u), {c, u});
    };
    const Tensor y = compute({2, 7, n / stride}, formula);
    EXPECT_TRUE(agrees_with_interpreter({y}, exact(every_length("n", {}, 20), 1)));
  }
}

TEST(Contractions, ServeEverySize) {
  const Dim m("m");
  const Dim n("n");
  const Dim k("k");
  std::vector<Sizes> sizes = every_length("n", {{"m", 7}, {"k", 5}});
  for (const Sizes& more : every_length("m", {{"n", 19}, {"k", 3}}, 32)) sizes.push_back(more);
  sizes.insert(sizes.end(), {{{"m", 3}, {"n", 2}, {"k", 0}},
                             {{"m", 7}, {"n", 17}, {"k", 2051}},
                             {{"m", 1500}, {"n", 33}, {"k", 2}}});
  for (const DType dtype : {f32, f64, f16, i32}) {
    EXPECT_TRUE(agrees_with_interpreter({matmul(input({m, k}, dtype), input({k, n}, dtype))}, exact(sizes)));
  }
  EXPECT_TRUE(agrees_with_interpreter({transpose(matmul(input({k, m}), input({n, k}), true, true), {1, 0})},
                                      exact(sizes, 1)));
  for (const auto& [rows, depth, columns] :
       {std::tuple{1, 9, 33}, {2, 1, 2}, {7, 3000, 3}, {13, 8, 16}, {100, 17, 70}, {2, 70001, 2}}) {
    EXPECT_TRUE(
        agrees_with_interpreter({matmul(input({2, 1, rows, depth}), input({3, depth, columns}))}, exact()))
        << rows;
  }
}

TEST(Contractions, OfBytesAreExact) {
  const Dim m("m");
  const Dim n("n");
  const Dim k("k");
  const Trial trial{.sizes = {{{"m", 7}, {"n", 19}, {"k", 301}}, {{"m", 1}, {"n", 40}, {"k", 2}}},
                    .data = Data::awkward};
  for (const DType dtype : {i8, u8, i16}) {
    EXPECT_TRUE(agrees_with_interpreter(
        {matmul(input({m, k}, dtype), input({k, n}, dtype), {.dst_dtype = i32})}, trial));
  }
}

TEST(Contractions, KeepALongSumAccurateInBothModes) {
  const int64_t depth = 1 << 20;
  const Tensor a = input({2, depth});
  const Tensor b = input({depth, 2});
  const std::vector<Array> tenths = {Array::of(f32, {2, depth}, std::vector<Number>(2 * depth, 0.1)),
                                     Array::of(f32, {depth, 2}, std::vector<Number>(2 * depth, 1))};
  // One running f32 sum would be off by 1%.
  for (const auto& [mode, error] :
       {std::pair(ImplMode::high_performance, 1e-4), {ImplMode::high_precision, 1e-7}}) {
    const Array product = TestKernel({a, b}, {matmul(a, b)}, {.impl_mode = mode}).run(tenths)[0];
    EXPECT_NEAR(product.get(3) / (0.1 * depth), 1, error);
  }
}

TEST(Contractions, LendTheirRegisterTileToOtherFormulasOfPairs) {
  const Tensor a = input({Dim("m"), 150});
  const Tensor b = input({Dim("n"), 150});
  const Tensor weights = input({150});
  const Axis k = reduce_axis(150);  // Two blocks of K.
  const std::function<Expr(Index, Index)> formulas[] = {
      [&](const Index& i, const Index& j) { return minimum(a(i, k) + b(j, k), k); },
      [&](const Index& i, const Index& j) { return sum(abs(a(i, k) - b(j, k)) * weights(k), k); }};
  for (const auto& formula : formulas) {
    const Tensor y = compute({Dim("m"), Dim("n")}, formula);
    EXPECT_TRUE(agrees_with_interpreter({y}, exact({{{"m", 13}, {"n", 70}}, {{"m", 1}, {"n", 3}}})));
    EXPECT_NE(loops_of(y, {a, b, weights}).find("rule: contraction"), std::string::npos);
  }
}

TEST(Contractions, SkipTheZerosThatADilationInserts) {
  const Tensor x = input({1, 3, 9});
  const Tensor w = input({2, 3, 8});
  const Tensor y = conv(dilation(x, {1, 1, 4}), w, {{.pads = {7, 5}}});
  EXPECT_TRUE(agrees_with_interpreter({y}, exact()));
  const std::string loops = loops_of(y, {x, w});
  const std::string dilated = "f32[1, 3, 33]";
  EXPECT_LT(loops.rfind(dilated), loops.find("== ", 1)) << "only the formula as it was written has them";
}

TEST(Contractions, EachAnchorTheirOwnLoop) {
  const Tensor x = input({24, 24});
  const Tensor product = matmul(vabs(x), x);
  EXPECT_TRUE(agrees_with_interpreter({product + matmul(x, x, true, false), matmul(product, x)}, exact()));
  EXPECT_TRUE(agrees_with_interpreter({product - reduce_max(product, 1, true)}, exact()));
  EXPECT_EQ(detail::fuse_stages({product - reduce_max(product, 1, true)}).size(), 3);
}

TEST(Contractions, PassNanAndInfinityToTheMapsAfterThem) {
  const Tensor a = input({9, 4});
  const Tensor b = input({4, 20});
  const Array left = make_data(f32, {9, 4}, Data::whole);
  const Array right = make_data(f32, {4, 20}, Data::whole, 2);
  left.set(5, NAN);
  left.set(30, INFINITY);
  const std::vector<Tensor> results = {vrelu(matmul(a, b)), matmul(a, b) >= 0};
  const std::vector<Array> expected = interpret(results, {{a, left}, {b, right}});
  const std::vector<Array> got = TestKernel({a, b}, results).run({left, right});
  const auto is_same = [](Number x, Number y) { return x == y || (std::isnan(x) && std::isnan(y)); };
  for (size_t i = 0; i < results.size(); ++i) {
    EXPECT_TRUE(std::ranges::equal(values_of(got[i]), values_of(expected[i]), is_same));
  }
}

TEST(Contractions, AndPoolsOverAnyWindow) {
  const std::vector<Sizes> sizes = {{{"n", 2}, {"w", 9}}, {{"n", 0}, {"w", 5}}, {{"n", 1}, {"w", 23}}};
  const Window windows[] = {
      {},
      {.pads = {1, 1, 1, 1}},
      {.strides = {2, 3}, .padding_mode = PaddingMode::same},
      {.strides = {2, 2}, .dilations = {1, 2}, .pads = {0, 2, 1, 0}, .ceil_mode = true}};
  for (const Shape& shape : {Shape{2, 6, 8, 19}, Shape{Dim("n"), 6, 8, Dim("w")}}) {
    const Tensor x = input(shape);
    for (const Window& window : windows) {
      SCOPED_TRACE(to_string(shape) + std::to_string(&window - windows));
      for (const int group : {1, 2, 6}) {
        EXPECT_TRUE(agrees_with_interpreter(
            {vrelu(conv(x, input({18, 6 / group, 3, 3}), {window, group, input({18})}))}, exact(sizes)));
      }
      EXPECT_TRUE(agrees_with_interpreter({max_pool(x, {3, 2}, window), average_pool(x, {2, 3}, window)},
                                          exact(sizes)));
    }
  }
  EXPECT_TRUE(
      agrees_with_interpreter({conv(input({1, 3, 5, 6, 7}), input({5, 3, 2, 3, 4}))}, exact({{}}, 1)));
  EXPECT_TRUE(agrees_with_interpreter({conv(input({2, 20, 6, 7}), input({9, 20, 1, 1}))}, exact({{}}, 1)));
}

}  // namespace
}  // namespace opsmith::testing
