#include "opsmith/dsl/require.h"

#include "opsmith/dsl/call.h"

namespace opsmith {

using namespace detail;

Tensor require(const Tensor& value, const Tensor& condition, const std::string& message, Location caller) {
  Call call("require", caller);
  call.check_dtype("condition", condition, booleans);
  const std::vector<Dim> axes = new_indices(condition.shape(), "k");
  Stage verdict = call.copy(call.reduce(Op::min, {}, axes, element(condition, axes)));
  verdict.is_fence = true;
  verdict.failure = call.located(message);

  Stage checked = call.copy(value);
  checked.layout = value->layout;
  checked.is_laid_out = value->is_laid_out;
  checked.updates = value->updates;
  checked.requirements = {element(make_tensor(std::move(verdict)), {})};
  return make_tensor(std::move(checked));
}

}  // namespace opsmith
