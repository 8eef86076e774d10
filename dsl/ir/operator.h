#pragma once

// Registered operators, as the compiler and the command see them.

#include "opsmith/dsl/registry.h"

namespace opsmith::detail {

struct OpParameter {
  std::string name;
  ParameterType type;
  std::optional<Attribute> default_value;

  bool is_input() const { return type.role == ParameterType::Role::tensor; }
  bool is_attribute() const { return type.role == ParameterType::Role::attribute; }
};

inline bool is_builtin_domain(std::string_view domain) {
  return domain == builtin_domain || domain == onnx_domain || domain == onnx_steps_domain ||
         domain == onnxruntime_domain || domain == onnx_ml_domain;
}

struct Operator {
  std::string name;
  OpOptions options;
  Location location;
  std::vector<OpParameter> parameters;
  ComputeFunction compute;
  std::optional<DefinitionFunction> definition;

  bool is_builtin() const { return is_builtin_domain(options.domain); }
  /// "LeakyClip(x, limit, alpha = 0.01)"
  std::string signature() const;
};

/// Tensors or their descriptors, each with the name of the input that it is for. A list input repeats its
/// name.
template <class Handle>
using Named = std::vector<std::pair<std::string, Handle>>;

/// Sorted by name.
std::vector<Operator> registered_operators();
/// The latest version up to `opset`. A name with no domain is the user's, or else the library's, or else
/// ONNX's.
Operator find_operator(const std::string& name, Location caller, int opset = INT32_MAX);
/// Whether `find_operator` has anything under that name.
bool is_registered(const std::string& name, int opset = INT32_MAX);

/// Registrations as they were at one moment. Later ones do not change it.
struct OperatorTable;
using Operators = std::shared_ptr<const OperatorTable>;

/// Those that this thread's lookups see.
Operators current_operators();

/// While one lives, this thread looks operators up in `operators`, unless that is null.
class OperatorScope {
 public:
  explicit OperatorScope(Operators operators);
  ~OperatorScope();
  OperatorScope(const OperatorScope&) = delete;
  OperatorScope& operator=(const OperatorScope&) = delete;

 private:
  Operators operators_;
  const Operators* outer_;
};

/// Runs `load`, and returns what it registers. That takes the place of all that `file` registered before, and
/// of what any other file did under the same names. If `load` throws, or a registration so far is wrong or
/// conflicts with another, nothing changes, and it throws.
Operators register_file(const std::string& file, const std::function<void()>& load);
/// For a `load` that cannot or need not run the file again.
void register_again(const Operators& earlier);
/// Throws if two files that are meant to be used together register one name.
void refuse_conflicts(const Operators& first, const Operators& second);
/// For an operator that is no C++ function. It replaces one that the same line registered, or with `replaces`
/// any of a user's. It throws at any other conflict.
void add_operator(const Operator& op, bool replaces);

/// Pairs inputs that are in order with their names. A list input takes all that are left.
/// Throws if there are too many.
Named<Tensor> name_inputs(const Operator& op, const std::vector<std::optional<Tensor>>& inputs);

/// Calls the compute function, after checking the arguments against its signature. Errors call it `label`,
/// or else by its name.
std::vector<Tensor> apply_operator(const Operator& op, const Named<Tensor>& inputs,
                                   const Attributes& attributes, std::optional<ImplMode> impl_mode,
                                   Location caller, std::string label = {});

void call_definition(const Operator& op, const DefinitionFunction& definition,
                     const Named<TensorDesc>& inputs, const std::vector<TensorDesc>& outputs,
                     const Attributes& attributes, const std::string& kernel_name, ImplMode impl_mode);

}  // namespace opsmith::detail
