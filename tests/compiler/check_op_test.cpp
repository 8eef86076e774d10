#include "support/kernels.h"
#include "support/process.h"

namespace opsmith::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

/// In f32 the sum's order shows, and the subtraction leaves nothing else.
Tensor unstable(const Tensor& x) { return (reduce_sum(x + 1e4, -1) / x.shape()[-1] - 1e4) * 1e4; }
const auto unstable_op = register_op_compute("Unstable", unstable, {"x"});

Tensor halve(const Tensor& x) {
  para_check::check_dtype(x.dtype(), {f16, f32}, "x");
  return reshape(x, {x.shape().element_count().evaluate()}) / 2;
}
const auto halve_op = register_op_compute("Halve", halve, {"x"}, {.op_mode = OpMode::static_shapes});

TEST(CheckOp, FindsTheDtypesAndTakesStaticOperators) {
  const CheckReport report = check_op("Halve");
  EXPECT_TRUE(report.passed()) << to_string(report);
  EXPECT_THAT(report.dtypes, ElementsAre(f16, f32));
  EXPECT_GE(report.comparisons, 2 * report.kernels);
}

TEST(CheckOp, ReportsADifferenceWithItsInputs) {
  const CheckReport report = check_op("Unstable", {.dtypes = {f32}});
  EXPECT_FALSE(report.passed());
  EXPECT_THAT(to_string(report), HasSubstr("Unstable on f32, high_performance, symbolic sizes, x = f32["));
}

TEST(CheckOp, NeverPassesWithoutComparing) {
  EXPECT_THAT(to_string(check_op("Halve", {.dtypes = {i8}})), HasSubstr("got i8, expected one of f16, f32"));
  EXPECT_THAT(to_string(check_op("TopK")), HasSubstr("the required attribute `k` is missing"));
  EXPECT_ERROR_HERE(check_op("Nothing"), "got the operator `Nothing`");
}

}  // namespace
}  // namespace opsmith::testing
