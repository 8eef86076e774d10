#include <cmath>
#include <cstring>

#include "support/kernels.h"

namespace opsmith::testing {
namespace {

Tensor softmax(const Tensor& x, int axis) {
  const Tensor weights = vexp(x - reduce_max(x, axis, true));
  return weights / reduce_sum(weights, axis, true);
}

/// Sums of small whole numbers are exact, so one term too many or too few shows. Only the sign of 0 is free.

TEST(Reductions, HandleEveryConstantLength) {
  for (int length = 0; length <= 70; ++length) {
    EXPECT_TRUE(
        agrees_with_interpreter({reduce_sum(input({19, length}), 1), reduce_max(input({length, 21}), 0),
                                 reduce_sum(input({23, length}), 0)},
                                exact()))
        << length;
  }
}

class ReductionDtypes : public ::testing::TestWithParam<DType> {};

TEST_P(ReductionDtypes, AlongEitherAxisAtEveryLength) {
  const Tensor x = input({Dim("m"), Dim("n")}, GetParam());
  std::vector<Sizes> sizes = every_length("n", {{"m", 5}});
  for (const Sizes& tall : every_length("m", {{"n", 19}}, 35)) sizes.push_back(tall);
  for (const int axis : {0, 1}) {
    Trial extremes = exact(sizes);
    extremes.data = Data::awkward;
    EXPECT_TRUE(agrees_with_interpreter(
        {reduce_max(x, axis), reduce_min(x, axis), reduce_all(x, axis), reduce_any(x, axis)}, extremes));
    if (GetParam() == boolean) continue;
    Trial sums = exact(sizes, 1);
    if (is_integer(GetParam())) sums.data = Data::awkward;
    const Tensor factors =
        is_float(GetParam()) ? vsel(x > 1, constant(2, GetParam()), constant(-1, GetParam())) : x;
    EXPECT_TRUE(agrees_with_interpreter(
        {reduce_sum(x, axis), reduce_mean(x, axis), reduce_prod(factors, axis)}, sums));
  }
}

INSTANTIATE_TEST_SUITE_P(Dtypes, ReductionDtypes, ::testing::ValuesIn(all_dtypes));

TEST(Reductions, OverAnySetOfAxes) {
  const Sizes sizes = {{"a", 3}, {"b", 18}, {"c", 5}, {"d", 43}};
  for (const Shape& shape :
       {Shape{3, 18, 5, 43}, Shape{41, 1, 9, 3}, Shape{Dim("a"), Dim("b"), Dim("c"), Dim("d")}}) {
    for (int set = 0; set < 16; ++set) {
      Axes axes;
      for (int axis = 0; axis < 4; ++axis) {
        if ((set >> axis) % 2 == 1) axes.push_back(axis);
      }
      EXPECT_TRUE(agrees_with_interpreter(
          {reduce_sum(input(shape) * input({shape[1], 1, 1}), axes, set % 3 == 0)}, exact({sizes})))
          << to_string(shape) << set;
    }
  }
}

TEST(Reductions, ThatAreLongAreSharedAmongThreads) {
  const Dim n("n");
  const std::vector<Sizes> sizes = {{{"n", 0}}, {{"n", 1}}, {{"n", 32768}}, {{"n", 100003}}};
  EXPECT_TRUE(agrees_with_interpreter({reduce_sum(input({n}), 0)}, exact(sizes, 2)));
  EXPECT_TRUE(agrees_with_interpreter({reduce_sum(input({n, 3}), 0)}, exact(sizes, 2)));
  EXPECT_TRUE(agrees_with_interpreter({reduce_min(input({2, n}, i32), 1)}, exact(sizes, 2)));
  for (const Shape& scale : {Shape{}, Shape{Dim("m")}}) {
    EXPECT_TRUE(agrees_with_interpreter(
        {reduce_sum(input({n, Dim("m")}) * input(scale), {0, 1})},
        exact({{{"n", 20011}, {"m", 3}}, {{"n", 2}, {"m", 40009}}, {{"n", 5}, {"m", 0}}}, 2)));
  }
  EXPECT_TRUE(agrees_with_interpreter({reduce_sum(input({701, 503}), {0, 1})}, exact({{}}, 2)));
  EXPECT_TRUE(agrees_with_interpreter({reduce_sum(input({9001, 40}), 0)}, exact({{}}, 2)));
  EXPECT_TRUE(agrees_with_interpreter({reduce_sum(input({50, 12, 301}), {0, 2})}, exact()));
}

TEST(Reductions, FuseWithTheMapsAroundThem) {
  const Dim m("m");
  const Dim n("n");
  std::vector<Sizes> sizes = every_length("n", {{"m", 7}});
  sizes.insert(sizes.end(), {{{"m", 0}, {"n", 5}}, {{"m", 1031}, {"n", 33}}, {{"m", 2}, {"n", 9001}}});
  const Trial trial{.sizes = sizes, .ulps = 16, .absolute = 2e-6, .launches = 1};
  for (const Shape& shape :
       {Shape{m, n}, Shape{1001, 3}, Shape{2, 1001}, Shape{67, 10}, Shape{33, 129}, Shape{3, 20, 50}}) {
    for (const int axis : {-1, -2}) {
      SCOPED_TRACE(to_string(shape) + std::to_string(axis));
      const Tensor x = input(shape) + input({shape.back()});
      const Tensor mean = reduce_mean(x, axis, true);
      const Tensor spread = reduce_mean((x - mean) * (x - mean), axis, true);
      EXPECT_TRUE(agrees_with_interpreter({softmax(x, axis)}, trial));
      EXPECT_TRUE(agrees_with_interpreter({x, (x - mean) * vrsqrt(spread + 1), mean, spread}, trial));
      EXPECT_TRUE(
          agrees_with_interpreter({vlog(reduce_sum(vexp(x - reduce_max(x, axis, true)), axis))}, trial));
    }
  }
}

TEST(Reductions, InFormulas) {
  const Dim n("n");
  const Trial trial = exact(every_length("n", {}, 40));
  const Tensor a = input({13, n});
  const Tensor b = input({n, 21});
  const Axis k = reduce_axis(n);
  const Axis u = reduce_axis(3);
  const Axis v = reduce_axis(3);
  const std::function<Expr(Index, Index)> formulas[] = {
      [&](const Index& i, const Index& j) { return max(sum(a(i, k) * b(k, j), k), 0); },
      [&](const Index& i, const Index& j) { return sum(a(i, k) * a(min(j, 12), k), k); },
      [&](const Index& i, const Index& j) { return maximum(b(i + u - 1, j + v - 1), {u, v}); },
      [&](const Index& i, const Index& j) { return sum(select(k <= j, a(i, k), 0), k); },
      [&](const Index& i, const Index& j) {
        return sum(a(i, k) * minimum(b(k, j + u), u), k) - sum(b(k, j), k);
      },
      [&](const Index& i, const Index&) { return sum(cast(i, f32), k) + product(cast(u + 1, f32), u); },
  };
  for (const auto& formula : formulas) {
    EXPECT_TRUE(agrees_with_interpreter({compute({13, 21}, formula)}, trial)) << &formula - formulas;
  }
}

TEST(Reductions, OfOneTensorInDifferentDirections) {
  const Tensor x = input({40, 40});
  EXPECT_TRUE(agrees_with_interpreter({(x - reduce_sum(x, 0, true)) * reduce_max(x, 1, true)}, exact()));
  EXPECT_TRUE(agrees_with_interpreter({reduce_sum(x, 0), reduce_sum(x, 1), reduce_sum(reduce_max(x, 0), 0)},
                                      exact()));
  EXPECT_TRUE(agrees_with_interpreter(tuple_sum({x, x * x}, 1), exact({{}}, 1)));
}

TEST(Sums, KeepGrowingAlongAnyAxis) {
  constexpr int64_t length = (1 << 20) + 3;
  for (const DType dtype : {f32, bf16}) {
    for (const auto& [shape, axis] : {std::pair{Shape{length}, 0},
                                      {Shape{5, length}, 1},
                                      {Shape{length, 9}, 0},
                                      {Shape{length / 64, 300}, 0}}) {
      const Tensor x = input(shape, dtype);
      const Array tenths(dtype, shape.evaluate());
      for (int64_t i = 0; i < tenths.size(); ++i) tenths.set(i, 0.1);
      const Number exact_sum = tenths.get(0) * static_cast<Number>(shape[axis].evaluate());
      for (const auto& [mode, ulps] :
           {std::pair{ImplMode::high_performance, 32}, {ImplMode::high_precision, 1}}) {
        const Number got =
            TestKernel({x}, {reduce_sum(x, axis)}, {.impl_mode = mode}).run({tenths})[0].get(0);
        EXPECT_LE(ulps_between(got, exact_sum, dtype), dtype == f32 ? ulps : 1) << to_string(shape);
      }
    }
  }
}

TEST(Sums, HaveTheSameBitsOnAnyNumberOfThreads) {
  const Tensor x = input({Dim("m"), 700});
  const TestKernel kernel({x}, {reduce_sum(x, {0, 1}), reduce_sum(x, 0), softmax(x, 1), softmax(x, 0)});
  const Array data = make_data(f32, {600, 700}, Data::moderate);
  const int usual = thread_count();
  set_thread_count(1);
  const std::vector<Array> alone = kernel.run({data}, {{"m", 600}});
  for (const int threads : {2, 3, 7, usual}) {
    set_thread_count(threads);
    const std::vector<Array> shared = kernel.run({data}, {{"m", 600}});
    for (size_t i = 0; i < alone.size(); ++i) {
      EXPECT_EQ(std::memcmp(alone[i].bytes(), shared[i].bytes(), alone[i].byte_size()), 0);
    }
  }
}

TEST(Extremes, PassANanOnFromAnyPosition) {
  constexpr int64_t size = 75;
  const Tensor x = input({size, size});
  const Array diagonal = make_data(f32, {size, size}, Data::moderate);
  for (int64_t i = 0; i < size; ++i) diagonal.set((i * size) + i, NAN);
  for (const Array& result :
       TestKernel({x}, {reduce_max(x, 0), reduce_max(x, 1), reduce_min(x, 0), reduce_min(x, 1)})
           .run({diagonal})) {
    for (const Number value : values_of(result)) EXPECT_TRUE(std::isnan(value));
  }
}

}  // namespace
}  // namespace opsmith::testing
