// Every elementwise call on every dtype, bit for bit, on the values where implementations differ.

#include "support/kernels.h"

namespace opsmith::testing {
namespace {

class Elementwise : public ::testing::TestWithParam<DType> {
 protected:
  static Trial awkward() {
    std::vector<Sizes> sizes = every_length("n", {}, 140);
    sizes.push_back({{"n", 20011}});
    return {.sizes = sizes, .data = Data::awkward};
  }

  DType dtype = GetParam();
  Tensor a = placeholder({Dim("n")}, dtype, "a");
  Tensor b = placeholder({Dim("n")}, dtype, "b");
  Tensor c = placeholder({Dim("n")}, dtype, "c");
};

TEST_P(Elementwise, Arithmetic) {
  EXPECT_TRUE(agrees_with_interpreter({vmax(a, b), vmin(a, b), vmaxs(a, 0), vmins(a, 1)}, awkward()));
  if (dtype == boolean) return;
  EXPECT_TRUE(agrees_with_interpreter(
      {vadd(a, b), vsub(a, b), vmul(a, b), vdiv(a, b), vmod(a, b), vabs(a), -a}, awkward()));
  EXPECT_TRUE(agrees_with_interpreter(
      {vadds(a, 3), vmuls(a, 3), a / 0, a / 7, vrelu(a), vlrelu(a, 3), clip(a, 6, 1)}, awkward()));
  EXPECT_TRUE(agrees_with_interpreter({vmla(a, b, c), vmaddrelu(a, b, c), vaxpy(a, b, 5), vsubrelu(a, b)},
                                      awkward()));
}

TEST_P(Elementwise, KindsOfItsOwn) {
  if (is_float(dtype)) {
    // A NaN's sign is not promised, so the test takes it away.
    const Tensor sign = vsignbit(vsel(a == a, a, 0));
    EXPECT_TRUE(
        agrees_with_interpreter({vsqrt(a), vrec(a), sign, floor(a, dtype), ceil(a, dtype), trunc(a, dtype),
                                 round(a, dtype), round_half_up(a, dtype), round(a, dtype, 2)},
                                awkward()));
    return;
  }
  EXPECT_TRUE(agrees_with_interpreter({vand(a, b), vor(a, b), vnot(a)}, awkward()));
  if (dtype == boolean) return;
  const Tensor shifts = compute(a.shape(), [&](const Index& i) { return (a(i) << b(i)) ^ (c(i) >> b(i)); });
  EXPECT_TRUE(agrees_with_interpreter({vgcd(a, b), powi(a, b), shifts, vsignbit(a)}, awkward()));
}

TEST_P(Elementwise, ComparesAndSelects) {
  std::vector<Tensor> results = {vsel(a < b, a, c), vcmpsel(a), vcmpsel(a, b, Compare::ge, c, 1)};
  for (const Compare operation :
       {Compare::lt, Compare::gt, Compare::le, Compare::ge, Compare::eq, Compare::ne}) {
    results.push_back(vcmp(a, b, operation));
  }
  EXPECT_TRUE(agrees_with_interpreter(results, awkward()));
  const Tensor mask = vcmp(a, b, Compare::le, CompareMode::bit);
  EXPECT_TRUE(agrees_with_interpreter({mask, vsel(mask, a, c)}, awkward()));
}

TEST_P(Elementwise, ConvertsToEveryDtype) {
  std::vector<Tensor> results;
  for (const DType to : all_dtypes) results.push_back(cast_to(a, to));
  EXPECT_TRUE(agrees_with_interpreter(results, awkward()));
}

TEST_P(Elementwise, ConvertsThroughEveryNarrowDtype) {
  std::vector<Tensor> results;
  for (const DType to : narrow_dtypes) {
    results.push_back(cast_to(a, to));
    results.push_back(cast_to(results.back(), dtype));
  }
  EXPECT_TRUE(
      agrees_with_interpreter(results, {.sizes = {{{"n", 3}}, {{"n", 4001}}}, .data = Data::awkward}));
}

INSTANTIATE_TEST_SUITE_P(Dtypes, Elementwise, ::testing::ValuesIn(all_dtypes));

TEST(Rounding, ChoosesTheDirectionOfANarrowingConversion) {
  for (const auto& [from, to] :
       {std::pair{f32, f16}, {f32, bf16}, {f64, f32}, {f16, bf16}, {f32, i32}, {f64, u8}}) {
    const Tensor x = placeholder({5003}, from, "x");
    EXPECT_TRUE(
        agrees_with_interpreter({floor(x, to), ceil(x, to), trunc(x, to), round(x, to), round_half_up(x, to)},
                                {.data = Data::awkward}));
  }
}

TEST(Fusion, KeepsEveryRoundingAndWrap) {
  const Trial trial{.data = Data::awkward, .launches = 1};
  const Tensor x = placeholder({4099}, f32, "x");
  const Tensor y = placeholder({4099}, f32, "y");
  const Tensor d = placeholder({4099}, f64, "d");
  const Tensor n = placeholder({4099}, i32, "n");
  EXPECT_TRUE(agrees_with_interpreter(
      {(x * y) + x, (x + y) - y, x * 0, x - x, (x + 1e8f) - 1e8f, (x * 3) * 5, x / 3}, trial));
  EXPECT_TRUE(agrees_with_interpreter(
      {cast_to(cast_to(x, f16), f32), cast_to(cast_to(x, bf16), f32), cast_to(cast_to(d, f32), f64),
       cast_to(cast_to(x, f64) * d, f32), cast_to(cast_to(x, f16), f32) != y},
      trial));
  EXPECT_TRUE(agrees_with_interpreter(
      {cast_to(cast_to(n, i8), i32), n + 1 > n, (n * 65536) / 65536, cast_to(n * n, i64)}, trial));
}

TEST(PackedBools, AreRightForEveryShape) {
  const Tensor x = placeholder({Dim("m"), Dim("n")}, f32, "x");
  const Tensor keep = placeholder({Dim("m"), Dim("n")}, boolean, "keep");
  const Trial trial{.sizes = every_length("n", {{"m", 3}}), .packs_bools = true};
  EXPECT_TRUE(
      agrees_with_interpreter({vsel(keep, x, 0), vand(keep, x > 0), reduce_any(keep, 0), keep}, trial));
  for (const Shape& shape : {Shape{}, Shape{1}, Shape{64}, Shape{5, 3}, Shape{2, 3, 24}, Shape{300, 77}}) {
    const Tensor mask = placeholder(shape, boolean, "mask");
    EXPECT_TRUE(agrees_with_interpreter({vnot(mask), cast_to(mask, f32)}, {.packs_bools = true}))
        << to_string(shape);
  }
}

}  // namespace
}  // namespace opsmith::testing
