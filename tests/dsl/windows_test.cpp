#include <cmath>

#include "support/kernels.h"
#include "support/process.h"

namespace opsmith::testing {
namespace {

using Windows = WorkedExample;

/// A gradient is right exactly if <conv(x, w), g> = <x, dx> = <w, dw> for any x, w and g.
TEST_F(Windows, GradientsAreTheAdjointsOfConv) {
  const std::tuple<Shape, Shape, ConvOptions> cases[] = {
      {{2, 4, 7, 9}, {6, 4, 3, 3}, {{.pads = {1, 1, 1, 1}}}},
      {{2, 4, 8, 11}, {6, 2, 3, 2}, {{.strides = {2, 3}, .dilations = {1, 2}, .pads = {0, 4, 3, 0}}, 2}},
      {{1, 3, 5, 6, 7}, {3, 1, 2, 3, 1}, {{.strides = {2, 1, 3}, .padding_mode = PaddingMode::same}, 3}}};
  for (const auto& [input_sizes, filter_sizes, options] : cases) {
    const Tensor x = input(input_sizes);
    const Tensor w = input(filter_sizes);
    const Tensor y = conv(x, w, options);
    const Tensor g = input(y.shape());
    const bool is_flat = x.rank() == 4;
    const Tensor dx = (is_flat ? conv2d_backprop_input : conv3d_backprop_input)(w, g, filter_sizes,
                                                                                input_sizes, options, {});
    const Tensor dw =
        (is_flat ? conv2d_backprop_filter : conv3d_backprop_filter)(x, g, filter_sizes, options, {});
    const auto dot = [](const Tensor& a, const Tensor& b) {
      return reduce_sum(reshape(vmul(a, b), {-1}), 0);
    };
    std::vector<Array> arrays;
    for (const Tensor& tensor : {x, w, g}) {
      arrays.push_back(make_data(f32, tensor.shape().evaluate(), Data::whole, arrays.size()));
    }
    const std::vector<Array> dots = TestKernel({x, w, g}, {dot(y, g), dot(x, dx), dot(w, dw)}).run(arrays);
    EXPECT_NE(dots[0].get(0), 0);
    EXPECT_EQ(dots[1].get(0), dots[0].get(0));
    EXPECT_EQ(dots[2].get(0), dots[0].get(0));
    EXPECT_TRUE(agrees_with_interpreter({dx, dw}, exact()));
  }
}

TEST_F(Windows, ConvolveUnderEachName) {
  EXPECT_TRUE(
      gives(depthwise_conv2d(data({{1, 2, 1, 3}}), data({{2, 1, 1, 2}}, {1, 1, 10, -1})), {1, 3, 26, 35}));
  EXPECT_TRUE(
      gives(conv3d(data({{1, 1, 3, 1, 1}}), data({{1, 1, 2, 1, 1}}, {1, 10}), {1, 1, 2, 1, 1}), {10, 21}));
  // The same depthwise sums, with the channels last.
  const Tensor x = data({{1, 1, 3, 2}, f32, Format::NHWC}, {0, 3, 1, 4, 2, 5});
  EXPECT_TRUE(gives(depthwise_conv2d(x, data({{2, 1, 1, 2}}, {1, 1, 10, -1})), {1, 26, 3, 35}));
  EXPECT_TRUE(gives(max_pool(x, {1, 2}), {1, 4, 2, 5}));
  EXPECT_TRUE(gives(max_pool(max_pool(vrelu(x) + 1, {1, 2}), {1, 2}), {3, 6}));
  EXPECT_EQ(transpose(x, {0, 3, 1, 2}).ori_format(), Format::ND);
}

TEST_F(Windows, PoolAsTensorFlowAndCaffeDo) {
  using enum PoolingMode;
  const Tensor x = data({{1, 1, 1, 5}}, {-1, -2, -3, -4, -6});
  const auto caffe = [&](PoolingMode mode, int size, int stride, int pad, int ceil_mode) {
    return pooling2d(x, {1, size}, {1, stride}, mode, PaddingMode::same, {0, 0, pad, pad}, {},
                     /*data_mode=*/0, ceil_mode);
  };
  EXPECT_TRUE(gives(pooling2d(x, {1, 2}, {1, 2}, avg), {-1.5, -3.5, -6}));
  EXPECT_TRUE(gives(pooling2d(x, {1, 2}, {1, 2}, max, PaddingMode::valid), {-1, -3}));
  EXPECT_TRUE(gives(pooling2d(x, {}, {}, gap), {-3.2}));
  EXPECT_TRUE(gives(caffe(max, 2, 2, 0, 0), {-1, -3, -6}));
  EXPECT_TRUE(gives(caffe(max, 2, 2, 0, 1), {-1, -3}));
  EXPECT_TRUE(gives(caffe(avg, 2, 2, 1, 0), {-0.5, -2.5, -5}));
  EXPECT_TRUE(gives(caffe(max, 2, 3, 1, 0), {-1, -3}));
  EXPECT_TRUE(gives(caffe(max, 1, 2, 2, 0), {-INFINITY, -1, -3, -6}));
  EXPECT_TRUE(gives(pooling2d(data({{1, 1, 0, 2}}), {}, {}, gap), {NAN}));
  EXPECT_TRUE(gives(caffe(max, 1, 3, 0, 0), {-1, -4, -INFINITY}));
  const Tensor deep = reshape(x, {1, 1, 5, 1, 1});
  EXPECT_TRUE(gives(pooling3d(deep, {2, 1, 1}, {2, 1, 1}, PaddingMode::calculated), {-1, -3}));
  EXPECT_TRUE(
      gives(pooling3d(deep, {2, 1, 1}, {2, 1, 1}, PaddingMode::calculated, {}, avg, {}, /*ceil_mode=*/1),
            {-1.5, -3.5, -6}));
  EXPECT_TRUE(gives(max_pooling3d_grad_grad(deep, data({{1, 1, 5, 1, 1}}), {2, 1, 1}), {0, 1, 2, 3}));
}

TEST_F(Windows, ReduceAlongAnyAxesAndSayWhere) {
  const Tensor x = data({{2, 3}}, {-INFINITY, 5, 5, -INFINITY, NAN, 1});
  const std::vector<Tensor> down = reduce_window(x, PoolingMode::max, 0, {2}, {}, {}, PaddingMode::calculated,
                                                 {1, 0}, RoundingMode::floor, true);
  EXPECT_TRUE(gives(down[0], {-INFINITY, 5, 5, -INFINITY, NAN, 5}));
  EXPECT_TRUE(gives(down[1], {0, 0, 0, 0, 1, 0}));
  EXPECT_TRUE(gives(reduce_window(x, PoolingMode::gmp, {0, 1}, {}, {}, {}, PaddingMode::same, {},
                                  RoundingMode::floor, true)[1],
                    {4}));
}

TEST_F(Windows, ExplainBadArguments) {
  const Tensor x = input({1, 4, 8, 8});
  const Tensor w = input({6, 4, 3, 3});
  EXPECT_ERROR_HERE(conv_backprop_input(w, input({1, 6, 8, 8}), x.shape()),
                    "give [1, 6, 6, 6]): got 8, expected 6");
  EXPECT_ERROR_HERE(conv3d(x, w, w.shape()), "got f32[6, 4, 3, 3], expected rank 5");
  EXPECT_ERROR_HERE(depthwise_conv2d(x, w), "in 4 groups: got 4, expected 16");
  EXPECT_ERROR_HERE(pooling2d(x, {2}, {2}, PoolingMode::max), "`window`: got 1 entries, expected 2");
  EXPECT_ERROR_HERE(reduce_window(x, PoolingMode::max, {2, -2}, {2, 2}), "expected distinct axes");
}

}  // namespace
}  // namespace opsmith::testing
