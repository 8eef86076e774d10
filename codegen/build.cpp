#include "opsmith/codegen/build.h"

#include <algorithm>
#include <iostream>
#include <utility>

#include "opsmith/base/files.h"
#include "opsmith/codegen/c_header.h"
#include "opsmith/codegen/object.h"
#include "opsmith/codegen/signature.h"
#include "opsmith/dsl/operator.h"
#include "opsmith/dsl/para_check.h"
#include "opsmith/runtime/kernel_state.h"

namespace opsmith {

using namespace detail;

namespace {

/// The call of a definition function that is under way on this thread.
class DefinitionCall {
 public:
  explicit DefinitionCall(const BuildConfig& config)
      : defaults{config.name,      config.impl_mode, config.bool_storage_as_1bit,
                 config.target,    config.print_ir,  config.need_build,
                 config.output_dir},
        outer_(std::exchange(current, this)) {}
  ~DefinitionCall() { current = outer_; }
  DefinitionCall(const DefinitionCall&) = delete;
  DefinitionCall& operator=(const DefinitionCall&) = delete;

  static inline thread_local DefinitionCall* current = nullptr;
  BuildDefaults defaults;
  std::optional<Kernel> built;

 private:
  DefinitionCall* outer_;
};

Kernel compile_kernel(const Signature& signature, const BuildConfig& config) {
  Plan plan{.name = config.name,
            .target = config.target == Target::host ? host_target() : config.target,
            .impl_mode = config.impl_mode,
            .bool_storage_as_1bit = config.bool_storage_as_1bit,
            .parameters = parameters_of(signature, config.bool_storage_as_1bit),
            .symbols = symbols_of(signature)};
  if (std::ranges::count(plan.symbols, thread_count_symbol) > 0) {
    fail("got a size named `{}`, which is reserved; expected any other name", thread_count_symbol);
  }
  const Program program = schedule_program(signature.inputs, signature.results,
                                           {plan.target, plan.impl_mode, plan.bool_storage_as_1bit});
  if (config.print_ir) {
    std::cout << formatted("== formula ==\n{}\n== schedule and loops, for {} ==\n{}",
                           describe_stages(signature.results), plan.target, describe(program))
              << std::flush;
  }
  plan.checks = program.checks;
  for (const Tensor& buffer : std::span(program.buffers).subspan(plan.parameters.size())) {
    plan.temporary_bytes.push_back(buffer.shape().element_count() * size_of(buffer.dtype()));
  }
  if (!config.need_build) return KernelState::make(plan, {});

  const std::string object = compile_object(program, plan);
  Kernel kernel = KernelState::make(plan, object);
  if (!config.output_dir.empty()) {
    write_files(config.output_dir, {{plan.name + ".o", object},
                                    {plan.name + ".h", c_header(plan)},
                                    {plan.name + ".json", describe_kernel(plan, object)}});
  }
  return kernel;
}

}  // namespace

const BuildDefaults& detail::build_defaults() {
  static const BuildDefaults standard;
  return DefinitionCall::current != nullptr ? DefinitionCall::current->defaults : standard;
}

Kernel build(const Schedule& schedule, const BuildConfig& config, Location caller) {
  para_check::check_kernel_name(config.name, caller);
  const Call call("build", caller);
  const Signature signature = check_tensor_list(call, config.tensor_list, schedule);
  Kernel kernel = call.blamed([&] { return compile_kernel(signature, config); });
  if (DefinitionCall::current != nullptr) DefinitionCall::current->built = kernel;
  return kernel;
}

Kernel build_op(const std::string& op, const std::vector<NamedDesc>& inputs, const Attributes& attributes,
                const BuildConfig& config, Location caller) {
  para_check::check_kernel_name(config.name, caller);
  const Operator found = find_operator(op, caller);
  Named<Tensor> placeholders;
  Named<TensorDesc> descs;
  for (const auto& [name, desc] : inputs) {
    const auto earlier = std::ranges::count(descs, name, &Named<TensorDesc>::value_type::first);
    placeholders.emplace_back(
        name, placeholder(desc, earlier == 0 ? name : formatted("{}{}", name, earlier), caller));
    descs.emplace_back(name, desc);
  }
  const std::vector<Tensor> results =
      apply_operator(found, placeholders, attributes, config.impl_mode, caller);

  if (found.definition) {
    std::vector<TensorDesc> outputs;
    outputs.reserve(results.size());
    for (const Tensor& result : results) outputs.push_back({result.shape(), result.dtype()});
    DefinitionCall call(config);
    call_definition(found, *found.definition, descs, outputs, attributes, config.name, config.impl_mode);
    if (!call.built) {
      fail_at(found.location, "{}: its definition function returned, expected it to call build", found.name);
    }
    return *call.built;
  }

  BuildConfig complete = config;
  complete.tensor_list.clear();
  for (const OpParameter& parameter : found.parameters) {
    for (const auto& [name, tensor] : placeholders) {
      if (name == parameter.name) complete.tensor_list.push_back(tensor);
    }
  }
  complete.tensor_list.insert(complete.tensor_list.end(), results.begin(), results.end());
  return build(auto_schedule(results), complete, caller);
}

}  // namespace opsmith
