// Codes of a few bits each, end to end in words, from the lowest bit up. With a radix, each group of codes is
// first made one number. At radix 3 in groups of 5, [0, 1, 2, 0, 1] is 0 + 1*3 + 2*9 + 0*27 + 1*81 = 102.

#include <bit>

#include "opsmith/ops/onnx/common.h"

namespace opsmith::ops::onnx {
namespace {

using Setting = std::optional<int64_t>;

struct Code {
  Code(Setting bits, Setting given_radix, Setting group_size) {
    if (bits.has_value() == given_radix.has_value() || given_radix.has_value() != group_size.has_value()) {
      refuse("bits", "some other set of attributes", "either it, or `radix` and `group_size`");
    }
    if (bits && (*bits < 1 || *bits > 8)) refuse("bits", std::to_string(*bits), "1 to 8");
    radix = bits ? int64_t{1} << *bits : given_radix.value_or(0);
    group = group_size.value_or(1);
    if (radix < 2 || radix > 256) refuse("radix", std::to_string(radix), "2 to 256");
    expect_positive(group, "group_size");
    int64_t values = 1;
    for (int64_t digit = 0; digit < group; ++digit) {
      if (__builtin_mul_overflow(values, radix, &values)) {
        refuse("group_size", std::to_string(group), "a group that has fewer than 2^63 values");
      }
    }
    width = std::bit_width(static_cast<uint64_t>(values - 1));
  }

  Expr weight_of(const Index& digit) const {
    return group == 1 ? constant(1, u64) : pow(constant(radix, u64), cast(digit, u64));
  }
  Dim words_for(const Dim& codes, int word_bits) const {
    return ceil_div(ceil_div(codes, group) * width, word_bits);
  }

  int64_t radix;
  int64_t group;
  int64_t width;  // The bits of a group.
};

/// The stream of bits that `from` holds along an axis in fields of `from_bits`, as field `i[axis]` of
/// `to_bits`.
Expr field_of(const Tensor& from, int64_t from_bits, const Indices& i, int axis, int64_t to_bits) {
  const Expr start = i[axis] * to_bits;
  const int64_t most_overlapped = ((to_bits + from_bits - 2) / from_bits) + 1;
  Expr field = constant(0, u64);
  for (int64_t k = 0; k < most_overlapped; ++k) {
    const Expr source = (start / from_bits) + k;
    const Expr bits = select(source < from.shape()[axis], cast(from(replaced(i, axis, source)), u64), 0);
    const Expr offset = (source * from_bits) - start;
    field = field | (k == 0 ? bits >> cast(-offset, u64) : bits << cast(offset, u64));
  }
  return field & constant((uint64_t{1} << to_bits) - 1, u64);
}

Tensor pack(const Tensor& x, int axis, Setting bits, Setting radix, Setting group_size, int64_t output_type) {
  const Code code(bits, radix, group_size);
  const int along = axis_in(x, axis);
  const DType word = dtype_from(output_type);
  para_check::check_dtype(x.dtype(), {u8}, "X");
  para_check::check_dtype(word, {u8, u32}, "output_type");
  const Dim& count = x.shape()[along];
  const Tensor groups =
      compute(replaced(x.shape(), along, ceil_div(count, code.group)), [&](const Indices& i) {
        const Axis digit = reduce_axis(code.group);
        const Expr position = (i[along] * code.group) + digit;
        return sum(
            select(position < count, cast(x(replaced(i, along, position)), u64), 0) * code.weight_of(digit),
            digit);
      });
  const int word_bits = 8 * size_of(word);
  return compute(replaced(x.shape(), along, code.words_for(count, word_bits)), [&](const Indices& i) {
    return cast(field_of(groups, code.width, i, along, word_bits), word);
  });
}
const auto pack_op =
    define("Pack", pack, {"X", {"axis", -1}, "bits", "radix", "group_size", {"output_type", 2}});

Tensor unpack(const Tensor& x, const Tensor& given_count, int axis, Setting bits, Setting radix,
              Setting group_size) {
  const Code code(bits, radix, group_size);
  const int along = axis_in(x, axis);
  para_check::check_dtype(x.dtype(), {u8, u32}, "X");
  const int word_bits = 8 * size_of(x.dtype());
  const Dim count = size_from(scalar(given_count));
  const Shape stored = replaced(x.shape(), along, code.words_for(count, word_bits));
  expect_shape(x, "X", stored);
  const Tensor words = reshape(x, stored);
  return compute(replaced(x.shape(), along, count), [&](const Indices& i) {
    const Expr group =
        field_of(words, word_bits, replaced(i, along, i[along] / code.group), along, code.width);
    return cast(code.group == 1 ? group : group / code.weight_of(i[along] % code.group) % code.radix, u8);
  });
}
const auto unpack_op = define("Unpack", unpack, {"X", "count", {"axis", -1}, "bits", "radix", "group_size"});

}  // namespace
}  // namespace opsmith::ops::onnx
