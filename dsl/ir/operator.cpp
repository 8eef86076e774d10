// Matching arguments to a registered operator's signature, and calling it.

#include "opsmith/dsl/ir/operator.h"

#include <algorithm>

#include "opsmith/dsl/ir/call.h"
#include "opsmith/dsl/ir/given_gradient.h"

namespace opsmith {
namespace detail {
namespace {

using Role = ParameterType::Role;

template <class Handle>
std::vector<Handle> tensors_for(const OpParameter& parameter, const Named<Handle>& inputs) {
  std::vector<Handle> tensors;
  for (const auto& [name, tensor] : inputs) {
    if (name == parameter.name) tensors.push_back(tensor);
  }
  return tensors;
}

std::optional<Attribute> attribute_for(const OpParameter& parameter, const Attributes& attributes) {
  const auto found = attributes.find(parameter.name);
  return found != attributes.end() ? std::optional<Attribute>(std::in_place, found->second)
                                   : parameter.default_value;
}

void check_arguments(const Call& call, const Operator& op, const Named<Tensor>& inputs,
                     const Attributes& attributes) {
  const auto check_known = [&](const std::string& name, Role role, const char* what) {
    const auto found = std::ranges::find(op.parameters, name, &OpParameter::name);
    if (found == op.parameters.end() || found->type.role != role) {
      call.fail("got the unknown {} `{}`, expected those of {}", what, name, op.signature());
    }
  };
  for (const auto& [name, tensor] : inputs) {
    check_known(name, Role::tensor, "input");
    if (op.options.op_mode == OpMode::static_shapes && !tensor.shape().is_constant()) {
      call.fail("input `{}`: got {}, expected constant sizes, since the operator is static", name, tensor);
    }
  }
  for (const auto& [name, value] : attributes) check_known(name, Role::attribute, "attribute");

  for (const OpParameter& parameter : op.parameters) {
    if (parameter.type.role == Role::impl_mode) continue;
    const char* what = parameter.is_input() ? "input" : "attribute";
    const std::optional<Attribute> attribute = attribute_for(parameter, attributes);
    const size_t count = tensors_for(parameter, inputs).size() + (attribute ? 1 : 0);
    if (count == 0 && !parameter.type.is_optional && !parameter.type.is_list) {
      call.fail("the required {} `{}` is missing; expected {}", what, parameter.name, op.signature());
    }
    if (count > 1 && !parameter.type.is_list) {
      call.fail("input `{}`: got {} tensors, expected one", parameter.name, count);
    }
    try {
      if (attribute) parameter.type.show(*attribute);
    } catch (const Error& error) {
      call.fail("attribute `{}`: {}", parameter.name, error.message());
    }
  }
}

/// An exception of the operator's own is a fault in the user's input, not a bug of ours.
template <class Body>
auto as_users_code(const Operator& op, const std::string& label, const Body& body) {
  try {
    return body();
  } catch (const Error&) {
    throw;
  } catch (const InternalError&) {
    throw;
  } catch (const std::exception& error) {
    fail_at(op.location, "{}: {}", label, error.what());
  } catch (...) {
    fail_at(op.location, "{}: it threw something that is no std::exception", label);
  }
}

/// A copy that is always stored, so that nothing fuses across it.
Tensor fence(const Tensor& tensor) {
  if (tensor->is_placeholder()) return tensor;
  Stage copy = *stage_of(tensor);
  copy.body = Map{element(tensor, copy.indices)};
  copy.is_fence = true;
  copy.given_gradient.reset();
  return make_tensor(std::move(copy));
}

Tensor marked(const Call& call, const Tensor& tensor, const GradientMark& mark) {
  Stage copy = call.copy(tensor);
  copy.name = tensor.name();
  copy.layout = tensor->layout;
  copy.is_laid_out = tensor->is_laid_out;
  copy.updates = tensor->updates;
  copy.given_gradient = mark;
  return make_tensor(std::move(copy));
}

/// Marks the inputs among `arguments`. The results are left to the caller.
std::shared_ptr<GivenGradient> gradient_given_by(const Call& call, const Operator& op,
                                                 const std::string& label,
                                                 std::vector<Argument<Tensor>>& arguments) {
  const auto given = std::make_shared<GivenGradient>(label, op.location);
  Attributes attributes;
  for (size_t i = 0; i < arguments.size(); ++i) {
    const OpParameter& parameter = op.parameters[i];
    if (const std::optional<Attribute>& value = arguments[i].attribute) {
      attributes.emplace(parameter.name, *value);
    }
    if (parameter.is_input() && !parameter.type.is_list && arguments[i].tensors.empty()) {
      given->inputs.emplace_back();
    }
    for (Tensor& input : arguments[i].tensors) {
      given->inputs.emplace_back(input);
      input = marked(call, input, {given, false, given->inputs.size() - 1});
    }
  }
  given->function = [op, label, attributes](const std::vector<Tensor>& cotangents,
                                            const GivenGradient::Tensors& inputs) {
    return as_users_code(op, label, [&] { return op.options.gradient(cotangents, inputs, attributes); });
  };
  return given;
}

}  // namespace

std::string Operator::signature() const {
  std::vector<std::string> parts;
  for (const auto& [parameter_name, type, default_value] : parameters) {
    if (type.role == Role::impl_mode) continue;
    const std::string suffix = type.is_list ? "..." : type.is_optional ? "?" : "";
    parts.push_back(parameter_name + (default_value ? " = " + type.show(*default_value) : suffix));
  }
  return formatted("{}({})", name, joined(parts));
}

Named<Tensor> name_inputs(const Operator& op, const std::vector<std::optional<Tensor>>& inputs) {
  Named<Tensor> named;
  auto parameter = op.parameters.begin();
  for (const std::optional<Tensor>& input : inputs) {
    parameter = std::find_if(parameter, op.parameters.end(), std::mem_fn(&OpParameter::is_input));
    if (parameter == op.parameters.end()) {
      fail("got {} inputs, expected those of {}", inputs.size(), op.signature());
    }
    if (input) named.emplace_back(parameter->name, *input);
    if (!parameter->type.is_list) ++parameter;
  }
  return named;
}

std::vector<Tensor> apply_operator(const Operator& op, const Named<Tensor>& inputs,
                                   const Attributes& attributes, std::optional<ImplMode> impl_mode,
                                   Location caller, std::string label) {
  if (label.empty()) label = op.name;
  const Call call(label, caller, impl_mode);
  check_arguments(call, op, inputs, attributes);
  const auto fenced = [&](std::vector<Tensor> tensors) {
    if (!op.options.support_fusion) std::ranges::transform(tensors, tensors.begin(), fence);
    return tensors;
  };
  std::vector<Argument<Tensor>> arguments;
  arguments.reserve(op.parameters.size());
  for (const OpParameter& parameter : op.parameters) {
    arguments.push_back({fenced(tensors_for(parameter, inputs)), attribute_for(parameter, attributes),
                         call.impl_mode().value_or(ImplMode::high_performance)});
  }
  const auto given = op.options.gradient ? gradient_given_by(call, op, label, arguments) : nullptr;
  std::vector<Tensor> results = call.blamed([&] {
    const NodeScope scope(label, impl_mode, op.is_builtin() ? std::optional(caller) : std::nullopt);
    return as_users_code(op, label, [&] { return op.compute.call(arguments); });
  });
  if (results.empty()) call.fail("got no results from its compute function, expected at least one");
  for (size_t i = 0; given && i < results.size(); ++i) {
    given->results.emplace_back(results[i].shape(), results[i].dtype());
    results[i] = marked(call, results[i], {given, true, i});
  }
  return fenced(results);
}

void call_definition(const Operator& op, const DefinitionFunction& definition,
                     const Named<TensorDesc>& inputs, const std::vector<TensorDesc>& outputs,
                     const Attributes& attributes, const std::string& kernel_name, ImplMode impl_mode) {
  // What the definition function should take, in order within each role.
  std::vector<std::vector<TensorDesc>> tensors;
  std::vector<std::optional<Attribute>> values;
  for (const OpParameter& parameter : op.parameters) {
    if (parameter.is_input()) tensors.push_back(tensors_for(parameter, inputs));
    if (parameter.is_attribute()) values.push_back(attribute_for(parameter, attributes));
  }
  const size_t input_count = tensors.size();
  const size_t attribute_count = values.size();
  for (const TensorDesc& output : outputs) tensors.push_back({output});
  values.emplace_back(kernel_name);

  const auto mismatch = [&] {
    fail_at(op.location,
            "{}: its definition function does not match {}; expected {} input and {} output descriptors, {} "
            "attributes and kernel_name",
            op.name, op.signature(), input_count, outputs.size(), attribute_count);
  };

  std::vector<Argument<TensorDesc>> arguments;
  size_t next_tensor = 0;
  size_t next_value = 0;
  for (const ParameterType& type : definition.types) {
    Argument<TensorDesc>& argument = arguments.emplace_back(Argument<TensorDesc>{.impl_mode = impl_mode});
    if (type.role == Role::attribute) {
      if (next_value == values.size() || (!values[next_value] && !type.is_optional)) mismatch();
      argument.attribute = values[next_value++];
    } else if (type.role == Role::tensor && type.is_list && next_tensor >= input_count) {
      for (; next_tensor < tensors.size(); ++next_tensor) argument.tensors.push_back(tensors[next_tensor][0]);
    } else if (type.role == Role::tensor) {
      if (next_tensor < tensors.size()) argument.tensors = tensors[next_tensor++];
      const size_t count = argument.tensors.size();
      if (!type.is_list && (count > 1 || (count == 0 && !type.is_optional))) mismatch();
    }
  }
  if (next_tensor < input_count || next_value < attribute_count) mismatch();
  as_users_code(op, op.name, [&] { definition.call(arguments); });
}

}  // namespace detail

std::vector<Tensor> call_op(const std::string& name, const std::vector<std::optional<Tensor>>& inputs,
                            const Attributes& attributes, std::optional<ImplMode> impl_mode,
                            Location caller) {
  const detail::Operator op = detail::find_operator(name, caller);
  const detail::Named<Tensor> named =
      detail::Call(op.name, caller).blamed([&] { return detail::name_inputs(op, inputs); });
  return detail::apply_operator(op, named, attributes, impl_mode, caller);
}

}  // namespace opsmith
