#include "opsmith/dsl/gradients/overrides.h"

#include <unordered_set>

#include "opsmith/dsl/ir/call.h"
#include "opsmith/dsl/ir/given_gradient.h"

namespace opsmith::detail {
namespace {

GivenGradient::Tensors inputs_behind(const Tensor& result,
                                     const std::shared_ptr<const GivenGradient>& given) {
  GivenGradient::Tensors inputs = given->inputs;
  std::unordered_set<const Stage*> seen;
  for (std::vector<Tensor> waiting = {result}; !waiting.empty();) {
    const Tensor stage = waiting.back();
    waiting.pop_back();
    if (const auto& mark = stage->given_gradient; mark && mark->rule == given && !mark->is_result) {
      inputs[mark->number] = tensor_of(stage->value());
      continue;
    }
    for (const Expr& read : reads_of(stage)) {
      if (seen.insert(stage_of(tensor_of(read))).second) waiting.push_back(tensor_of(read));
    }
  }
  return inputs;
}

}  // namespace

/// A gradient is linear in its cotangents, so each result can go alone, with zeros for the others.
Contributions by_given_gradient(const StageWriter& writer, const Tensor& result, const Cotangent& cotangent) {
  const auto& mark = result->given_gradient;
  if (!mark) throw InternalError("a stage has no gradient of its own");
  const GivenGradient& given = *mark->rule;
  const GivenGradient::Tensors inputs = inputs_behind(result, mark->rule);
  std::vector<Tensor> cotangents;
  cotangents.reserve(given.results.size());
  for (const auto& [shape, dtype] : given.results) cotangents.push_back(writer.zeros(shape, dtype));
  cotangents[mark->number] = writer.map(
      result.shape(), [&](const auto& i) { return cast(element(cotangent.tensor, i), result.dtype()); });

  Call call(given.label + "'s gradient", given.location);
  const GivenGradient::Tensors gradients = call.blamed([&] { return given.function(cotangents, inputs); });
  if (gradients.size() != inputs.size()) {
    call.fail("got {} tensors, expected one or none for each of {} inputs", gradients.size(), inputs.size());
  }
  Contributions all;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const std::optional<Tensor>& input = inputs[i];
    const std::optional<Tensor>& gradient = gradients[i];
    if (!input || !gradient || !is_real(input->dtype())) continue;
    const std::string name = formatted("gradients[{}]", i);
    call.check_same_dtype(name, *gradient, input->name(), *input);
    call.check_same_shape(name, *gradient, input->name(), *input);
    all.push_back({*input,
                   {call.map(input->shape(), [&](const auto& at) { return widened(element(*gradient, at)); }),
                    cotangent.is_masked}});
  }
  return all;
}

}  // namespace opsmith::detail
