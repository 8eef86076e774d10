#include "support/kernels.h"
#include "support/process.h"

namespace opsmith::testing {
namespace {

using namespace shape_util;

std::string text(const ShapeAndAxes& both) { return to_string(both.shape) + to_string(Shape(both.axes)); }

TEST(ShapeUtil, RefinesShapesAndAxes) {
  EXPECT_EQ(refine_shapes_for_broadcast({2, 3, 1, 4, 5}, {1, 4, 5}), std::pair(Shape{6, 20}, Shape{1, 20}));
  EXPECT_EQ(refine_shapes_for_broadcast({-1, -1, 3}, {-1, -1, 3}),
            std::pair(Shape{-1, -1, 3}, Shape{-1, -1, 3}));
  EXPECT_EQ(refine_shapes_for_broadcast({1}, {}), std::pair(Shape{1}, Shape{1}));
  EXPECT_EQ(refine_axis({-1, 1, 0}, {2, 1, 3}), (Axes{2, 0}));
  EXPECT_EQ(shape_refine({1, 5, 1}), Shape{5});
  EXPECT_EQ(squeeze_shape({1, 1}), Shape{1});
  EXPECT_EQ(text(shape_refine({2, 1, 3}, 2)), "[2, 3][1]");
  EXPECT_EQ(text(shape_refine({2, 1, 3}, {1, 2})), "[2, 1, 3][1, 2]");
  EXPECT_EQ(text(shape_refine({2, 1, 3}, {1, 2}, /*keep_dims=*/false)), "[2, 3][1]");
  EXPECT_EQ(text(simplify_axis_shape({2, 3, 4, 5}, {1, 2})), "[2, 12, 5][1]");
  EXPECT_EQ(text(refine_shape_axes({2, 1, -1, 4}, 3)), "[-1, 4][1]");
  EXPECT_EQ(text(refine_shape_axes({2, 3}, {})), "[6][]");
  EXPECT_EQ(axis_transform_5d(-1, Format::NHWC), 1);
  EXPECT_EQ(axis_transform_5d(2, Format::NHWC), 3);
  EXPECT_EQ(axis_transform_5d(2, Format::NCHW), 2);
  EXPECT_ERROR_HERE(axis_transform_5d(0, Format::ND), "expected NCHW or NHWC");
}

TEST(ShapeUtil, ComparesDescriptorsAndNamesTheirSizes) {
  const TensorDesc a{{-1, 4}, f32, Format::ND, {{1, 8}, {4, 4}}};
  const TensorDesc b{{-1, 4}, f16};
  compare_tensor_dict_key(a, b, DescKey::shape);
  EXPECT_ERROR_HERE(compare_tensor_dict_key(a, b, DescKey::dtype), "got the dtype f32 and the dtype f16");
  const std::vector<TensorDesc> alike = variable_shape({a, b});
  EXPECT_FALSE(alike[0].shape.is_constant());
  EXPECT_EQ(alike[0].shape, alike[1].shape);
  EXPECT_EQ(alike[0].range[0].high, 8);
  const std::vector<TensorDesc> apart = variable_shape({a, b}, ShapeMode::broadcast);
  EXPECT_NE(apart[0].shape, apart[1].shape);
}

TEST(ParaCheck, ChecksRulesAndRanges) {
  const TensorDesc small{{-1}, f32, Format::ND, {{1, 4}}};
  const TensorDesc large{{2, -1}, f32, Format::ND, {{2, 2}, {5}}};
  const TensorDesc backwards{{-1}, f32, Format::ND, {{4, 1}}};
  para_check::check_elewise_shape_range({small, large}, /*support_broadcast=*/true);
  EXPECT_ERROR_HERE(para_check::check_elewise_shape_range({small, large}), "of 1 to 4 and of 5 or more");
  EXPECT_ERROR_HERE(para_check::check_desc(backwards, "x"), "expected 0 <= low <= high");
  EXPECT_ERROR_HERE(para_check::check_shape_rule({2, 0}), "axis 1: got 0, expected at least 1");
  EXPECT_ERROR_HERE(para_check::check_shape_rule({}), "rank: got 0, expected at least 1");
  EXPECT_ERROR_HERE(para_check::check_dtype_rule(i8, {f16}), "got i8, expected one of f16");
}

TEST(ApiCheckSupport, SaysWhatTheCallsDo) {
  const std::pair<const char*, Tensor (*)(const Tensor&)> calls[] = {
      {"tbe.dsl.vexp", [](const Tensor& x) { return vexp(x); }},
      {"vadd", [](const Tensor& x) { return vadd(x, x); }},
      {"vshl", [](const Tensor& x) { return vshl(x, x); }},
      {"vnot", [](const Tensor& x) { return vnot(x); }},
      {"vlogic", [](const Tensor& x) { return vlogic(x, x); }},
      {"matmul", [](const Tensor& x) { return matmul(x, x); }},
      {"sort", [](const Tensor& x) { return sort(x)[0]; }}};
  for (const auto& call : calls) {
    for (const DType dtype : all_dtypes) {
      const bool works = error_from([&] { call.second(input({2, 2}, dtype)); }) == "no error";
      EXPECT_EQ(api_check_support(call.first, dtype), works) << call.first << " " << to_string(dtype);
    }
  }
  EXPECT_ERROR_HERE(api_check_support("vexpp", f32), "got `vexpp`");
}

}  // namespace
}  // namespace opsmith::testing
