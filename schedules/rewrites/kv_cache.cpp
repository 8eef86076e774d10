#include "opsmith/schedules/rewrites/kv_cache.h"

#include <algorithm>
#include <map>

#include "opsmith/base/text.h"

namespace opsmith::detail {
namespace {

/// Follows a read back for as long as the map that it reads is only another read there.
Expr source_of(Expr value) {
  while (value->op == Op::read && tensor_of(value)->as<Map>() != nullptr) {
    const Tensor map = tensor_of(value);
    const std::optional<std::vector<Dim>> places = static_indices(value);
    const Expr inner = places ? Rewriter({map->indices, *places})(map->value()) : Expr(0);
    if (inner->op != Op::read) break;
    value = inner;
  }
  return value;
}

/// The same formula in the indices of `result`, which is a transpose of `source` that reads it at `places`.
Stage transposed(Stage source, const Stage& result, const std::vector<Dim>& places) {
  Rewriter rewrite({source.indices, places});
  rewrite_body(source, rewrite);
  source.indices = result.indices;
  source.shape = result.shape;
  return source;
}

/// For each of the result's axes, the index of `source` that it follows. Nothing, unless it is a transpose.
std::optional<std::vector<Dim>> inverse_of(const std::vector<Dim>& places, const Stage& source,
                                           const Stage& result) {
  std::vector<Dim> inverse;
  for (const Dim& index : result.indices) {
    const size_t axis = std::ranges::find(places, index) - places.begin();
    if (extent_of(index) != 1 && (axis == places.size() || source.shape[axis] != extent_of(index))) {
      return std::nullopt;
    }
    inverse.push_back(extent_of(index) == 1 ? 0 : source.indices[axis]);
  }
  return source.shape.element_count() == result.shape.element_count() ? std::optional(inverse) : std::nullopt;
}

bool begins_with(const Stage& stage, const Tensor& input) {
  const auto* scatter = stage.as<Scatter>();
  std::vector<Dim> start = stage.indices;
  start[0] = new_index("i", input.shape()[0]);
  const Expr first = Rewriter({stage.indices, start})(scatter != nullptr ? scatter->initial : stage.value());
  const Expr value = source_of(first);
  if (value->op != Op::read || !tensor_of(value).is(input)) return false;
  const std::optional<std::vector<Dim>> places = static_indices(value);
  // A read that may be of an empty tensor has its later indices multiplied by 0 there.
  const auto is_same = [&](const Dim& place, const Dim& index) {
    return place == index || place == index * min(input.shape()[0], 1) || extent_of(index) == 1;
  };
  return places && std::ranges::equal(*places, start, is_same) &&
         proves_at_most(input.shape()[0], stage.shape[0]);
}

/// How one result comes from the stage that does the work.
struct CacheSource {
  KvCache cache;
  std::vector<Dim> places;
  std::vector<Dim> inverse;
};

[[noreturn]] void refuse(const Tensor& input) {
  fail(
      "got an output that is fed back to `{}` and does not begin with that input's elements, expected a "
      "concat onto it, outside any branch or loop",
      input.name());
}

}  // namespace

std::vector<Tensor> append_in_place(const std::vector<Tensor>& tensors, const std::vector<KvCache>& caches) {
  if (caches.empty()) return tensors;
  std::map<const Stage*, CacheSource> sources;
  for (const KvCache& cache : caches) {
    const Stage& result = *stage_of(tensors[cache.result]);
    const Expr value = source_of(element(tensors[cache.result], result.indices));
    const Stage& source = *stage_of(tensor_of(value));
    const std::vector<Dim> places = static_indices(value).value_or(std::vector<Dim>());
    const std::optional<std::vector<Dim>> inverse = inverse_of(places, source, result);
    // A scatter's positions are along its leading axes, so it cannot be transposed.
    const bool is_untransposed = source.shape == result.shape &&
                                 flatten(places, source.shape) == flatten(result.indices, result.shape);
    const bool fits = source.as<Map>() != nullptr || (source.as<Scatter>() != nullptr && is_untransposed);
    if (!inverse || !fits || !begins_with(transposed(source, result, places), tensors[cache.input]) ||
        !sources.emplace(&source, CacheSource{cache, places, *inverse}).second) {
      refuse(tensors[cache.input]);
    }
  }

  std::map<size_t, Tensor> grown;
  std::vector<Tensor> rewritten = rewrite_stages(tensors, {}, [&](Stage stage, const Tensor& original) {
    const auto found = sources.find(stage_of(original));
    if (found == sources.end()) return make_tensor(std::move(stage));
    const auto& [cache, places, inverse] = found->second;
    Stage stored = transposed(stage, *stage_of(tensors[cache.result]), places);
    stored.kept = tensors[cache.input].shape()[0];
    stage.body =
        Map{element(grown.emplace(cache.result, make_tensor(std::move(stored))).first->second, inverse)};
    return make_tensor(std::move(stage));
  });
  for (const auto& [position, stage] : grown) rewritten[position] = stage;
  return rewritten;
}

}  // namespace opsmith::detail
