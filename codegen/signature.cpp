#include "opsmith/codegen/signature.h"

#include <algorithm>

#include "opsmith/schedules/fusion/in_place.h"

namespace opsmith::detail {
namespace {

bool lists(const std::vector<Tensor>& list, const Tensor& tensor) {
  return std::ranges::count(list, stage_of(tensor), stage_of) > 0;
}

std::string origin_of(const Tensor& tensor) {
  return formatted(
      tensor->is_placeholder() ? "the placeholder `{}` (made at {})" : "the result of {} (made at {})",
      tensor.name(), tensor.location());
}

/// The usual cause is `x = cast_to(x, f32)`, which leaves something made from the placeholder in its
/// variable.
[[noreturn]] void missing_placeholder(const Call& call, const std::vector<Tensor>& tensor_list,
                                      const Schedule& schedule, const Tensor& missing) {
  for (size_t i = 0; i < tensor_list.size(); ++i) {
    const bool is_listed_result = lists(schedule.results, tensor_list[i]) &&
                                  std::ranges::count(tensor_list, stage_of(tensor_list[i]), stage_of) == 1;
    if (is_listed_result || !lists(stages_of({tensor_list[i]}), missing)) continue;
    call.fail(
        "tensor_list[{}]: got {}, expected {}; if its variable was overwritten, keep the placeholder in one "
        "of its own",
        i, origin_of(tensor_list[i]), origin_of(missing));
  }
  call.fail("tensor_list lacks {}, expected every placeholder that the results read", origin_of(missing));
}

}  // namespace

Signature check_tensor_list(const Call& call, const std::vector<Tensor>& tensor_list,
                            const Schedule& schedule) {
  if (schedule.results.empty()) call.fail("got a schedule with no results, expected one from auto_schedule");
  for (const Tensor& stage : stages_of(schedule.results)) {
    if (stage->is_placeholder() && !lists(tensor_list, stage)) {
      missing_placeholder(call, tensor_list, schedule, stage);
    }
  }
  Signature signature;
  for (size_t i = 0; i < tensor_list.size(); ++i) {
    const Tensor& tensor = tensor_list[i];
    if (tensor->is_placeholder() && !lists(signature.inputs, tensor)) {
      if (!signature.results.empty()) {
        call.fail("tensor_list[{}]: got {} after a result, expected the placeholders first", i,
                  origin_of(tensor));
      }
      signature.inputs.push_back(tensor);
    } else if (lists(schedule.results, tensor)) {
      signature.results.push_back(tensor);
    } else {
      call.fail(
          "tensor_list[{}]: got {}, expected each placeholder once, and then the results given to "
          "auto_schedule",
          i, origin_of(tensor));
    }
  }
  for (const Tensor& result : schedule.results) {
    if (!lists(signature.results, result)) {
      call.fail("tensor_list lacks {} as a result, expected all that were given to auto_schedule",
                origin_of(result));
    }
  }
  return signature;
}

std::vector<Parameter> parameters_of(const Signature& signature, bool packs_bools) {
  std::vector<Parameter> parameters;
  const auto add = [&](const Tensor& tensor, const std::string& name, bool is_output,
                       std::optional<int> updates) {
    parameters.push_back({name, is_output, tensor.dtype(), tensor.stored_shape(), tensor.format(),
                          packs_bools && tensor.dtype() == boolean, tensor.shape(), tensor.ori_format(),
                          updates});
  };
  for (const Tensor& input : signature.inputs) add(input, input.name(), false, std::nullopt);
  const std::vector<std::optional<int>> updates = updated_inputs(signature.inputs, signature.results);
  for (size_t i = 0; i < signature.results.size(); ++i) {
    add(signature.results[i], signature.results.size() == 1 ? "output" : formatted("output{}", i), true,
        updates[i]);
  }
  return parameters;
}

std::vector<std::string> symbols_of(const Signature& signature) {
  std::vector<std::string> symbols;
  const auto add = [&](const std::vector<Dim>& dims) {
    for (const Dim& dim : dims) {
      for (const std::string& symbol : dim.symbols()) {
        if (std::ranges::count(symbols, symbol) == 0) symbols.push_back(symbol);
      }
    }
  };
  for (const Tensor& input : signature.inputs) add(input.shape());
  for (const Tensor& result : signature.results) add(result.shape());
  for (const Tensor& stage : stages_of(signature.results)) {
    if (stage->is_placeholder()) continue;
    add(stage.shape());
    add(extents_of(stage->inner_axes()));
    for (const SizeCheck& check : stage->checks) add({check.got, check.expected});
    for (const Expr& node : post_order(stage->formulas())) add({node->size});
  }
  return symbols;
}

}  // namespace opsmith::detail
