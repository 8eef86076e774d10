// Weights of a few bits, with a scale for each block.

#include "opsmith/ops/onnxruntime/common.h"

namespace opsmith::ops::onnx {
namespace {

/// A matrix, which may have been stored flat or with its rows cut up.
Tensor in_rows(const Tensor& x, const std::string& name, int64_t rows, const Dim& length) {
  if (count_of(x.shape()).is_constant() && count_of(x.shape()) != rows * length) {
    refuse(name, to_string(x), "the elements of " + to_string(Shape{rows, length}));
  }
  return reshape(x, {rows, length});
}

/// A row of bytes holds fields of `bits`, from the low bits of each up.
Expr field_of(const Tensor& bytes, const Index& row, const Index& position, int bits) {
  const Expr byte = cast(bytes(row, position / (8 / bits)), i32);
  return (byte >> cast(position % (8 / bits) * bits, i32)) & ((1 << bits) - 1);
}

/// Each block of a row, as bytes times a scale that takes the largest to 127. Zeros fill the last block.
Tensor rounded_to_bytes(const Tensor& x, int64_t block) {
  const Dim count = ceil_div(x.shape()[-1], block);
  const std::vector<Dim> none(x.rank());
  const Shape rows = part(x.shape(), 0, x.rank() - 1);
  const Tensor blocks = reshape(pad(x, none, replaced(none, x.rank() - 1, (count * block) - x.shape()[-1])),
                                chain(rows, {count, block}));
  const Tensor scales = reduce_max(vabs(blocks), -1, /*keepdims=*/true) * (1.0 / 127);
  return reshape(cast_to(round(blocks / scales, i8), f32) * scales, chain(rows, {count * block}));
}

Tensor product_of_fields(const Tensor& a, const Tensor& b, const Tensor& scales, const Optional& zero_points,
                         const Optional& groups, const Optional& bias, int64_t depth, int64_t columns,
                         int bits, int64_t block, int accuracy_level, ImplMode impl_mode) {
  if (bits != 2 && bits != 4 && bits != 8) refuse("bits", std::to_string(bits), "2, 4 or 8");
  if (block < 16 || (block & (block - 1)) != 0) {
    refuse("block_size", std::to_string(block), "a power of two from 16 up");
  }
  if (groups) refuse("g_idx", to_string(*groups), "none");
  para_check::check_dtype(b.dtype(), {u8}, "B");
  const Dim blocks = ceil_div(depth, block);
  const Tensor bytes = in_rows(b, "B", columns, blocks * (block / 8) * bits);
  const Tensor factors = widened(in_rows(scales, "scales", columns, blocks), "scales");
  const bool are_fields = zero_points && zero_points->dtype() == u8;
  const Optional zeros = zero_points ? Optional(in_rows(*zero_points, "zero_points", columns,
                                                        are_fields ? ceil_div(blocks * bits, 8) : blocks))
                                     : std::nullopt;

  const DType wide = factors.dtype();
  Tensor left = widened(a, "A");
  expect_rank(a, "A", 1, INT32_MAX);
  if (accuracy_level == 4 && impl_mode == ImplMode::high_performance && bits < 8 && left.dtype() == f32) {
    left = rounded_to_bytes(reshape(left, replaced(a.shape(), a.rank() - 1, depth)), block);
    depth = (blocks * block).evaluate();
  }
  const Tensor weights = compute({depth, columns}, [&](const Index& k, const Index& n) {
    const Expr code = field_of(bytes, n, k, bits);
    const Expr centred = !zeros       ? cast(code - (1 << (bits - 1)), wide)
                         : are_fields ? cast(code - field_of(*zeros, n, k / block, bits), wide)
                                      : cast(code, wide) - cast((*zeros)(n, k / block), wide);
    return centred * factors(n, k / block);
  });
  return cast_to(plus_any(standard("MatMul", {left, weights}), bias), a.dtype());
}
const auto product_of_fields_op = define_extension("MatMulNBits", product_of_fields,
                                                   {"A",
                                                    "B",
                                                    "scales",
                                                    "zero_points",
                                                    "g_idx",
                                                    "bias",
                                                    "K",
                                                    "N",
                                                    {"bits", 4},
                                                    "block_size",
                                                    {"accuracy_level", 0}},
                                                   {{"weight_prepacked", 0}});

/// The values of bitsandbytes' codes: a float of four bits, or the quantiles of a normal distribution.
Tensor code_book(int quant_type) {
  if (quant_type != 0 && quant_type != 1) {
    refuse("quant_type", std::to_string(quant_type), "0 for FP4 or 1 for NF4");
  }
  if (quant_type == 1) {
    return constant(
        Array::of(f32, {16},
                  {-1, -0.6961928009986877, -0.5250730514526367, -0.39491748809814453, -0.28444138169288635,
                   -0.18477343022823334, -0.09105003625154495, 0, 0.07958029955625534, 0.16093020141124725,
                   0.24611230194568634, 0.33791524171829224, 0.44070982933044434, 0.5626170039176941,
                   0.7229568362236023, 1}));
  }
  std::vector<Number> values;
  for (const Number sign : {1, -1}) {
    for (const Number twelfths : {0.0, 0.0625, 8.0, 12.0, 4.0, 6.0, 2.0, 3.0}) {
      values.push_back(sign * twelfths / 12);
    }
  }
  return constant(Array::of(f32, {16}, values));
}

/// B is [N, K], flat, with two codes to a byte and the first in its high bits.
Tensor product_of_codes(const Tensor& a, const Tensor& b, const Tensor& peaks, int64_t depth, int64_t columns,
                        int64_t block, int quant_type, bool is_transposed) {
  expect_positive(block, "block_size");
  para_check::check_dtype(b.dtype(), {u8}, "B");
  const Tensor bytes = in_rows(b, "B", 1, ceil_div(Dim(depth) * columns, 2));
  const Tensor scales = cast_to(in_rows(peaks, "absmax", 1, ceil_div(Dim(depth) * columns, block)), f32);
  const Tensor values = code_book(quant_type);
  const Tensor weights = compute({columns, depth}, [&](const Index& n, const Index& k) {
    const Index place = (n * depth) + k;
    return values((cast(bytes(0, place / 2), i32) >> cast((1 - (place % 2)) * 4, i32)) & 15) *
           scales(0, place / block);
  });
  return cast_to(standard("MatMul", {cast_to(a, f32), is_transposed ? transpose(weights, {1, 0}) : weights}),
                 a.dtype());
}
const auto product_of_codes_op = define_extension(
    "MatMulBnb4", product_of_codes,
    {"A", "B", "absmax", "K", "N", "block_size", "quant_type", {"transB", true}}, {{"training_mode", 0}});

/// The first `count` fields of each row of bytes.
Tensor fields_of(const Tensor& bytes, const Dim& count, int bits) {
  const Shape rows = part(bytes.shape(), 0, -1);
  const Tensor matrix = reshape(bytes, {count_of(rows), bytes.shape()[-1]});
  return reshape(compute({count_of(rows), count},
                         [&](const Index& row, const Index& i) { return field_of(matrix, row, i, bits); }),
                 chain(rows, {count}));
}

/// Only the rows that it takes are widened. Bytes hold fields along their last axis, whose zero is halfway
/// up.
Tensor gather_from_blocks(const Tensor& data, const Tensor& indices, const Tensor& scales,
                          const Optional& zero_points, int bits, int64_t block, int gather_axis,
                          int quantize_axis) {
  if (bits != 2 && bits != 4 && bits != 8) refuse("bits", std::to_string(bits), "2, 4 or 8");
  expect_positive(block, "block_size");
  const int along = axis_in(data, gather_axis);
  const int blocked = axis_in(data, quantize_axis);
  const bool has_fields = data.dtype() == u8;
  if (has_fields && (blocked != data.rank() - 1 || along == blocked)) {
    refuse("quantize_axis", std::to_string(quantize_axis),
           "the last axis of bytes, and another to gather along");
  }
  const Tensor wide = cast_to(indices, i64);
  const Tensor blocks = along == blocked ? vsel(wide < 0, wide + data.shape()[along], wide) / block : wide;
  const auto taken = [&](const Tensor& x, const Tensor& at) {
    return standard("Gather", {x, at}, {{"axis", along}});
  };

  const Tensor factors = taken(scales, blocks);
  const Tensor codes = has_fields ? fields_of(taken(data, wide), data.shape()[-1] * (8 / bits), bits)
                                  : cast_to(taken(data, wide), i32);
  const Tensor zeros = !zero_points ? broadcast(has_fields ? 1 << (bits - 1) : 0, factors.shape(), i32)
                       : has_fields ? fields_of(taken(*zero_points, blocks), scales.shape()[-1], bits)
                                    : cast_to(taken(*zero_points, blocks), i32);
  if (along == blocked) return cast_to(cast_to(codes - zeros, f32) * cast_to(factors, f32), scales.dtype());
  const int axis = blocked < along ? blocked : blocked + indices.rank() - 1;
  return standard("DequantizeLinear", {codes, factors, zeros}, {{"axis", axis}, {"block_size", block}});
}
const auto gather_from_blocks_op = define_extension("GatherBlockQuantized", gather_from_blocks,
                                                    {"data",
                                                     "indices",
                                                     "scales",
                                                     "zero_points",
                                                     {"bits", 4},
                                                     {"block_size", 128},
                                                     {"gather_axis", 0},
                                                     {"quantize_axis", 1}});

}  // namespace
}  // namespace opsmith::ops::onnx
