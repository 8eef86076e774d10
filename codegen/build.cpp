#include "opsmith/codegen/build.h"

#include <algorithm>
#include <iostream>
#include <utility>

#include "opsmith/base/files.h"
#include "opsmith/codegen/c_header.h"
#include "opsmith/codegen/halide/object.h"
#include "opsmith/codegen/signature.h"
#include "opsmith/dsl/gradients/signature.h"
#include "opsmith/dsl/ir/operator.h"
#include "opsmith/dsl/ir/placeholder.h"
#include "opsmith/dsl/para_check.h"
#include "opsmith/dsl/storage.h"
#include "opsmith/runtime/state/kernel_state.h"

namespace opsmith {

using namespace detail;

namespace {

/// The call of a definition function that is under way on this thread.
class DefinitionCall {
 public:
  DefinitionCall(const BuildConfig& config, std::vector<Tensor> arguments)
      : defaults{config.name,       config.impl_mode, config.bool_storage_as_1bit,
                 config.target,     config.print_ir,  config.need_build,
                 config.output_dir, config.knobs,     config.device},
        arguments(std::move(arguments)),
        outer_(std::exchange(current, this)) {}
  ~DefinitionCall() { current = outer_; }
  DefinitionCall(const DefinitionCall&) = delete;
  DefinitionCall& operator=(const DefinitionCall&) = delete;

  static inline thread_local DefinitionCall* current = nullptr;
  BuildDefaults defaults;
  std::vector<Tensor> arguments;  // As its caller described them.
  std::optional<Kernel> built;

 private:
  DefinitionCall* outer_;
};

/// A definition function that makes its placeholders from shapes alone drops the ranges that it was given.
std::vector<SizeCheck> ranges_from_caller(const std::vector<Tensor>& inputs) {
  std::vector<SizeCheck> checks;
  if (DefinitionCall::current == nullptr) return checks;
  const std::vector<Tensor>& described = DefinitionCall::current->arguments;
  for (size_t i = 0; i < std::min(inputs.size(), described.size()); ++i) {
    const Shape& shape = described[i].shape();
    if (!described[i]->is_placeholder() || inputs[i].rank() != shape.rank() || !inputs[i]->checks.empty()) {
      continue;
    }
    for (SizeCheck check : described[i]->checks) {
      const auto axis = std::ranges::find(shape, check.got) - shape.begin();
      if (axis == shape.rank()) continue;
      check.got = inputs[i].shape()[axis];
      checks.push_back(check);
    }
  }
  return checks;
}

std::vector<Tensor> in_output_formats(std::vector<Tensor> results, const std::vector<Tensor>& inputs,
                                      const std::vector<Format>& formats, Location caller) {
  if (!formats.empty() && formats.size() != results.size()) {
    Call("build_op", caller)
        .fail("got {} output formats, expected one for each of the {} results", formats.size(),
              results.size());
  }
  for (size_t i = 0; i < results.size(); ++i) {
    Tensor& result = results[i];
    // Weights' own format suits only more weights.
    const auto model = std::ranges::find_if(inputs, [&](const Tensor& input) {
      return !input->layout.is_plain() && input.ori_format() == result.ori_format() &&
             input.rank() == result.rank() &&
             (input.format() != Format::FRACTAL_Z || input.shape() == result.shape());
    });
    if (formats.empty() && (model == inputs.end() || result->is_laid_out)) continue;
    result = with_format(result, formats.empty() ? model->format() : formats[i], result.ori_format(), caller);
  }
  return results;
}

/// A definition function that ignores a format would let padding into its results.
void check_callers_formats(const std::vector<Parameter>& parameters) {
  if (DefinitionCall::current == nullptr) return;
  const std::vector<Tensor>& described = DefinitionCall::current->arguments;
  for (size_t i = 0; i < std::min(described.size(), parameters.size()); ++i) {
    if (described[i]->layout.is_plain() || parameters[i].format == described[i].format()) continue;
    fail(
        "tensor_list[{}]: got {}, expected {} as its descriptor says; use placeholder(desc, name) and "
        "with_format",
        i, parameters[i].format, described[i].format());
  }
}

Kernel compile_kernel(const Signature& signature, const std::vector<Knob>& knobs, const BuildConfig& config) {
  Plan plan{.name = config.name,
            .target = config.target == Target::host ? host_target() : config.target,
            .impl_mode = config.impl_mode,
            .bool_storage_as_1bit = config.bool_storage_as_1bit,
            .parameters = parameters_of(signature, config.bool_storage_as_1bit),
            .symbols = symbols_of(signature)};
  for (const std::string& symbol : plan.symbols) {
    if (symbol.starts_with("__")) {
      fail("got a size named `{}`, which is reserved; expected no leading `__`", symbol);
    }
  }
  check_callers_formats(plan.parameters);
  const ScheduledProgram program = schedule_program(signature.inputs, signature.results,
                                                    {.impl_mode = plan.impl_mode,
                                                     .packs_bools = plan.bool_storage_as_1bit,
                                                     .is_for_gpu = config.device != Device::cpu,
                                                     .knobs = knobs},
                                                    plan.target);
  if (config.print_ir) {
    std::cout << formatted("== formula ==\n{}\n== schedule and loops, for {} ==\n{}",
                           describe_stages(signature.results), plan.target,
                           describe(program, /*with_loops=*/true))
              << std::flush;
  }
  plan.checks = ranges_from_caller(signature.inputs);
  plan.checks.insert(plan.checks.end(), program.checks.begin(), program.checks.end());
  for (const Tensor& buffer : std::span(program.buffers).subspan(plan.parameters.size())) {
    plan.buffers.push_back({buffer.name(), buffer.dtype(), buffer.shape()});
  }
  if (!config.need_build) return KernelState::make(plan, {});

  const std::string object = compile_object(program, plan, config.device);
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
  std::vector<Knob> knobs = schedule.knobs;
  knobs.insert(knobs.end(), config.knobs.begin(), config.knobs.end());
  Kernel kernel = call.blamed([&] { return compile_kernel(signature, knobs, config); });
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
  std::vector<Tensor> ordered;
  for (const OpParameter& parameter : found.parameters) {
    for (const auto& [name, tensor] : placeholders) {
      if (name == parameter.name) ordered.push_back(tensor);
    }
  }
  std::vector<Tensor> results = apply_operator(found, placeholders, attributes, config.impl_mode, caller);
  if (config.gradient) {
    const BackwardSignature backward = backward_signature(Call(found.name, caller), ordered, results);
    ordered.insert(ordered.end(), backward.cotangents.begin(), backward.cotangents.end());
    results = backward.gradients;
  }
  results = in_output_formats(results, ordered, config.output_formats, caller);
  BuildConfig complete = config;
  complete.tensor_list = ordered;
  complete.tensor_list.insert(complete.tensor_list.end(), results.begin(), results.end());
  if (!found.definition || config.gradient) return build(auto_schedule(results), complete, caller);

  std::vector<TensorDesc> outputs(results.size());
  std::ranges::transform(results, outputs.begin(), desc_of);
  DefinitionCall call(config, complete.tensor_list);
  call_definition(found, *found.definition, descs, outputs, attributes, config.name, config.impl_mode);
  if (!call.built) {
    fail_at(found.location, "{}: its definition function returned, expected it to call build", found.name);
  }
  return *call.built;
}

}  // namespace opsmith
