#include "support/kernels.h"
#include "support/process.h"

namespace opsmith::testing {
namespace {

using Scatters = WorkedExample;

TEST_F(Scatters, CombineInOrderAndSkipBadIndices) {
  const Tensor var = data({{3, 2}});
  const Tensor indices = data({{4, 1}, i64}, {2, -1, 2, 0x1p62L});
  const Tensor update = data({{4, 2}}, {1, 2, 9, 9, 4, 8, 9, 9});
  const std::pair<ScatterOp, std::vector<Number>> cases[] = {
      {ScatterOp::add, {0, 1, 2, 3, 9, 15}},  {ScatterOp::sub, {0, 1, 2, 3, -1, -5}},
      {ScatterOp::mul, {0, 1, 2, 3, 16, 80}}, {ScatterOp::div, {0, 1, 2, 3, 1, 0.3125}},
      {ScatterOp::max, {0, 1, 2, 3, 4, 8}},   {ScatterOp::min, {0, 1, 2, 3, 1, 2}},
      {ScatterOp::update, {0, 1, 2, 3, 4, 8}}};
  for (const auto& [op, expected] : cases) EXPECT_TRUE(gives(scatter(var, indices, update, op), expected));
  EXPECT_TRUE(gives(scatter_nd(var, data({{3, 2}, u8}, {1, 1, 0, 2, 2, 0}), data({{3}}, {10, 20, 30})),
                    {0, 1, 2, 13, 34, 5}));
  EXPECT_TRUE(gives(scatter(var, data({{1}, i32}, {1}), data({{3}}), ScatterOp::update, /*scatter_axis=*/1),
                    {0, 0, 2, 1, 4, 2}));
}

TEST_F(Scatters, UpdateRows) {
  const Tensor x = data({{3, 2}});
  const Tensor v = data({{3, 2}}, {10, 20, 30, 40, 50, 60});
  EXPECT_TRUE(gives(inplace_add(x, {2, 0, 2}, v), {30, 41, 2, 3, 64, 85}));
  EXPECT_TRUE(gives(inplace_update(x, {2, 0, 2}, v), {30, 40, 2, 3, 50, 60}));
  EXPECT_TRUE(gives(inplace_sub(x, 1, data({{2}}, {5, 5})), {0, 1, -3, -2, 4, 5}));
  EXPECT_TRUE(gives(inplace_update(data({{3}}), 1, 7), {0, 7, 2}));
  std::vector<int> many(9000, 2);
  many[8500] = 0;
  EXPECT_TRUE(gives(inplace_add(data({{3}}), many, 1), {1, 1, 9001}));
}

TEST_F(Scatters, GatherSegments) {
  const Tensor x = data({{4}}, {2, 3, 5, 7});
  for (const RowIds& ids : {RowIds{2, -1, 2, 0}, RowIds(data({{4}, i32}, {2, 3, 2, 0}))}) {
    EXPECT_TRUE(gives(unsorted_segment_sum(x, ids, 3), {7, 0, 7}));
    EXPECT_TRUE(gives(unsorted_segment_sum(x, ids, 3, 9), {7, 9, 7}));
    EXPECT_TRUE(gives(unsorted_segment_mean(x, ids, 3), {7, 0, 3.5}));
    EXPECT_TRUE(gives(unsorted_segment_prod(x, ids, 3), {7, ids.tensor() ? 1.0 : 0.0, 10}));
    EXPECT_TRUE(gives(unsorted_segment_min(x, ids, 3), {7, 0, 2}));
    EXPECT_TRUE(gives(unsorted_segment_max(x, ids, 3, 100), {7, 100, 5}));
    EXPECT_TRUE(gives(segment(x, ids, 3, 6, SegmentOp::segmentensor_max), {7, 6, 6}));
  }
  EXPECT_TRUE(gives(unsorted_segment_sum(data({{3}}, {0x1p24, 1, 1}), {0, 0, 0}, 1), {0x1p24 + 2}));
}

TEST_F(Scatters, ServeEverySizeAndAnyIndex) {
  const Dim k("k");
  const Dim m("m");
  const Dim n("n");
  std::vector<Sizes> sizes = every_length("n", {{"m", 3}, {"k", 9}});
  sizes.insert(
      sizes.end(),
      {{{"m", 0}, {"n", 4}, {"k", 4}}, {{"m", 4}, {"n", 4}, {"k", 0}}, {{"m", 3}, {"n", 4200}, {"k", 20}}});
  const Tensor var = input({m, n});
  EXPECT_TRUE(
      agrees_with_interpreter({scatter(var, input({k, 1}, i64), vabs(input({k, n})))}, exact(sizes, 1)));
  EXPECT_TRUE(agrees_with_interpreter({vrelu(unsorted_segment_mean(input({k, n}), input({k}, i8), m))},
                                      exact(sizes)));
  for (const DType dtype : {i8, i32, i64, u64}) {
    EXPECT_TRUE(agrees_with_interpreter(
        {scatter_nd(var, input({k, 40, 2}, dtype), input({k, 40}), ScatterOp::update)},
        {sizes, Data::awkward}));
  }
}

TEST_F(Scatters, ExplainBadArguments) {
  const Tensor var = input({3, 2});
  EXPECT_ERROR_HERE(scatter(var, input({4}, i32), input({4, 2})), "expected a last axis of 1");
  EXPECT_ERROR_HERE(scatter(var, input({4, 1}, i32), input({4})), "got f32[4], expected shape [4, 2]");
  EXPECT_ERROR_HERE(scatter_nd(var, input({4, 3}, i32), input({4})), "at most 2 for `var` f32[3, 2]");
  EXPECT_ERROR_HERE(scatter_nd(var, input({4, 1}), input({4, 2})), "expected an integer");
  EXPECT_ERROR_HERE(inplace_add(var, 3, input({2})), "got 3, expected at most 2");
  EXPECT_ERROR_HERE(inplace_add(var, {0, -1}, input({2, 2})), "at least 0");
  EXPECT_ERROR_HERE(unsorted_segment_sum(var, {0, 1}, 2), "got 2, expected 3");
}

}  // namespace
}  // namespace opsmith::testing
