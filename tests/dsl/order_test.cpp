#include <algorithm>
#include <cmath>
#include <numeric>

#include "support/kernels.h"
#include "support/process.h"

namespace opsmith::testing {
namespace {

using Order = WorkedExample;

TEST_F(Order, SortsStablyWithNanLast) {
  const Tensor x = data({{7}}, {2, NAN, -0.0L, -INFINITY, 0, 2, -3});
  EXPECT_TRUE(gives(sort(x)[0], {-INFINITY, -3, 0, 0, 2, 2, NAN}));
  EXPECT_TRUE(gives(sort(x, -1, SortDirection::ascend, SortReturn::both)[1], {3, 6, 2, 4, 0, 5, 1}));
  EXPECT_TRUE(gives(sort(x, -1, SortDirection::descend, SortReturn::indices)[0], {1, 0, 5, 2, 4, 6, 3}));
  EXPECT_TRUE(gives(topk(x, 2)[0], {-INFINITY, -3}));
  EXPECT_TRUE(gives(sort(data({{3, 2}, i8}, {5, -1, -128, 127, 0, -2}), 0)[0], {-128, -2, 0, -1, 5, 127}));
}

TEST_F(Order, SortsRowsByEachColumnInTurn) {
  EXPECT_TRUE(gives(argsort_rows(data({{5, 2}}, {1, 2, 0, NAN, 1, -3, 0, 7, 1, 2})), {3, 1, 2, 0, 4}));
}

TEST_F(Order, SuppressesBoxesThatOverlapABetterOne) {
  // The second box covers two thirds of its union with the first, and the third has its corners swapped.
  const Tensor boxes = data({{1, 4, 4}}, {0, 0, 2, 2, 0, 0, 2, 3, 9, 9, 8, 8, 5, 5, 6, 6});
  const Tensor scores = data({{1, 2, 4}}, {3, 4, 2, NAN, 1, 1, 1, 0});
  EXPECT_TRUE(gives(non_max_suppression(boxes, scores, 3, 0.5), {1, 2, -1, 0, 2, 3}));
  EXPECT_TRUE(gives(non_max_suppression(boxes, scores, 2, 0.7, 1), {1, 0, -1, -1}));
}

TEST_F(Order, SortsManyShortRowsAtOnce) {
  const Tensor x = input({37, Dim("n")});
  EXPECT_TRUE(agrees_with_interpreter(sort(x, -1, SortDirection::ascend, SortReturn::indices),
                                      exact(every_length("n", {}, 34))));
}

TEST_F(Order, ScansManyRowsAtOnce) {
  const Tensor x = input({Dim("m"), Dim("n")});
  const std::vector<Sizes> sizes = {{{"m", 1}, {"n", 5}}, {{"m", 19}, {"n", 300}}, {{"m", 32}, {"n", 0}}};
  EXPECT_TRUE(agrees_with_interpreter({cumsum(x, 1) + x, cumsum(x, 1, true, true)}, exact(sizes)));
}

TEST_F(Order, AgreesWithTheStandardLibraryForEveryDtypeAndMethod) {
  for (const DType dtype : all_dtypes) {
    const Tensor x = input({3, Dim("n")}, dtype);
    const TestKernel kernel({x}, topk(x, Dim("k"), -1, SortDirection::ascend, SortReturn::indices));
    for (const auto& [n, k] :
         {std::pair{0, 0}, {1, 1}, {9, 0}, {33, 20}, {100, 3}, {100, 100}, {5000, 4000}}) {
      const Array values = make_data(dtype, {3, n}, Data::awkward);
      std::vector<Number> expected;
      for (int row = 0; row < 3; ++row) {
        std::vector<int> order(n);
        std::iota(order.begin(), order.end(), row * n);
        std::ranges::stable_sort(order, [&](int a, int b) {
          return values.get(a) < values.get(b) || (std::isnan(values.get(b)) && !std::isnan(values.get(a)));
        });
        for (int i = 0; i < k; ++i) expected.push_back(order[i] - (row * n));
      }
      EXPECT_EQ(values_of(kernel.run({values}, {{"n", n}, {"k", k}})[0]), expected)
          << to_string(dtype) << " " << n;
    }
  }
}

TEST_F(Order, KeepsRunningTotals) {
  const Tensor x = data({{2, 3}}, {1, 2, 3, 4, 5, 6});
  EXPECT_TRUE(gives(cumsum(x, 1), {1, 3, 6, 4, 9, 15}));
  EXPECT_TRUE(gives(cumsum(x, 0), {1, 2, 3, 5, 7, 9}));
  EXPECT_TRUE(gives(cumsum(x, -1, /*exclusive=*/true, /*reverse=*/true), {5, 3, 0, 11, 6, 0}));
  EXPECT_TRUE(gives(cumprod(x, 1, /*exclusive=*/true), {1, 1, 2, 1, 4, 20}));
  EXPECT_TRUE(gives(cast_to(cumsum(data({{3}}, {0x1p24, 1, 1}), 0), i32), {0x1p24, 0x1p24, 0x1p24 + 2}));
}

TEST_F(Order, ScansFuseWithTheMapsAroundThem) {
  const Tensor x = input({3, Dim("m"), Dim("n")});
  std::vector<Sizes> sizes = every_length("n", {{"m", 4}});
  sizes.push_back({{"m", 30}, {"n", 700}});
  for (const int axis : {0, 1, 2}) {
    EXPECT_TRUE(agrees_with_interpreter({vrelu(cumsum(x * x, axis) - x)}, exact(sizes, 1)));
  }
  EXPECT_TRUE(agrees_with_interpreter(
      {cumsum(input({5, 1}), 1), cumsum(cumsum(x, 1), 2) / reduce_max(x, 2, true)}, exact(sizes)));
}

TEST_F(Order, ExplainsBadArguments) {
  const Tensor x = input({2, 300});
  EXPECT_ERROR_HERE(topk(x, 301), "argument `k`, for axis 1 of f32[2, 300]: got 301, expected at most 300");
  EXPECT_ERROR_HERE(sort(x, 2), "got axis 2");
  EXPECT_ERROR_HERE(sort(x, 1, SortDirection::ascend, SortReturn::both, u8), "got 300, expected at most 256");
  EXPECT_ERROR_HERE(cumsum(x > 0, 0), "expected a float or an integer");
}

}  // namespace
}  // namespace opsmith::testing
