#include "opsmith/compiler/session/sample_feeds.h"

#include "opsmith/base/algebra.h"
#include "opsmith/base/text.h"
#include "opsmith/compiler/session/samples.h"
#include "opsmith/runtime/state/model_state.h"

namespace opsmith::detail {

namespace {

/// The sizes that the model's own checks tie to a constant, such as an image's channels.
Sizes pinned_sizes(const Model& model) {
  Sizes sizes;
  for (const SizeCheck& check : model->plans[0].plan.checks) {
    if (check.relation != SizeCheck::Relation::equal) continue;
    for (const auto& [size, value] : {std::pair(check.got, check.expected), {check.expected, check.got}}) {
      if (as_atom(size) != nullptr && value.is_constant()) sizes.emplace(to_string(size), value.evaluate());
    }
  }
  return sizes;
}

}  // namespace

Feeds completed(const InferenceSession& session, Feeds feeds) {
  Sizes sizes;
  try {
    sizes = pinned_sizes(session.model(feeds, Location::unknown()));
  } catch (const InputsNeeded& needed) {
    if (!needed.values.empty() || !needed.ranks.empty()) throw;
  }
  for (const ValueInfo& input : session.inputs()) {
    if (!feeds.contains(input.name)) continue;
    const std::vector<DeclaredSize> shape = input.shape.value_or(std::vector<DeclaredSize>());
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      sizes[as_identifier(shape[axis].name)] = feeds.at(input.name).shape()[axis];
    }
  }
  std::mt19937_64 random(session.inputs().size());
  for (const ValueInfo& input : session.inputs()) {
    const std::optional<DType> dtype = input.dtype;
    if (feeds.contains(input.name) || !dtype || !input.shape) continue;
    std::vector<int64_t> shape;
    for (const auto& [value, name, denotation] : *input.shape) {
      const std::string symbol =
          as_identifier(name.empty() ? formatted("{}_{}", input.name, shape.size()) : name);
      shape.push_back(value >= 0 ? value : sizes.emplace(symbol, shape.empty() ? 1 : 64).first->second);
    }
    feeds.emplace(input.name, random_array(*dtype, shape, is_float(*dtype) ? -1 : 0, 1, random));
  }
  return feeds;
}

}  // namespace opsmith::detail
