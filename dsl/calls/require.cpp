#include "opsmith/dsl/require.h"

#include "opsmith/dsl/ir/call.h"

namespace opsmith {

using namespace detail;

Tensor require(const Tensor& value, const Tensor& condition, const std::string& message, Location caller) {
  Call call("require", caller);
  call.check_dtype("condition", condition, booleans);
  Stage checked = call.copy(value);
  checked.layout = value->layout;
  checked.is_laid_out = value->is_laid_out;
  checked.updates = value->updates;
  checked.requirements = {call.assertion(condition, call.located(message))};
  return make_tensor(std::move(checked));
}

}  // namespace opsmith
