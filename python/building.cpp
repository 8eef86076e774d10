// The calls that compile and run. Other threads go on meanwhile.

#include "arrays.h"
#include "calls.h"
#include "opsmith/dsl/interpreter.h"
#include "opsmith/runtime/gpu/driver.h"

namespace opsmith::python {
namespace {

/// A kernel's first parameters, or all of them. It is for the kernel to refuse a wrong number.
std::vector<Array> arrays_for(const Kernel& kernel, nb::handle values, Borrowings& borrowings,
                              bool has_outputs) {
  std::vector<Array> arrays;
  for (const nb::object& value : items_of(values)) {
    const Parameter parameter =
        arrays.size() < kernel.parameters().size() ? kernel.parameters()[arrays.size()] : Parameter();
    arrays.push_back(has_outputs && parameter.is_output
                         ? borrowings.to_write(value, parameter.name)
                         : borrowings.to_read(value, parameter.name, parameter.stored_dtype()));
  }
  return arrays;
}

void call_kernel(const Kernel& kernel, nb::handle values, const Sizes& sizes, Location caller) {
  Borrowings borrowings;
  const std::vector<Array> arrays = arrays_for(kernel, values, borrowings, /*has_outputs=*/true);
  without_the_gil([&] { kernel(arrays, sizes, caller); });
}

std::vector<Array> run_kernel(const Kernel& kernel, nb::handle values, const Sizes& sizes, Location caller) {
  Borrowings borrowings;
  const std::vector<Array> arrays = arrays_for(kernel, values, borrowings, /*has_outputs=*/false);
  return without_the_gil([&] { return kernel.run(arrays, sizes, caller); });
}

std::vector<Array> interpreted(const std::vector<Tensor>& results, const std::vector<Tensor>& placeholders,
                               nb::handle values, const Sizes& sizes, Location caller) {
  Borrowings borrowings;
  std::vector<Feed> feeds;
  for (const nb::object& value : items_of(values)) {
    const Tensor& placeholder = placeholders.at(feeds.size());
    feeds.push_back({placeholder, borrowings.to_read(value, placeholder.name(), placeholder.dtype())});
  }
  return without_the_gil([&] { return interpret(results, feeds, sizes, caller); });
}

Kernel built_op(const std::string& op, const std::vector<std::pair<std::string, TensorDesc>>& descs,
                const Attributes& attributes, const BuildConfig& config, Location caller) {
  std::vector<NamedDesc> inputs;
  inputs.reserve(descs.size());
  for (const auto& [name, desc] : descs) inputs.push_back({name, desc});
  return without_the_gil([&] { return build_op(op, inputs, attributes, config, caller); });
}

}  // namespace

void add_building(Calls& calls) {
  calls.add("auto_schedule", [](const std::vector<Tensor>& results, Location caller) {
    return auto_schedule(results, caller);
  });
  calls.add("Schedule._with",
            [](Schedule schedule, const std::string& knob, int64_t value, std::optional<int> launch,
               Location caller) { return schedule.set(knob, value, launch, caller); });
  calls.add("Schedule.describe", [](const Schedule& schedule, Target target, ImplMode mode) {
    return to_string(schedule, target, mode);
  });
  calls.add("_build", [](const Schedule& schedule, const BuildConfig& config, Location caller) {
    return without_the_gil([&] { return build(schedule, config, caller); });
  });
  calls.add("_build_op", built_op);
  calls.add("_interpret", interpreted);
  calls.add("_check_op", [](const std::string& op, const CheckOptions& options, Location caller) {
    const CheckReport report = without_the_gil([&] { return check_op(op, options, caller); });
    return tuple_of(report.dtypes, report.kernels, report.comparisons, report.failures, to_string(report));
  });

  calls.add("Kernel.load", Kernel::load);
  calls.add("_call_kernel", call_kernel);
  calls.add("_run_kernel", run_kernel);
  calls.add("Kernel.name", [](const Kernel& kernel) { return kernel.name(); });
  calls.add("Kernel.target", [](const Kernel& kernel) { return kernel.target(); });
  calls.add("Kernel.device", [](const Kernel& kernel) { return detail::to_string(kernel.device()); });
  calls.add("Kernel.parameters", [](const Kernel& kernel) { return kernel.parameters(); });
  calls.add("Kernel.symbols", [](const Kernel& kernel) { return kernel.symbols(); });
  calls.add("Kernel.launch_count", [](const Kernel& kernel) { return kernel.launch_count(); });
  calls.add("thread_count", thread_count);
  calls.add("set_thread_count", set_thread_count);
}

}  // namespace opsmith::python
