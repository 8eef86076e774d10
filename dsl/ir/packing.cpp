#include "opsmith/dsl/ir/packing.h"

#include "opsmith/base/blocking.h"
#include "opsmith/dsl/storage.h"
#include "opsmith/dsl/views.h"

namespace opsmith::detail {

namespace {

std::vector<AxisMove> moves_of(const Blocking& blocking, bool to_stored) {
  std::vector<AxisMove> moves;
  moves.reserve(blocking.places.size());
  for (const std::vector<int64_t>& places : blocking.places) {
    moves.push_back(to_stored ? AxisMove{moves.size(), places} : AxisMove{places, moves.size()});
  }
  return moves;
}

}  // namespace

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

std::vector<Tensor> apply_layouts(const std::vector<Tensor>& tensors, size_t input_count) {
  std::unordered_map<const Stage*, Tensor> arrays;  // By the logical view of each.
  std::vector<Tensor> stored = rewrite_stages(tensors, [&](Stage stage) {
    if (!stage.is_placeholder() || stage.layout.is_plain()) return make_tensor(std::move(stage));
    const Tensor logical = make_tensor(stage);
    const Blocking blocking = blocking_of(stage.shape, stage.dtype, stage.layout);
    stage.shape = logical.stored_shape();
    stage.indices = new_indices(stage.shape);
    stage.layout = {};
    const Tensor array = make_tensor(stage);
    Tensor view = transdata(reshape(array, blocking.shape, stage.location), logical.shape(),
                            moves_of(blocking, /*to_stored=*/false), 0, stage.location);
    arrays.emplace(stage_of(view), array);
    return view;
  });
  for (size_t i = 0; i < tensors.size(); ++i) {
    const Tensor& logical = tensors[i];
    if (logical->layout.is_plain()) continue;
    const Blocking blocking = blocking_of(logical.shape(), logical.dtype(), logical->layout);
    const Location location = logical.location();
    stored[i] = i < input_count ? arrays.at(stage_of(stored[i]))
                                : reshape(transdata(stored[i], blocking.shape,
                                                    moves_of(blocking, /*to_stored=*/true), 0, location),
                                          logical.stored_shape(), location);
  }
  return stored;
}

}  // namespace opsmith::detail
