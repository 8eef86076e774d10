#include "opsmith/schedules/analysis/saturation.h"

#include <algorithm>

namespace opsmith::detail {
namespace {

const Dim& offset_of(const Expr& load) { return load->operands[0]->size; }

Expr combined(Op op, const std::vector<Expr>& firsts, const Dim& lane) {
  const auto in_lane = [&](const Expr& first) { return load(tensor_of(first), offset_of(first) + lane); };
  Expr value = in_lane(firsts[0]);
  for (const Expr& first : std::span(firsts).subspan(1)) value = make(op, {value, in_lane(first)});
  return value;
}

}  // namespace

Tensor saturation_risks(const Tensor& panels) {
  std::vector<Dim> indices = new_indices(panels.shape());
  const Dim column = indices.back();
  const Expr word = element(panels, indices);
  indices.back() = new_index("i", 4);
  const Expr pair = word >> cast(indices.back() / 2 * 16, i32);
  // Two weights of opposite signs are safe, and 255 * 128 fits.
  const Expr weight = max(make(Op::abs, {(pair << 24 >> 24) + (pair << 16 >> 24)}), 128);
  return make_tensor({.name = panels.name() + " risks",
                      .location = panels.location(),
                      .node = panels->node,
                      .dtype = u8,
                      .shape = extents_of(indices),
                      .indices = indices,
                      .body = Reduce{Op::min, {column}, cast(INT16_MAX / cast(weight, f32), u8)},
                      .is_fence = true,
                      .weight_layout = {.is_prepacked = true}});
}

std::optional<RiskLoads> risk_loads(const Matmul& matmul) {
  const std::vector<Expr>& operands = matmul.product->operands;
  const std::vector<Expr> bytes = loads_in({operands[0]});
  const Dim& axis = matmul.k.back();
  if (operands.size() < 3 || bytes.size() != 4 || !proves_multiple(extent_of(axis), 4)) return std::nullopt;
  for (int i = 0; i < 4; ++i) {
    if (!tensor_of(bytes[i]).is(tensor_of(bytes[0])) || offset_of(bytes[i]) != offset_of(bytes[0]) + i) {
      return std::nullopt;
    }
  }
  for (const Expr& first : {bytes[0], operands[2]}) {
    if (first.dtype() != u8 || stride_of(offset_of(first), axis) != Dim(4)) return std::nullopt;
  }
  return RiskLoads{bytes[0], operands[2], proves_multiple(extent_of(axis), 8) ? 8 : 4};
}

Expr may_saturate(const std::vector<Expr>& activations, const std::vector<Expr>& risks, const Dim& lane) {
  return combined(Op::max, activations, lane) > combined(Op::min, risks, lane);
}

}  // namespace opsmith::detail
