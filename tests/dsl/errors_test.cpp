// Each error leads with the caller's line, and says what came and what was expected.

#include "support/kernels.h"
#include "support/process.h"

namespace opsmith::testing {
namespace {

class Errors : public ::testing::Test {
 protected:
  Tensor x = placeholder({3, 8}, f32, "x");
  Tensor row = placeholder({8}, f32, "row");
  Tensor other = placeholder({3, 7}, f32, "other");
  Tensor ints = placeholder({3, 8}, i8, "ints");
};

TEST_F(Errors, UnequalShapesOrDtypes) {
  EXPECT_ERROR_HERE(vadd(x, row), "vadd: argument `b`: got shape [8], expected that of `a`, [3, 8]");
  EXPECT_ERROR_HERE(vadd(x, row), "use broadcast(b, [3, 8])");
  EXPECT_ERROR_HERE(vmul(row, x), "use broadcast(a, [3, 8])");
  EXPECT_ERROR_HERE(vmax(x, other), "no broadcast makes them equal");
  EXPECT_ERROR_HERE(vsub(x, ints), "got i8[3, 8], expected the dtype of `a`, f32[3, 8]");
  EXPECT_ERROR_HERE(vsub(x, ints), "cast_to(b, f32)");
  EXPECT_ERROR_HERE(x + other, "got shapes [3, 8] and [3, 7], which do not broadcast");
  EXPECT_ERROR_HERE(x < ints, "cast_to(right, f32)");
  EXPECT_ERROR_HERE(ints * 0.5, "got the literal 0.5 beside i8");
  EXPECT_ERROR_HERE(vexp(ints), "vexp: argument `x`: got i8[3, 8], expected a float");
  EXPECT_ERROR_HERE(vand(x, x), "expected an integer or a boolean");
  EXPECT_ERROR_HERE(vsel(x, x, x), "expected a boolean or a u8 bit mask");
  EXPECT_ERROR_HERE(vsel(row > 0, x, x), "argument `condition`: got shape [8]");
  EXPECT_ERROR_HERE(vsel(cast_to(x, u8), x, x), "which takes u8[3, 1], axis 1: got 8, expected 1");
  EXPECT_ERROR_HERE(vlogic(x > 0), "argument `b`: got nothing");
}

TEST_F(Errors, BadAxesAndShapes) {
  EXPECT_ERROR_HERE(reduce_sum(x, {2}), "reduce_sum: got axis 2, expected one in [-2, 2)");
  EXPECT_ERROR_HERE(reduce_max(x, -3), "got axis -3");
  EXPECT_ERROR_HERE(x.shape()[2], "shape [3, 8]: got axis 2");
  EXPECT_EQ(x.shape()[-1], 8);
  EXPECT_ERROR_HERE(broadcast(x, {3, 9}), "[3, 8] stretched to [3, 9], axis 1: got 8, expected 9 or 1");
  EXPECT_ERROR_HERE(broadcast(x, {8}), "no more axes than [8]");
  EXPECT_ERROR_HERE(reshape(x, {5, -1}), "got 20, expected 24");
  EXPECT_ERROR_HERE(reshape(x, {-1, -1}), "at most one -1");
  EXPECT_ERROR_HERE(placeholder({2, -3}, f32, "p"), "axis 1: got -3, expected at least 0");
  EXPECT_ERROR_HERE(placeholder({INT64_MAX / 2, 4}, f32, "p"), "64 bits");
  EXPECT_ERROR_HERE(placeholder({{-1}, f32, Format::ND, {{5, 2}}}, "p"), "expected 0 <= low <= high");
}

TEST_F(Errors, BadMovesProductsAndWindows) {
  const Tensor image = placeholder({1, 4, 5, 5}, f32, "image");
  EXPECT_ERROR_HERE(transpose(x, {0, -2}), "expected each axis of f32[3, 8] once");
  EXPECT_ERROR_HERE(concat({x, other}, 0), "(f32[3, 7]), axis 1 (as in [3, 8]): got 7, expected 8");
  EXPECT_ERROR_HERE(split(x, 1, {3, 4}), "got 8, expected 7");
  EXPECT_ERROR_HERE(slice(x, {0, 0}, {3, 9}), "axis 1: got 9, expected at most 8");
  EXPECT_ERROR_HERE(slice(x, {0, 0}, {3, 8}, {1, 0}), "a stride of 0");
  EXPECT_ERROR_HERE(pad(x, {1}, {1, 1}), "got 1 entries, expected 2");
  EXPECT_ERROR_HERE(gather(x, row), "expected an integer");
  EXPECT_ERROR_HERE(gather_nd(x, ints), "a constant last axis of at most 2");
  EXPECT_ERROR_HERE(matmul(x, other), "got 3, expected 8");
  EXPECT_ERROR_HERE(conv(image, placeholder({2, 3, 1, 1}, f32)), "got 4, expected 3");
  EXPECT_ERROR_HERE(max_pool(image, {2, 6}), "axis 3: got 6, expected at most 5");
  EXPECT_ERROR_HERE(max_pool(image, {2, 2}, {.strides = {1, 0}}), "expected each to be at least 1");
  EXPECT_ERROR_HERE(argmax(placeholder({0}, f32), 0), "got 0, expected at least 1");
}

TEST_F(Errors, BadFormulas) {
  const Axis k = reduce_axis(8);
  const auto too_few = [&](const Index& i) { return x(i); };
  const auto mixed = [&](const Index& i) { return x(i, 0) + ints(i, 0); };
  const auto loose_axis = [&](const Index& i) { return x(i, k); };
  const auto float_index = [&](const Index& i) { return row(row(i)); };
  EXPECT_ERROR_HERE(compute({3, 8}, too_few), "got a formula of 1 indices, expected 2");
  EXPECT_ERROR_HERE(compute({3}, too_few), "`x` (f32[3, 8]): got 1 indices, expected 2");
  EXPECT_ERROR_HERE(compute({3}, mixed), "got f32 and i8");
  EXPECT_ERROR_HERE(compute({3}, loose_axis), "outside any reduction");
  EXPECT_ERROR_HERE(compute({3}, float_index), "expected an integer");
  EXPECT_ERROR_HERE(sum(row(k), k + 1), "expected distinct axes from reduce_axis");
  EXPECT_ERROR_HERE(interpret(x + row, {{x, Array(f32, {3, 8})}}), "got no feed for the placeholder `row`");
  EXPECT_ERROR_HERE(interpret(x, {{x, Array(f32, {8, 3})}}), "got f32[8, 3], expected f32[3, 8]");
}

TEST_F(Errors, ParaCheck) {
  EXPECT_ERROR_HERE(para_check::check_dtype(i8, {f16, f32}, "x"), "`x`: got i8, expected one of f16, f32");
  EXPECT_ERROR_HERE(para_check::check_format(Format::NHWC, {Format::ND}, "x"),
                    "got NHWC, expected one of ND");
  EXPECT_ERROR_HERE(para_check::check_shape({2, -5}, "x"), "axis 1: got -5, expected at least 0");
  EXPECT_ERROR_HERE(para_check::check_shape({2, -1}, "x", {.max_rank = 1}),
                    "rank: got 2, expected at most 1");
  EXPECT_ERROR_HERE(para_check::check_shape_size({4, 4}, 16), "got 16, expected at most 15");
  EXPECT_ERROR_HERE(para_check::check_output({{3, 7}, f32}, x, "y"), "got f32[3, 7], expected f32[3, 8]");
  EXPECT_NO_THROW(para_check::check_output({{-1, 8}, f32}, x, "y"));
}

TEST(Shapes, AreInferredWithTheirSymbols) {
  const Dim n("n");
  const Tensor x = placeholder({n, 768}, f32, "x");
  EXPECT_EQ(to_string(reshape(x, {n, 4, -1})), "f32[n, 4, 192]");
  EXPECT_EQ(to_string(reshape(x, {-1, 64})), "f32[12*n, 64]");
  EXPECT_EQ(to_string(placeholder({-1, 2, -1}, f16, "y")), "f16[y_0, 2, y_2]");
  const auto [first, second, result] = shape_util::broadcast_shapes({n, 1, -1, -1}, {5, 7, 1});
  EXPECT_EQ(to_string(second), "[1, 5, 7, 1]");
  EXPECT_EQ(to_string(result), "[n, 5, 7, -1]");
  EXPECT_EQ(shape_util::axis_check(4, {-1, 1, 3}), (Axes{1, 3}));
  EXPECT_EQ(shape_util::get_shape_size({-1, -1}), -1);
}

}  // namespace
}  // namespace opsmith::testing
