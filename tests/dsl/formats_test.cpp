#include <cmath>
#include <numeric>

#include "support/kernels.h"
#include "support/process.h"

namespace opsmith::testing {
namespace {

using Formats = WorkedExample;
using enum Format;

TensorDesc stored(Format format, const Shape& ori_shape, DType dtype = f32, Format ori_format = ND) {
  return {.dtype = dtype, .format = format, .ori_shape = ori_shape, .ori_format = ori_format};
}

TEST_F(Formats, PutEachElementWhereTheirTableSays) {
  using Place = int (*)(int n, int c, int h, int w);
  const std::tuple<Format, Shape, Place> cases[] = {
      {NHWC, {17, 2, 3, 18}, [](int n, int c, int h, int w) { return (((((n * 2) + h) * 3) + w) * 18) + c; }},
      {NC1HWC0,
       {17, 2, 2, 3, 16},
       [](int n, int c, int h, int w) { return (n * 192) + (c / 16 * 96) + (h * 48) + (w * 16) + (c % 16); }},
      {FRACTAL_Z,
       {12, 2, 16, 16},
       [](int n, int c, int h, int w) { return (((c / 16 * 6) + (h * 3) + w) * 512) + (n * 16) + (c % 16); }},
      {FRACTAL_NZ, {17, 18, 1, 1, 16, 16}, [](int n, int c, int h, int w) {
         return (((n * 18) + c) * 256) + (h * 16) + w;
       }}};
  const Tensor x = data({{17, 18, 2, 3}});
  std::vector<Number> counting(size_t{17} * 18 * 6);
  std::iota(counting.begin(), counting.end(), 0);
  for (const auto& [format, shape, place] : cases) {
    SCOPED_TRACE(to_string(format));
    std::vector<Number> expected(shape.element_count().evaluate());
    for (int i = 0; i < std::ssize(counting); ++i) expected[place(i / 108, i / 6 % 18, i / 3 % 2, i % 3)] = i;
    EXPECT_EQ(with_format(x, format, NCHW).stored_shape(), shape);
    EXPECT_TRUE(gives(with_format(x, format, NCHW), expected));
    EXPECT_TRUE(gives(vadds(data(stored(format, x.shape(), f32, NCHW), expected), 0), counting));
  }
  EXPECT_EQ(stored_shape({40, 20}, f32, {FRACTAL_NZ}), (Shape{2, 3, 16, 16}));
  EXPECT_EQ(stored_shape({8, 5, 6, 33}, i8, {NC1HWC0, NHWC}), (Shape{8, 2, 5, 6, 32}));
}

TEST_F(Formats, KeepPaddingOutOfResults) {
  std::vector<Number> values(16, NAN);
  std::iota(values.begin(), values.begin() + 3, 1);
  const Tensor x = data(stored(NC1HWC0, {1, 3, 1, 1}), values);
  EXPECT_EQ(x.format(), NC1HWC0);
  EXPECT_EQ(x.ori_format(), NCHW);
  EXPECT_EQ(x.ori_shape(), (Shape{1, 3, 1, 1}));
  EXPECT_TRUE(gives(reduce_mean(x, 1), {2}));
  EXPECT_TRUE(gives(with_format(x + 1, NC1HWC0), {2, 3, 4, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0}));
}

TEST_F(Formats, MixInAnyFormulaAtAnySize) {
  const Dim c("c");
  const Tensor x = placeholder(stored(NC1HWC0, {2, c, 5, 4}), "x");
  const Tensor w = placeholder(stored(FRACTAL_Z, {19, c, 3, 3}), "w");
  const Tensor a = placeholder(stored(FRACTAL_NZ, {c, c}, i8), "a");
  const std::vector<Sizes> sizes = {{{"c", 0}}, {{"c", 3}}, {{"c", 16}}, {{"c", 35}}};
  EXPECT_TRUE(agrees_with_interpreter({with_format(vrelu(x), NC1HWC0)}, exact(sizes, 1)));
  EXPECT_TRUE(
      agrees_with_interpreter({with_format(x - reduce_max(x, 1, true), NHWC, NCHW),
                               with_format(conv(x, w), NC1HWC0), with_format(matmul(a, a), FRACTAL_NZ)},
                              exact(sizes)));
  EXPECT_TRUE(agrees_with_interpreter({with_format(x > 0, NC1HWC0)}, {.sizes = sizes, .packs_bools = true}));
}

TEST_F(Formats, PassFromAnOperatorsInputToItsResults) {
  const BuildConfig config{.need_build = false};
  const auto result_of = [&](const char* op, const TensorDesc& desc, const Attributes& attributes) {
    const Parameter result = build_op(op, {{"x", desc}}, attributes, config).parameters().back();
    return to_string(result.format) + to_string(result.shape);
  };
  const TensorDesc x = stored(NC1HWC0, {8, 32, 32, 3}, f32, NHWC);
  EXPECT_EQ(result_of("ReduceSum", x, {{"axes", 1}, {"keepdims", true}}), "NC1HWC0[8, 1, 1, 32, 16]");
  EXPECT_EQ(result_of("ReduceSum", x, {{"axes", 3}}), "ND[8, 32, 32]");
  EXPECT_EQ(result_of("MaxPool", x, {{"ksize", {2, 3}}}), "NC1HWC0[8, 1, 31, 30, 16]");
  EXPECT_EQ(result_of("TransData", x, {{"dst_format", "NCHW"}}), "NCHW[8, 3, 32, 32]");
  EXPECT_EQ(result_of("TransData", stored(FRACTAL_NZ, {5, 6}), {{"dst_format", "ND"}}), "ND[5, 6]");
  EXPECT_EQ(result_of("Transpose", x, {}), "ND[3, 32, 32, 8]");
  const Kernel plain_data =
      build_op("Conv", {{"x", {{2, 3, 8, 8}}}, {"filter", stored(FRACTAL_Z, {4, 3, 3, 3})}}, {}, config);
  EXPECT_EQ(plain_data.parameters().back().shape, (Shape{2, 4, 6, 6}));
}

TEST_F(Formats, TransdataCutsPadsJoinsAndCrops) {
  const Tensor blocked = transdata(data({{2, 3}}), {2, 2, 2}, {{0, 1}, {1, {0, 2}}}, -1);
  EXPECT_TRUE(gives(blocked, {0, 1, 3, 4, 2, -1, 5, -1}));
  EXPECT_TRUE(gives(transdata(blocked, {2, 3}, {{1, 0}, {{0, 2}, 1}}), {0, 1, 2, 3, 4, 5}));
}

TEST_F(Formats, ExplainBadDescriptors) {
  const TensorDesc no_ori_shape{{8, 1, 4, 4, 16}, f32, NC1HWC0};
  const TensorDesc wrong{{8, 2, 4, 4, 16}, f32, NC1HWC0, {}, Shape{8, 3, 4, 4}};
  const Tensor x = input({2, 3});
  EXPECT_ERROR_HERE(placeholder(no_ori_shape, "x"), "with no ori_shape");
  EXPECT_ERROR_HERE(placeholder(wrong, "x"), "got the shape [8, 2, 4, 4, 16], expected [8, 1, 4, 4, 16]");
  EXPECT_ERROR_HERE(placeholder({-2}, f32, "x"), "an unknown rank");
  EXPECT_ERROR_HERE(with_format(x, FRACTAL_Z), "got the ori_shape [2, 3], expected 4 axes");
  EXPECT_ERROR_HERE(transdata(x, {2, 3}, {{0, 0}, {0, 1}}), "expected each axis of [2, 3] once");
  EXPECT_ERROR_HERE(transdata(x, {2, 1, 2}, {{0, 0}, {1, {1, 2}}}), "got 1, expected 2");
}

}  // namespace
}  // namespace opsmith::testing
