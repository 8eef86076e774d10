#include "opsmith/base/array.h"

#include <cmath>

#include "opsmith/base/bits.h"
#include "support/process.h"

namespace opsmith {
namespace {

TEST(SixteenBitFloats, HaveTheirIeeeBits) {
  const struct {
    DType dtype;
    Number value;
    uint16_t bits;
  } cases[] = {{f16, 1, 0x3c00},       {f16, -2, 0xc000},       {f16, 0.1, 0x2e66},
               {f16, 65519, 0x7bff},   {f16, 65520, 0x7c00},    {f16, 0x1p-24, 0x0001},
               {f16, 0x1p-25, 0x0000}, {f16, 0x3p-25, 0x0002},  {f16, 2049, 0x6800},
               {f16, 2051, 0x6802},    {f16, -0.0, 0x8000},     {f16, 0x1.ffcp-15, 0x0400},
               {bf16, 1, 0x3f80},      {bf16, 3.14159, 0x4049}, {bf16, 257, 0x4380},
               {bf16, 259, 0x4382},    {bf16, 3.4e38, 0x7f80},  {bf16, 0x1p-133, 0x0001}};
  for (const auto& [dtype, value, bits] : cases) {
    EXPECT_EQ(*static_cast<uint16_t*>(Array::of(dtype, {}, {value}).bytes()), bits) << value;
  }
  for (const DType dtype : {f16, bf16}) {
    for (uint64_t bits = 0; bits < 65536; ++bits) {
      const Number value = detail::from_bits(bits, dtype);
      ASSERT_TRUE(std::isnan(value) || detail::to_bits(convert(value, dtype), dtype) == bits) << bits;
    }
  }
}

TEST(Array, ChecksItsUse) {
  const float constant[2] = {1, 2};
  EXPECT_EQ(Array::view(constant, {2}).get(1), 2);
  EXPECT_ERROR_HERE(Array::view(constant, {2}).set(0, 1), "const memory");
  EXPECT_ERROR_HERE(Array(f32, {2, -1}), "got f32[2, -1]");
  EXPECT_ERROR_HERE(Array(f32, {INT64_MAX / 2, 2}), "fit in memory");
  EXPECT_ERROR_HERE(Array(f32, {2}).get(2), "got position 2, expected one in [0, 2)");
  EXPECT_ERROR_HERE(Array(f32, {2}).data<int32_t>(), "got a request for i32, expected f32");
  EXPECT_ERROR_HERE(Array::of(u8, {2}, {1, 2, 3}), "got 3 values, expected 2");
}

}  // namespace
}  // namespace opsmith
