#pragma once

// For the rewrites that have to see how a contraction's factor is made, before fusion has run.

#include "opsmith/schedules/ir/group.h"

namespace opsmith::detail {

/// `value`, a formula of `reader`'s, with the maps that `is_wanted` accepts inlined in place of their
/// reads. It stops after a few dozen, and at the borders between nodes that are kept apart.
Expr with_maps_inlined(const Expr& value, const Stage& reader, const Separation& separation,
                       const std::function<bool(const Tensor&)>& is_wanted);

/// An axis of one element is always at 0, and would only hide what the others do.
void drop_unit_axes(Stage& stage);

/// Equal for two maps or reductions only if they have the same elements, given that stages do which
/// `identity` takes to the same one.
std::string key_of_formula(const Tensor& tensor, const std::function<const Stage*(const Tensor&)>& identity);

/// Gives maps with the same elements one stage.
class SharedMaps {
 public:
  Tensor shared(const Tensor& map);

 private:
  std::unordered_map<std::string, Tensor> known_;
};

}  // namespace opsmith::detail
