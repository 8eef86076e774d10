#include "opsmith/schedules/rewrites/arguments.h"

#include <unordered_set>

#include "opsmith/dsl/ir/packing.h"

namespace opsmith::detail {

std::vector<Tensor> pack_bools(std::vector<Tensor> tensors, size_t input_count) {
  tensors = rewrite_stages(std::move(tensors), [](Stage stage) {
    if (stage.is_placeholder() && stage.dtype == boolean) {
      const Tensor bytes = placeholder(packed_shape(stage.shape), u8, stage.name, stage.location);
      stage.body = Map{packed_element(bytes, stage.indices)};
    }
    return make_tensor(std::move(stage));
  });
  for (size_t i = 0; i < tensors.size(); ++i) {
    if (tensors[i].dtype() != boolean) continue;
    Call call("pack", tensors[i].location());
    tensors[i] = i < input_count ? tensor_of(reads_of(tensors[i]).at(0)) : pack_bits(call, tensors[i]);
  }
  return tensors;
}

std::vector<Tensor> store_tables(const std::vector<Tensor>& tensors) {
  return rewrite_stages(tensors, [](Stage stage) {
    if (stage.as<Table>() != nullptr) {
      stage.body = Map{element(make_tensor(stage), stage.indices)};
      stage.is_fence = stage.weight_layout.is_prepacked = true;
    }
    return make_tensor(std::move(stage));
  });
}

std::optional<Tensor> copied_stage(const Stage& stage) {
  const auto* map = stage.as<Map>();
  if (map == nullptr || map->value->op != Op::read || stage.is_fence || !stage.requirements.empty()) {
    return std::nullopt;
  }
  const Tensor& source = tensor_of(map->value);
  const std::optional<std::vector<Dim>> indices = static_indices(map->value);
  const bool is_copy = indices && source.shape() == stage.shape &&
                       flatten(*indices, stage.shape) == flatten(stage.indices, stage.shape);
  return is_copy && !source->is_given() && source->node == stage.node ? std::optional(source) : std::nullopt;
}

std::vector<Tensor> normalise_copies(const std::vector<Tensor>& tensors, size_t input_count) {
  std::vector<Tensor> rewritten = rewrite_stages(tensors, [](Stage stage) {
    const std::optional<Tensor> source = copied_stage(stage);
    return source ? *source : make_tensor(std::move(stage));
  });
  std::unordered_set<const Stage*> seen;
  for (Tensor& result : std::span(rewritten).subspan(input_count)) {
    if (!result->is_given() && seen.insert(stage_of(result)).second) continue;
    result = Call("copy", result.location()).map(result.shape(), [&](const std::vector<Dim>& i) {
      return element(result, i);
    });
  }
  return rewritten;
}

}  // namespace opsmith::detail
