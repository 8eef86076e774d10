#include "opsmith/dsl/gradient.h"

#include "opsmith/dsl/gradients/backward.h"
#include "opsmith/dsl/ir/call.h"
#include "opsmith/dsl/views.h"

namespace opsmith {

using namespace detail;

namespace {

Gradients gradients_of(Call call, const std::vector<Tensor>& outputs, const std::vector<Tensor>& inputs,
                       const std::vector<Tensor>& cotangents) {
  if (outputs.size() != cotangents.size()) {
    call.fail("got {} cotangents, expected one for each of {} outputs", cotangents.size(), outputs.size());
  }
  Cotangents seeds;
  for (size_t i = 0; i < outputs.size(); ++i) {
    const std::string output = formatted("outputs[{}]", i);
    const std::string cotangent = formatted("cotangents[{}]", i);
    if (!is_real(outputs[i].dtype())) {
      call.fail("argument `{}`: got {}, which has no gradient, expected floats", output, outputs[i]);
    }
    call.check_same_dtype(cotangent, cotangents[i], output, outputs[i]);
    call.check_same_shape(cotangent, cotangents[i], output, outputs[i]);
    seeds.emplace_back(Cotangent{
        call.map(outputs[i].shape(), [&](const auto& at) { return widened(element(cotangents[i], at)); })});
  }
  const Cotangents found = backward(outputs, seeds, inputs, /*stops_at_inputs=*/false);
  Gradients gradients(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!is_real(inputs[i].dtype())) continue;
    const std::optional<Cotangent>& own = found[i];
    Stage stage = call.stage(inputs[i].dtype(), new_indices(inputs[i].shape()));
    stage.body = Map{own ? cast(element(own->tensor, stage.indices), stage.dtype) : constant(0, stage.dtype)};
    stage.name = inputs[i].name() + "_gradient";
    stage.layout = {inputs[i].ori_format(), inputs[i].ori_format()};
    gradients[i] = make_tensor(std::move(stage));
  }
  return gradients;
}

}  // namespace

Gradients vjp(const std::vector<Tensor>& outputs, const std::vector<Tensor>& inputs,
              const std::vector<Tensor>& cotangents, Location caller) {
  return gradients_of({"vjp", caller}, outputs, inputs, cotangents);
}

Gradients grad(const Tensor& y, const std::vector<Tensor>& inputs, Location caller) {
  return gradients_of({"grad", caller}, {y}, inputs, {broadcast(1, y.shape(), y.dtype(), caller)});
}

Tensor stop_gradient(const Tensor& x, Location caller) {
  Stage stage = Call("stop_gradient", caller).copy(x);
  stage.layout = {x.ori_format(), x.ori_format()};
  stage.stops_gradient = true;
  return make_tensor(std::move(stage));
}

}  // namespace opsmith
