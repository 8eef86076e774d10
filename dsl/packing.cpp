#include "opsmith/dsl/packing.h"

namespace opsmith::detail {

Tensor pack_bits(Call& call, const Tensor& bools) {
  const Shape shape = packed_shape(bools.shape());
  if (bools.rank() == 0) return call.map(shape, [&](const std::vector<Dim>&) { return cast(bools(), u8); });
  const std::vector<Dim> indices = new_indices(shape);
  const Dim bit = new_index("bit", 8);
  const Dim position = (8 * indices.back()) + bit;
  const Dim length = bools.shape().back();
  std::vector<Dim> source = indices;
  source.back() = min(position, length - 1);
  const Expr is_set = Expr(position) < length && element(bools, source);
  return call.reduce(Op::bit_or, indices, {bit}, select(is_set, constant(1, u8) << cast(bit, u8), 0));
}

Expr packed_element(const Tensor& bytes, std::vector<Dim> indices) {
  if (indices.empty()) indices = {0};
  const Dim bit = indices.back() % 8;
  indices.back() = indices.back() / 8;
  return (element(bytes, indices) & (constant(1, u8) << cast(bit, u8))) != 0;
}

}  // namespace opsmith::detail
