// DequantizePacked, for the blocks of GGUF files. A block has its scales and then its codes, or the other way
// round. Codes lie in bit planes: with 4 bits in runs of 16, as in q4_0,
//
//   byte          0   1  …  15
//   low 4 bits    0   1  …  15     the element that each holds
//   high 4 bits  16  17  …  31

#include <map>

#include "opsmith/ops/onnx/common.h"

namespace opsmith::ops::onnx {
namespace {

struct Block {
  const Tensor& bytes;
  Index number;

  Expr byte(const Index& at) const { return cast(bytes(number, at), i32); }
  Expr signed_byte(const Index& at) const { return cast(cast(byte(at), i8), f32); }
  Expr half(int at) const { return cast(bit_cast(cast(byte(at) | (byte(at + 1) << 8), u16), f16), f32); }
  Expr single(int at) const {
    return bit_cast(byte(at) | (byte(at + 1) << 8) | (byte(at + 2) << 16) | (byte(at + 3) << 24), f32);
  }

  /// Code `j` of those that start at byte `first`, and fill one plane of `run` bytes after another.
  Expr code(int first, int bits, int run, const Index& j) const {
    const int planes = 8 / bits;
    const Expr holder = byte(first + (j / (run * planes) * run) + (j % run));
    return (holder >> cast(j / run % planes * bits, i32)) & ((1 << bits) - 1);
  }
};

Expr real(const Expr& whole) { return cast(whole, f32); }

Expr five_bits(const Block& b, int first, const Index& j) {
  return b.code(first + 4, 4, 16, j) | (b.code(first, 1, 1, j) << 4);
}

/// q4_k and q5_k have a scale and a minimum of 6 bits for each 32 elements, in the 12 bytes from byte 4.
Expr scaled_by_six_bits(const Block& b, const Index& j, const Expr& code) {
  const auto six_bits = [&](int kind) {
    const Expr early = b.byte(4 + (4 * kind) + (j / 32 % 4));
    const Expr late = ((b.byte(12 + (j / 32 % 4)) >> (4 * kind)) & 15) | ((early >> 6) << 4);
    return real(select(j < 128, early & 63, late));
  };
  return (b.half(0) * six_bits(0) * real(code)) - (b.half(2) * six_bits(1));
}

/// The levels of iq4_nl and iq4_xs, which lie closer together near zero.
Expr uneven_level(const Expr& code) {
  return real(pick({-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113}, code));
}

/// Both zeros are positive.
Expr four_bit_float(const Expr& code) { return real(bit_cast(cast(code, u4), f4e2m1)) + 0; }

/// Five trits to a byte, as the leading digits of a fraction in base 3, in runs of 32, 16 and 4 bytes.
Expr trit(const Block& b, const Index& j) {
  const Expr at = select(j < 160, j % 32, select(j < 240, 32 + (j % 16), 48 + (j % 4)));
  const Expr digit = select(j < 160, j / 32, select(j < 240, (j - 160) / 16, (j - 240) / 4));
  return ((b.byte(at) * pick({1, 3, 9, 27, 81}, digit)) & 255) * 3 >> 8;
}

struct BlockFormat {
  int elements;
  int bytes;
  Expr (*element)(const Block& b, const Index& j);
};

#define ELEMENT(formula) [](const Block& b, const Index& j) { return formula; }
// clang-format off
const std::map<std::string, BlockFormat> formats = {
    {"gguf:q1_0", {128, 18, ELEMENT(b.half(0) * real((2 * b.code(2, 1, 1, j)) - 1))}},
    {"gguf:q2_0", {64, 18, ELEMENT(b.half(0) * real(b.code(2, 2, 1, j) - 1))}},
    {"gguf:q4_0", {32, 18, ELEMENT(b.half(0) * real(b.code(2, 4, 16, j) - 8))}},
    {"gguf:q4_1", {32, 20, ELEMENT((b.half(0) * real(b.code(4, 4, 16, j))) + b.half(2))}},
    {"gguf:q5_0", {32, 22, ELEMENT(b.half(0) * real(five_bits(b, 2, j) - 16))}},
    {"gguf:q5_1", {32, 24, ELEMENT((b.half(0) * real(five_bits(b, 4, j))) + b.half(2))}},
    {"gguf:q8_0", {32, 34, ELEMENT(b.half(0) * b.signed_byte(2 + j))}},
    {"gguf:q8_1", {32, 36, ELEMENT(b.half(0) * b.signed_byte(4 + j))}},
    {"gguf:q2_k", {256, 84, ELEMENT((b.half(80) * real(b.byte(j / 16) & 15) * real(b.code(16, 2, 32, j))) -
                                    (b.half(82) * real(b.byte(j / 16) >> 4)))}},
    {"gguf:q3_k", {256, 110, ELEMENT(
        b.half(108) * real((b.code(96, 4, 8, j / 16) | (b.code(104, 2, 4, j / 16) << 4)) - 32) *
        real((b.code(32, 2, 32, j) | (b.code(0, 1, 32, j) << 2)) - 4))}},
    {"gguf:q4_k", {256, 144, ELEMENT(scaled_by_six_bits(b, j, b.code(16, 4, 32, j)))}},
    {"gguf:q5_k", {256, 176, ELEMENT(scaled_by_six_bits(b, j, b.code(48, 4, 32, j) | (b.code(16, 1, 32, j) << 4)))}},
    {"gguf:q6_k", {256, 210, ELEMENT(b.half(208) * b.signed_byte(192 + (j / 16)) *
                                     real((b.code(0, 4, 64, j) | (b.code(128, 2, 32, j) << 4)) - 32))}},
    {"gguf:q8_k", {256, 292, ELEMENT(b.single(0) * b.signed_byte(4 + j))}},
    {"gguf:iq4_nl", {32, 18, ELEMENT(b.half(0) * uneven_level(b.code(2, 4, 16, j)))}},
    {"gguf:iq4_xs", {256, 136, ELEMENT(
        b.half(0) * real((b.code(4, 4, 1, j / 32) | (b.code(2, 2, 1, j / 32) << 4)) - 32) *
        uneven_level(b.code(8, 4, 16, j)))}},
    {"gguf:tq1_0", {256, 54, ELEMENT(b.half(52) * real(trit(b, j) - 1))}},
    {"gguf:tq2_0", {256, 66, ELEMENT(b.half(64) * real(b.code(0, 2, 32, j) - 1))}},
    // The scale is 2^(byte - 127), which is doubled from half of that so that 255 is a number too.
    {"gguf:mxfp4", {32, 17, ELEMENT(
        bit_cast(select(b.byte(0) < 2, 0x200000 << b.byte(0), (b.byte(0) - 1) << 23), f32) *
        (2 * four_bit_float(b.code(1, 4, 16, j))))}},
    // A scale is an 8-bit float with its sign ignored. The code of NaN stands for 0, and 255 for 480.
    {"gguf:nvfp4", {64, 36, ELEMENT(
        select(b.byte(j / 16) == 127, 0, select(b.byte(j / 16) == 255, 480,
               abs(real(bit_cast(cast(b.byte(j / 16), u8), f8e4m3fn))))) * four_bit_float(b.code(4, 4, 8, j)))}},
};
// clang-format on
#undef ELEMENT

Tensor dequantise_blocks(const Tensor& x, const std::string& name, const Integers& shape, int64_t dtype) {
  const auto found = formats.find(name);
  if (found == formats.end()) {
    std::string names;
    for (const auto& [known, ignored] : formats) names += " " + known;
    refuse("format", "the unsupported `" + name + "`", "one of" + names);
  }
  const BlockFormat& format = found->second;
  para_check::check_dtype(x.dtype(), {u8}, "x");
  para_check::check_shape(shape, "shape", {.min_rank = 1});
  if (shape.back() % format.elements != 0) {
    refuse("shape", to_string(Shape(shape)), "rows of whole blocks of " + std::to_string(format.elements));
  }
  const Dim blocks = count_of(shape) / format.elements;
  expect_shape(x, "x", {blocks * format.bytes});
  const Tensor bytes = reshape(x, {blocks, format.bytes});
  const Tensor elements = compute({blocks, format.elements}, [&](const Index& block, const Index& j) {
    return format.element({bytes, block}, j);
  });
  return cast_to(reshape(elements, shape), dtype_from(dtype));
}
const auto dequantise_packed_op =
    define("DequantizePacked", dequantise_blocks, {"x", "format", "shape", {"output_dtype", 1}});

}  // namespace
}  // namespace opsmith::ops::onnx
