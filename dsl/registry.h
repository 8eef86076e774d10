#pragma once

#include <functional>
#include <tuple>

#include "opsmith/base/target.h"
#include "opsmith/base/version.h"
#include "opsmith/dsl/attribute.h"
#include "opsmith/dsl/tensor_desc.h"

namespace opsmith {

/// The name of one of a compute function's parameters, with a default if it is an attribute that has one.
struct ParameterName {
  ParameterName(const char* name) : name(name) {}
  ParameterName(const char* name, const Attribute& default_value)
      : name(name), default_value(default_value) {}

  std::string name;
  std::optional<Attribute> default_value;
};

/// A static operator always sees constant sizes.
enum class OpMode : uint8_t { dynamic_shapes, static_shapes };

/// The domain of the operators that come with opsmith. A user's own may reuse their names.
inline constexpr const char* builtin_domain = "opsmith";

/// The standard ONNX operators come with it too.
inline constexpr const char* onnx_domain = "ai.onnx";
/// So do the steps that the importer makes of those that are no single formula, such as LSTM.
inline constexpr const char* onnx_steps_domain = "opsmith.onnx";
/// And those that onnxruntime adds to ONNX, which models have in the domain `com.microsoft`.
inline constexpr const char* onnxruntime_domain = "onnxruntime";
/// And those of classical machine learning, which models have in `ai.onnx.ml`.
inline constexpr const char* onnx_ml_domain = "onnx.ml";

/// Takes a cotangent for each result, the inputs as `call_op` does, and the attributes with their defaults.
/// It returns a gradient for each input, or nothing where that is 0.
using GradientFunction = std::function<std::vector<std::optional<Tensor>>(
    const std::vector<Tensor>& cotangents, const std::vector<std::optional<Tensor>>& inputs,
    const Attributes& attributes)>;

struct OpOptions {
  std::string doc = {};     // What `opsmith ops` says about it.
  std::string domain = {};  // Operators are keyed by domain, name and first opset.
  int first_opset = 1;
  OpMode op_mode = OpMode::dynamic_shapes;
  bool support_fusion = true;      // Whether it may share a loop with the stages around it.
  GradientFunction gradient = {};  // In the place of the one that `vjp` would derive.
};

/// What registering returns, so that it can be a global's initialiser. Registering never throws:
/// a conflict or a wrong signature is reported when the operator is loaded or used.
struct Registration {};

namespace detail {

/// Every plugin holds this text, so `load_operators` can tell its release before any of its code runs.
[[gnu::used, gnu::retain]] inline constexpr char plugin_mark[] = "built with opsmith " OPSMITH_VERSION;

/// What a parameter's C++ type says about it.
struct ParameterType {
  enum class Role : uint8_t { tensor, attribute, impl_mode };

  Role role;
  bool is_optional = false;
  bool is_list = false;
  std::string name = {};
  /// Converts an attribute to the type and back to text. Throws if it does not fit.
  std::string (*show)(const Attribute&) = nullptr;
};

template <class Handle>
struct Argument {
  std::vector<Handle> tensors = {};
  std::optional<Attribute> attribute = {};
  ImplMode impl_mode = ImplMode::high_performance;
};

template <class Handle, class Result>
struct Function {
  std::vector<ParameterType> types;
  std::function<Result(const std::vector<Argument<Handle>>&)> call;
};
using ComputeFunction = Function<Tensor, std::vector<Tensor>>;
using DefinitionFunction = Function<TensorDesc, void>;

std::string enum_type_name(const std::vector<std::string>& enumerators);

template <class T>
std::string attribute_type_name() {
  if constexpr (is_optional<T>) {
    return attribute_type_name<typename T::value_type>();
  } else if constexpr (List<T>) {
    return "list of " + attribute_type_name<typename T::value_type>();
  } else if constexpr (std::is_enum_v<T>) {
    return enum_type_name(enumerator_names<T>());
  } else {
    return std::is_same_v<T, bool>       ? "bool"
           : std::is_integral_v<T>       ? "int"
           : std::is_floating_point_v<T> ? "float"
                                         : "string";
  }
}

template <class T>
std::string show_as(const Attribute& attribute) {
  const T value = attribute.as<T>();
  if constexpr (is_optional<T>) {
    return show_as<typename T::value_type>(attribute);
  } else if constexpr (std::is_same_v<T, bool>) {
    return value ? "true" : "false";
  } else if constexpr (std::is_enum_v<T>) {
    const auto position = static_cast<size_t>(value);
    return position < enumerator_names<T>().size() ? enumerator_names<T>()[position] : to_string(attribute);
  } else {
    return to_string(attribute);
  }
}

template <class Handle, class T>
inline constexpr bool holds_tensors = std::is_same_v<T, Handle> || std::is_same_v<T, std::optional<Handle>> ||
                                      std::is_same_v<T, std::vector<Handle>>;

template <class Handle, class T>
ParameterType parameter_type() {
  if constexpr (holds_tensors<Handle, T>) {
    return {ParameterType::Role::tensor, is_optional<T>, List<T>};
  } else if constexpr (std::is_same_v<T, ImplMode>) {
    return {ParameterType::Role::impl_mode};
  } else {
    return {ParameterType::Role::attribute, is_optional<T>, false, attribute_type_name<T>(), show_as<T>};
  }
}

template <class T, class Handle>
T unpack(const Argument<Handle>& argument) {
  if constexpr (std::is_same_v<T, std::vector<Handle>>) {
    return argument.tensors;
  } else if constexpr (std::is_same_v<T, Handle>) {
    return argument.tensors.at(0);
  } else if constexpr (holds_tensors<Handle, T>) {
    return argument.tensors.empty() ? T() : T(argument.tensors[0]);
  } else if constexpr (std::is_same_v<T, ImplMode>) {
    return argument.impl_mode;
  } else {
    return argument.attribute ? argument.attribute->template as<T>() : T();
  }
}

template <class Handle, class Erased, class Result, class... Parameters>
Function<Handle, Erased> erase_types(std::function<Result(Parameters...)> function) {
  const auto call = [function](const std::vector<Argument<Handle>>& arguments) -> Erased {
    const auto invoke = [&]<size_t... i>(std::index_sequence<i...>) {
      return function(unpack<std::decay_t<Parameters>>(arguments[i])...);
    };
    if constexpr (std::is_same_v<Result, Tensor>) {
      return {invoke(std::index_sequence_for<Parameters...>())};
    } else {
      return static_cast<Erased>(invoke(std::index_sequence_for<Parameters...>()));
    }
  };
  return {{parameter_type<Handle, std::decay_t<Parameters>>()...}, call};
}

Registration add_compute(const std::string& name, ComputeFunction function,
                         std::initializer_list<ParameterName> names, const OpOptions& options,
                         Location caller);
Registration add_definition(const std::string& name, DefinitionFunction function, const OpOptions& options,
                            Location caller);

}  // namespace detail

/// Registers a function that returns a `Tensor` or a vector of them. Its parameters' types say what they are:
/// `Tensor` is a required input, `std::optional<Tensor>` an optional one, `std::vector<Tensor>` any number,
/// and anything else an attribute. An `ImplMode` is supplied by the compiler, and needs no entry in `names`.
template <class Compute>
Registration register_op_compute(const std::string& name, const Compute& compute,
                                 std::initializer_list<ParameterName> names, const OpOptions& options = {},
                                 Location caller = {}) {
  return detail::add_compute(name, detail::erase_types<Tensor, std::vector<Tensor>>(std::function(compute)),
                             names, options, caller);
}

/// Registers the definition function of the operator with this name, domain and first opset. It takes
/// descriptors of the inputs and then the outputs, the attributes in the compute function's order,
/// `kernel_name`, and optionally an `ImplMode`; and it calls `build`.
template <class Definition>
Registration register_operator(const std::string& name, Definition definition, const OpOptions& options = {},
                               Location caller = {}) {
  return detail::add_definition(name, detail::erase_types<TensorDesc, void>(std::function(definition)),
                                options, caller);
}

/// The formula of a registered operator. `inputs` are in order, with `std::nullopt` for an absent one;
/// a list input takes all that are left. `name` may be `domain::name`; without a domain, a user's comes
/// first.
std::vector<Tensor> call_op(const std::string& name, const std::vector<std::optional<Tensor>>& inputs,
                            const Attributes& attributes = {},
                            std::optional<ImplMode> impl_mode = std::nullopt, Location caller = {});

}  // namespace opsmith
