#include "opsmith/schedules/rewrites/gathers.h"

#include <algorithm>
#include <ranges>

#include "opsmith/base/text.h"
#include "opsmith/schedules/analysis/axes.h"
#include "opsmith/schedules/analysis/cost.h"
#include "opsmith/schedules/rewrites/weight_packing.h"

namespace opsmith::detail {
namespace {

constexpr int64_t fewest_shared_lanes = 8;
constexpr double gather_cost = 3;  // Of an element, with its address.

/// The axis of `source` that each of the reads takes at the stage's index `axis`, if nothing else of theirs
/// uses it.
std::optional<int> shared_axis(const std::vector<Expr>& reads, const Dim& axis) {
  std::optional<int> found;
  for (const Expr& read : reads) {
    const auto is_used = [&](const Expr& index) { return uses(index, axis); };
    const auto index = std::ranges::find_if(read->operands, is_used);
    const auto position = static_cast<int>(index - read->operands.begin());
    if (std::ranges::count_if(read->operands, is_used) != 1 || (*index)->op != Op::size ||
        stride_of((*index)->size, axis) != Dim(1) || found.value_or(position) != position) {
      return std::nullopt;
    }
    found = position;
  }
  return found;
}

Tensor with_axis_last(Stage stage, int axis) {
  stage.name += formatted(" with axis {} last", axis);
  stage.indices = with_last(stage.indices, axis);
  stage.shape = extents_of(stage.indices);
  stage.is_rearranged = true;
  return make_tensor(std::move(stage));
}

Tensor with_gathers_transposed(Stage stage) {
  const std::vector<Dim> own = without_units(stage.indices);
  if ((stage.as<Map>() == nullptr && stage.reduction() == nullptr) || own.empty()) {
    return make_tensor(std::move(stage));
  }
  std::vector<Expr> gathers = loads_in({stage.value()});
  std::erase_if(gathers, [&](const Expr& read) {
    return read->operands.back()->op == Op::size || !uses(read->operands.back(), own.back());
  });
  if (gathers.empty()) return make_tensor(std::move(stage));
  const Tensor source = tensor_of(gathers[0]);
  std::erase_if(gathers, [&](const Expr& read) { return !tensor_of(read).is(source); });
  const double results = estimate_count(own);
  const double gathered = results * estimate_count(stage.inner_axes()) * static_cast<double>(gathers.size());
  // Less than a sampler's two taps along each of two axes is a table, whose gathers fuse with their readers.
  if (gathered < 4 * results ||
      gather_cost * gathered < 2 * transpose_cost(results + estimate(source.shape().element_count()))) {
    return make_tensor(std::move(stage));
  }
  for (const Dim& axis : own | std::views::reverse) {
    const std::optional<int> channel = shared_axis(gathers, axis);
    if (!channel || proves_at_most(extent_of(axis), fewest_shared_lanes - 1)) continue;
    const Stage bare{.location = stage.location, .node = stage.node};
    Stage copy = bare;
    copy.name = source.name();
    copy.dtype = source.dtype();
    copy.indices = new_indices(source.shape());
    copy.body = Map{element(source, copy.indices)};
    const Tensor transposed = with_axis_last(std::move(copy), *channel);
    Rewriter redirect;
    for (const Expr& node : gathers) {
      redirect.replace(node, read(transposed, with_last(node->operands, *channel), node->may_be_empty));
    }
    Stage inner = bare;
    inner.name = stage.name;
    inner.impl_mode = stage.impl_mode;
    inner.dtype = stage.dtype;
    inner.indices = stage.indices;
    inner.body = stage.body;
    rewrite_body(inner, redirect);
    const Tensor computed = with_axis_last(
        std::move(inner), static_cast<int>(std::ranges::find(stage.indices, axis) - stage.indices.begin()));
    stage.body = Map{element(computed, computed->indices)};
    break;
  }
  return make_tensor(std::move(stage));
}

}  // namespace

std::vector<Tensor> transpose_gathers(const std::vector<Tensor>& tensors) {
  return rewrite_stages(tensors, with_gathers_transposed);
}

}  // namespace opsmith::detail
