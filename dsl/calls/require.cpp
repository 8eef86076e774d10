#include "opsmith/dsl/require.h"

#include "opsmith/dsl/ir/call.h"

namespace opsmith {

using namespace detail;

Tensor require(const Tensor& value, const Tensor& condition, const std::string& message, Location caller) {
  Call call("require", caller);
  call.check_dtype("condition", condition, booleans);
  const std::vector<Dim> axes = new_indices(condition.shape(), "k");
  Stage assertion = call.copy(call.reduce(Op::min, {}, axes, element(condition, axes)));
  assertion.is_fence = true;
  assertion.failure = call.located(message);

  Stage checked = call.copy(value);
  checked.layout = value->layout;
  checked.is_laid_out = value->is_laid_out;
  checked.updates = value->updates;
  checked.requirements = {element(make_tensor(std::move(assertion)), {})};
  return make_tensor(std::move(checked));
}

}  // namespace opsmith
