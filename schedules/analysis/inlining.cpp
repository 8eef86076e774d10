#include "opsmith/schedules/analysis/inlining.h"

#include <algorithm>

#include "opsmith/base/text.h"
#include "opsmith/schedules/analysis/axes.h"

namespace opsmith::detail {
namespace {

/// The map's formula for a read that gives 0 if the map is empty. Nothing, unless each of its own reads is
/// then either of a tensor that is empty in the same way, or in range.
std::optional<Expr> value_or_zero(const Stage& map) {
  std::vector<Dim> doubtful = map.indices;
  std::erase_if(doubtful, [](const Dim& axis) { return proves_at_most(1, extent_of(axis)); });
  Rewriter rewrite;
  for (const Expr& node : loads_in({map.value()})) {
    if (!uses_any(node, doubtful)) continue;
    const std::optional<std::vector<Dim>> indices = static_indices(node);
    const auto is_own = [](const Dim& index, const Dim& axis) {
      return index == axis || extent_of(axis) == 1;
    };
    if (!indices || tensor_of(node).shape() != map.shape ||
        !std::ranges::equal(*indices, map.indices, is_own)) {
      return std::nullopt;
    }
    rewrite.replace(node, read(tensor_of(node), node->operands, /*may_be_empty=*/true));
  }
  return select(Expr(map.shape.element_count()) > 0, rewrite(map.value()), constant(0, map.dtype));
}

}  // namespace

Expr with_maps_inlined(const Expr& value, const Stage& reader, const Separation& separation,
                       const std::function<bool(const Tensor&)>& is_wanted) {
  int budget = 48;  // More than any scheme of quantisation needs. A map that is read twice is inlined twice.
  const auto is_apart = [&](int node) {
    return separation && node >= 0 && reader.node >= 0 && node != reader.node &&
           separation(node, reader.node);
  };
  const Rewriter::Hook inline_map = [&](const Expr& node) {
    const std::optional<std::vector<Dim>> indices =
        node->op == Op::read ? static_indices(node) : std::nullopt;
    if (!indices) return node;
    const Tensor& source = tensor_of(node);
    if (source->as<Map>() == nullptr || source->is_fence || !source->requirements.empty() ||
        !is_wanted(source) || is_apart(source->node) || --budget < 0) {
      return node;
    }
    const std::optional<Expr> own = node->may_be_empty ? value_or_zero(*stage_of(source)) : source->value();
    return own ? Rewriter({source->indices, *indices}, inline_map)(*own) : node;
  };
  return Rewriter({}, inline_map)(value);
}

void drop_unit_axes(Stage& stage) {
  std::vector<Dim> units = stage.indices;
  std::ranges::copy(stage.inner_axes(), std::back_inserter(units));
  std::erase_if(units, [](const Dim& axis) { return extent_of(axis) != 1; });
  Rewriter rewrite({units, std::vector<Dim>(units.size())});
  if (auto* reduce = std::get_if<Reduce>(&stage.body)) reduce->value = rewrite(reduce->value);
}

std::string key_of_formula(const Tensor& tensor, const std::function<const Stage*(const Tensor&)>& identity) {
  std::vector<Dim> axes = tensor->indices;
  std::ranges::copy(tensor->inner_axes(), std::back_inserter(axes));
  const Reduce* const reduce = tensor->reduction();
  std::string key =
      formatted("{} {} {}", to_string(tensor), reduce != nullptr ? static_cast<int>(reduce->combine) : -1,
                tensor->impl_mode ? static_cast<int>(*tensor->impl_mode) : -1);
  for (const SizeCheck& check : tensor->checks) {
    key += formatted(" {} {} {}", check.got, static_cast<int>(check.relation), check.expected);
  }
  Substitution numbered;
  for (size_t i = 0; i < axes.size(); ++i) {
    key += formatted(" {}", numbered(extent_of(axes[i])));
    numbered.set(axes[i], Dim(formatted("__axis{}", i)));
  }
  std::unordered_map<const ExprNode*, size_t> numbers;
  for (const Expr& node : post_order({tensor->value()})) {
    const void* const source =
        node->op == Op::read ? static_cast<const void*>(identity(tensor_of(node))) : node->table.get();
    key += formatted("\n{} {} {:a} {} {} {}", static_cast<int>(node->op), node.dtype(), node->value,
                     numbered(node->size), reinterpret_cast<uintptr_t>(source), node->may_be_empty);
    for (const Expr& operand : node->operands) key += formatted(" {}", numbers.at(node_of(operand)));
    numbers.emplace(node_of(node), numbers.size());
  }
  return key;
}

Tensor SharedMaps::shared(const Tensor& map) {
  return known_.try_emplace(key_of_formula(map, stage_of), map).first->second;
}

}  // namespace opsmith::detail
