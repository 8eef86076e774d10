#include "opsmith/schedules/rewrites/shared_reductions.h"

#include <algorithm>
#include <map>
#include <unordered_set>

#include "opsmith/schedules/analysis/inlining.h"

namespace opsmith::detail {
namespace {

/// Whether its elements are all that matters of it.
bool is_only_a_formula(const Stage& stage) {
  return (stage.as<Map>() != nullptr || stage.reduction() != nullptr) && !stage.is_fence && !stage.failure &&
         !stage.updates && stage.kept == 0 && stage.requirements.empty();
}

}  // namespace

std::vector<Tensor> share_reductions(const std::vector<Tensor>& tensors) {
  std::unordered_set<const Stage*> arguments;
  for (const Tensor& tensor : tensors) arguments.insert(stage_of(tensor));
  std::unordered_map<const Stage*, Tensor> firsts;  // By stage: an earlier one that is equal to it.
  const auto first_of = [&](const Tensor& tensor) {
    const auto first = firsts.find(stage_of(tensor));
    return stage_of(first != firsts.end() ? first->second : tensor);
  };
  std::map<std::vector<const Stage*>, std::vector<std::pair<Tensor, std::string>>> by_sources;
  std::vector<Tensor> kept;  // So that no later stage takes the address of one of those.
  std::unordered_set<const Stage*> shared;

  return rewrite_stages(tensors, {}, [&](Stage stage, const Tensor& original) {
    Tensor tensor = make_tensor(std::move(stage));
    if (!is_only_a_formula(*stage_of(tensor)) || arguments.contains(stage_of(original))) return tensor;
    std::vector<const Stage*> sources;
    for (const Expr& read : reads_of(tensor)) sources.push_back(first_of(tensor_of(read)));
    // Keys are long, so one is written only when a second stage has the same sources.
    constexpr size_t most_rivals = 8;
    auto& rivals = by_sources[sources];
    const std::string key = rivals.empty() ? "" : key_of_formula(tensor, first_of);
    for (auto& [rival, its_key] : rivals) {
      if (its_key.empty()) its_key = key_of_formula(rival, first_of);
      if (its_key != key) continue;
      if (tensor->reduction() == nullptr &&
          std::ranges::none_of(sources, [&](const Stage* source) { return shared.contains(source); })) {
        firsts.emplace(stage_of(tensor), rival);
        return kept.emplace_back(tensor);
      }
      shared.insert(stage_of(rival));
      return rival;
    }
    if (rivals.size() < most_rivals) rivals.emplace_back(tensor, key);
    return tensor;
  });
}

}  // namespace opsmith::detail
