#include "opsmith/dsl/gradients/signature.h"

#include "opsmith/dsl/gradient.h"

namespace opsmith::detail {

BackwardSignature backward_signature(Call call, const std::vector<Tensor>& inputs,
                                     const std::vector<Tensor>& results) {
  BackwardSignature backward;
  for (size_t i = 0; i < results.size(); ++i) {
    const Tensor& result = results[i];
    if (!is_float(result.dtype())) continue;
    backward.outputs.push_back(result);
    backward.cotangents.push_back(call.placeholder(result.shape(), result.dtype(),
                                                   formatted("cotangent{}", i),
                                                   {result.ori_format(), result.ori_format()}));
  }
  for (const std::optional<Tensor>& gradient :
       vjp(backward.outputs, inputs, backward.cotangents, call.location())) {
    if (gradient) backward.gradients.push_back(*gradient);
  }
  if (backward.outputs.empty() || backward.gradients.empty()) {
    call.fail("got no floats among its {}, so it has no gradient; expected at least one",
              backward.outputs.empty() ? "results" : "inputs");
  }
  return backward;
}

}  // namespace opsmith::detail
