#include "opsmith/compiler/session/shared_weights.h"

#include <algorithm>
#include <unordered_map>

#include "opsmith/base/pages.h"
#include "opsmith/runtime/state/model_state.h"
#include "opsmith/runtime/threads/hashing.h"

namespace opsmith::detail {

Model with_weights_shared(const Model& model, const std::vector<Model>& others) {
  if (others.empty()) return model;
  // A constant may be only a view of its model's file.
  using Owned = std::pair<Array, std::shared_ptr<void>>;
  std::unordered_multimap<size_t, Owned> by_size;
  std::unordered_map<const void*, bool> seen;
  for (const Model& other : others) {
    for (const Array& constant : other->constants) {
      if (seen.emplace(constant.bytes(), true).second) {
        by_size.emplace(constant.byte_size(), Owned(constant, other->constants_owner));
      }
    }
  }
  const auto shared = std::make_shared<ModelState>();
  shared->ports = model->ports;
  shared->plans = model->plans;
  shared->metadata = model->metadata;
  shared->constants_owner = model->constants_owner;
  shared->explanation = model->explanation;
  shared->execute_ir_file = model->execute_ir_file;
  for (const Array& constant : model->constants) {
    const auto [first, end] = by_size.equal_range(constant.byte_size());
    const auto equal = std::find_if(
        first, end, [&](const auto& entry) { return bytes_of(entry.second.first) == bytes_of(constant); });
    if (equal == end || constant.size() == 0) {
      shared->constants.push_back(constant);
      continue;
    }
    const auto owner = std::make_shared<const Owned>(equal->second);
    shared->constants.push_back(
        Array::shared(constant.dtype(), constant.shape(), {owner, owner->first.bytes()}));
    release_if_mapped(bytes_of(constant));
  }
  return Model(shared);
}

}  // namespace opsmith::detail
