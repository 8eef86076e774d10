#include "opsmith/runtime/kernel.h"

#include <algorithm>

#include "opsmith/base/algebra.h"
#include "opsmith/base/files.h"
#include "opsmith/base/text.h"
#include "opsmith/runtime/state/kernel_state.h"

namespace opsmith {
namespace detail {
namespace {

/// Checks the first `count` parameters against `arrays`, and returns the sizes that those imply.
Sizes bind_arguments(const KernelState& state, const std::vector<Array>& arrays, size_t count,
                     const Sizes& given) {
  const Plan& plan = state.executor.plan();
  if (arrays.size() != count) {
    std::vector<std::string> names(count);
    for (size_t i = 0; i < count; ++i) names[i] = plan.parameters[i].name;
    fail("got {} arrays, expected {} ({})", arrays.size(), count, joined(names));
  }
  for (const auto& [name, value] : given) {
    if (std::ranges::count(plan.symbols, name) == 0) {
      fail("got a value for the size `{}`, expected only [{}]", name, joined(plan.symbols));
    }
  }
  std::vector<TypedArray> typed(count);
  for (size_t i = 0; i < count; ++i) {
    const Parameter& parameter = plan.parameters[i];
    typed[i] = {parameter.name, parameter.stored_dtype(), &state.stored_shapes[i], &arrays[i]};
    if (parameter.is_output && !arrays[i].is_writable()) {
      fail("argument `{}`: got a view of const memory, expected a writable array", parameter.name);
    }
  }
  return bind_sizes(typed, given);
}

Sizes bind_inputs(const KernelState& state, const std::vector<Array>& inputs, const Sizes& given) {
  const Plan& plan = state.executor.plan();
  const Sizes bound =
      bind_arguments(state, inputs, std::ranges::count(plan.parameters, false, &Parameter::is_output), given);
  // The outputs' shapes mean nothing until the checks pass.
  for (const SizeCheck& check : plan.checks) enforce(check, bound);
  return bound;
}

/// The symbols' values for a call. Most calls repeat the last one's shapes, and so skip solving for them.
std::shared_ptr<const CheckedCall> check_call(const KernelState& state, const std::vector<Array>& arguments,
                                              const Sizes& given) {
  const std::scoped_lock lock(state.mutex);
  const auto is_alike = [](const Array& array, const CheckedCall::Type& type) {
    return array.dtype() == type.dtype && array.shape() == type.shape &&
           array.is_writable() == type.is_writable;
  };
  if (state.last_call && state.last_call->given == given &&
      std::ranges::equal(arguments, state.last_call->types, is_alike)) {
    return state.last_call;
  }
  const Plan& plan = state.executor.plan();
  require_runs_here(plan.target);
  if (!state.code) fail("it was made with need_build = false, so it has no code to run");
  const Sizes sizes = bind_arguments(state, arguments, plan.parameters.size(), given);
  CheckedCall call{.given = given};
  for (const Array& array : arguments) {
    call.types.push_back({array.dtype(), array.shape(), array.is_writable()});
  }
  for (const std::string& symbol : plan.symbols) call.values.push_back(size_named(sizes, symbol));
  return state.last_call = std::make_shared<const CheckedCall>(std::move(call));
}

void execute(const KernelState& state, const std::vector<Array>& arguments, const Sizes& given) {
  const std::shared_ptr<const CheckedCall> call = check_call(state, arguments, given);
  thread_local std::vector<void*> pointers;
  pointers.resize(arguments.size());
  std::ranges::transform(arguments, pointers.begin(), &Array::bytes);
  state.executor.run(state.functions.data(), pointers.data(), call->values.data());
}

void execute_on_device(const KernelState& state, const std::vector<DeviceArray>& arguments,
                       const Sizes& given, void* stream) {
  std::vector<Array> spares;
  std::vector<void*> pointers;
  std::vector<const DeviceArray*> arrays;
  for (const DeviceArray& array : arguments) {
    pointers.push_back(
        spares.emplace_back(Array::uninitialised(array.dtype(), array.shape(), Location::unknown())).bytes());
    arrays.push_back(&array);
  }
  const std::shared_ptr<const CheckedCall> call = check_call(state, spares, given);
  const Plan& plan = state.executor.plan();
  const Gpu gpu = std::ranges::max_element(arguments, {}, &DeviceArray::byte_size)->gpu();
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (arguments[i].gpu() != gpu && arguments[i].byte_size() > 0) {
      fail("argument `{}`: got memory on {}, expected it on {} as the others are", plan.parameters[i].name,
           to_string(arguments[i].gpu()), to_string(gpu));
    }
  }
  if (!plan.is_for(gpu.kind)) {
    fail("got arrays on {0}, expected the host's; build it with the device {0}", to_string(gpu.kind));
  }
  state.executor.run_on(gpu, stream, arrays, state.functions.data(), pointers.data(), call->values.data());
}

template <class Body>
auto blaming_kernel(Location caller, const std::string& name, const Body& body) {
  try {
    return body();
  } catch (const Error& error) {
    fail_at(caller, "kernel `{}`: {}", name, error.message());
  }
}

}  // namespace

Kernel KernelState::make(Plan plan, std::string_view object) {
  auto state = std::make_shared<KernelState>(std::move(plan));
  const Plan& kept = state->executor.plan();
  for (const Parameter& parameter : kept.parameters) state->stored_shapes.push_back(parameter.stored_shape());
  if (!object.empty() && runs_here(kept.target)) {
    const LoadedObject& code = state->code.emplace(object);
    code.name_for_perf(kept.name);
    for (const std::string& name : kept.functions()) {
      state->functions.push_back(
          kept.is_in_an_object(name) ? reinterpret_cast<TaskFunction>(code.symbol(name)) : nullptr);
    }
  }
  return Kernel(std::move(state));
}

std::vector<std::vector<int64_t>> KernelState::output_shapes(const Kernel& kernel,
                                                             const std::vector<Array>& inputs,
                                                             const Sizes& sizes) {
  return blaming_kernel(Location::unknown(), kernel.name(), [&] {
    const Sizes bound = bind_inputs(*kernel.state_, inputs, sizes);
    std::vector<std::vector<int64_t>> shapes;
    for (size_t i = inputs.size(); i < kernel.parameters().size(); ++i) {
      shapes.push_back(kernel.state_->stored_shapes[i].evaluate(bound));
    }
    return shapes;
  });
}

}  // namespace detail

Kernel Kernel::load(const std::filesystem::path& path, Location caller) {
  return detail::blaming_kernel(caller, path.string(), [&] {
    std::filesystem::path stem = path;
    if (stem.extension() == ".json" || stem.extension() == ".o") stem.replace_extension();
    const std::string description = detail::read_file(stem.string() + ".json");
    const std::string object = detail::read_file(stem.string() + ".o");
    detail::Plan plan = detail::parse_description(description, object);
    detail::require_runs_here(plan.target);
    return detail::KernelState::make(std::move(plan), object);
  });
}

void Kernel::operator()(const std::vector<Array>& arguments, const Sizes& sizes, Location caller) const {
  detail::blaming_kernel(caller, name(), [&] { detail::execute(*state_, arguments, sizes); });
}

std::vector<Array> Kernel::run(const std::vector<Array>& inputs, const Sizes& sizes, Location caller) const {
  return detail::blaming_kernel(caller, name(), [&] {
    const Sizes bound = detail::bind_inputs(*state_, inputs, sizes);
    std::vector<Array> arguments = inputs;
    for (size_t i = inputs.size(); i < parameters().size(); ++i) {
      arguments.push_back(state_->recyclers[i].allocate(parameters()[i].stored_dtype(),
                                                        state_->stored_shapes[i].evaluate(bound)));
    }
    detail::execute(*state_, arguments, bound);
    return std::vector<Array>(arguments.begin() + std::ssize(inputs), arguments.end());
  });
}

void Kernel::call_on_device(const std::vector<DeviceArray>& arguments, const Sizes& sizes, void* cuda_stream,
                            Location caller) const {
  detail::blaming_kernel(caller, name(),
                         [&] { detail::execute_on_device(*state_, arguments, sizes, cuda_stream); });
}

const std::string& Kernel::name() const { return state_->executor.plan().name; }
Target Kernel::target() const { return state_->executor.plan().target; }
Device Kernel::device() const {
  const std::shared_ptr<const detail::DeviceCode>& code = state_->executor.device_code();
  return code ? code->gpu().kind : Device::cpu;
}
const std::vector<Parameter>& Kernel::parameters() const { return state_->executor.plan().parameters; }
const std::vector<std::string>& Kernel::symbols() const { return state_->executor.plan().symbols; }
int Kernel::launch_count() const { return static_cast<int>(state_->executor.plan().launches().size()); }

}  // namespace opsmith
