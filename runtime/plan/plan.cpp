#include "opsmith/runtime/plan/plan.h"

#include <algorithm>
#include <set>
#include <utility>

#include "opsmith/base/text.h"
#include "opsmith/runtime/plan/routines.h"

namespace opsmith::detail {
namespace {

void check_position(const char* kind, std::optional<int> position, size_t count) {
  if (position && (*position < 0 || std::cmp_greater_equal(*position, count))) {
    fail("got a plan that refers to {} {}, expected one of its {}", kind, *position, count);
  }
}

void check_launch(const Launch& launch, size_t buffer_count) {
  if (launch.variants.empty() || launch.variants.back().continues ||
      launch.variants.back().device != Device::cpu) {
    fail("got a launch with no last variant, expected one");
  }
  const auto check_all = [&](const std::vector<int>& buffers) {
    for (const int buffer : buffers) check_position("buffer", buffer, buffer_count);
  };
  for (const Variant& variant : launch.variants) {
    check_all(variant.buffers);
    if (variant.device != Device::cpu && variant.threads < 1) {
      fail("got a GPU's kernel with {} threads a block, expected at least 1", variant.threads);
    }
  }
  check_all(launch.inputs);
  check_all(launch.outputs);
  if (launch.assertion) check_all({launch.assertion->buffer});
}

}  // namespace

std::vector<const Launch*> Plan::launches() const {
  std::vector<const Launch*> found;
  for (const PlanStep& step : steps) {
    if (const auto* launch = std::get_if<Launch>(&step)) found.push_back(launch);
  }
  return found;
}

std::vector<std::string> Plan::data_symbols(size_t first_step) const {
  std::vector<std::string> names;
  std::set<std::string> seen = {""};
  for (size_t i = 0; i < steps.size(); ++i) {
    const auto* bind = std::get_if<BindSizes>(&steps[i]);
    for (size_t j = 0; bind != nullptr && j < bind->symbols.size(); ++j) {
      if (seen.insert(bind->symbols[j]).second && i >= first_step) names.push_back(bind->symbols[j]);
    }
  }
  return names;
}

std::vector<std::string> Plan::functions() const {
  std::vector<std::string> names;
  for (const Launch* launch : launches()) {
    for (const Variant& variant : launch->variants) names.push_back(variant.function);
  }
  return names;
}

bool Plan::is_in_an_object(const std::string& function) const {
  return find_routine(function) == nullptr && !device_code.contains(function);
}

std::vector<Device> Plan::devices() const {
  std::vector<Device> found;
  for (const Launch* launch : launches()) {
    for (const Variant& variant : launch->variants) {
      if (variant.device != Device::cpu && std::ranges::count(found, variant.device) == 0) {
        found.push_back(variant.device);
      }
    }
  }
  return found;
}

bool Plan::is_for(Device device) const {
  return device == Device::cpu ? device_code.empty() : std::ranges::count(devices(), device) > 0;
}

Buffer Plan::array_at(int position) const {
  if (position >= std::ssize(parameters)) return buffers[position - parameters.size()];
  const Parameter& parameter = parameters[position];
  return {parameter.name, parameter.stored_dtype(), parameter.stored_shape()};
}

void check_references(const Plan& plan, size_t constant_count) {
  if (!std::ranges::is_sorted(plan.parameters, {}, &Parameter::is_output)) {
    fail("got a plan with an input after an output, expected the inputs first");
  }
  const size_t input_count = std::ranges::count(plan.parameters, false, &Parameter::is_output);
  const size_t buffer_count = plan.parameters.size() + plan.buffers.size();
  for (const Parameter& parameter : plan.parameters) check_position("input", parameter.updates, input_count);
  for (const Buffer& buffer : plan.buffers) check_position("constant", buffer.constant, constant_count);
  for (const PlanStep& step : plan.steps) {
    if (const auto* launch = std::get_if<Launch>(&step)) {
      check_launch(*launch, buffer_count);
      for (const Variant& variant : launch->variants) {
        if (plan.device_code.contains(variant.function) == (variant.device == Device::cpu)) {
          fail("got a plan whose code for `{}` is not for its device, expected that", variant.function);
        }
      }
    } else if (const auto* jump = std::get_if<Jump>(&step)) {
      check_position("step", jump->target, plan.steps.size() + 1);  // The last is the end.
      check_position("buffer", jump->unless, buffer_count);
    } else if (const auto* bind = std::get_if<BindSizes>(&step)) {
      check_position("buffer", bind->buffer, buffer_count);
    }
  }
}

void refuse_overlaps(const Plan& plan, std::span<void* const> arguments, std::span<const int64_t> bytes,
                     Sharing sharing) {
  const auto begin = [&](size_t i) { return reinterpret_cast<uintptr_t>(arguments[i]); };
  const auto has_memory = [&](size_t i) { return arguments[i] != nullptr && bytes[i] > 0; };
  for (size_t i = 0; i < arguments.size(); ++i) {
    const Parameter& output = plan.parameters[i];
    if (!output.is_output || !has_memory(i)) continue;
    for (size_t j = 0; j < i; ++j) {
      const bool may_share = sharing == Sharing::any_input ? !plan.parameters[j].is_output
                                                           : output.updates == static_cast<int>(j);
      if (may_share && begin(i) == begin(j)) continue;
      if (has_memory(j) && begin(i) < begin(j) + bytes[j] && begin(j) < begin(i) + bytes[i]) {
        fail("argument `{}`: got memory that overlaps `{}`, expected an output to have its own", output.name,
             plan.parameters[j].name);
      }
    }
  }
}

std::string describe_steps(const Plan& plan) {
  const auto names_of = [&](const std::vector<int>& positions) {
    std::vector<std::string> names;
    names.reserve(positions.size());
    for (const int position : positions) {
      names.push_back(formatted("${}({})", position, plan.array_at(position).name));
    }
    return joined(names);
  };
  std::string text;
  for (size_t i = 0; i < plan.steps.size(); ++i) {
    text += formatted("  {}: ", i);
    if (const auto* launch = std::get_if<Launch>(&plan.steps[i])) {
      text += formatted("{} = launch {}({})\n", names_of(launch->outputs), launch->name,
                        names_of(launch->inputs));
    } else if (const auto* jump = std::get_if<Jump>(&plan.steps[i])) {
      text +=
          formatted("go to {}{}\n", jump->target, jump->unless ? " unless " + names_of({*jump->unless}) : "");
    } else if (const auto* bind = std::get_if<BindSizes>(&plan.steps[i])) {
      text += formatted("bind [{}] to {}\n", joined(bind->symbols), names_of({bind->buffer}));
    } else {
      text += formatted("check {}\n", std::get<SizeCheck>(plan.steps[i]).subject);
    }
  }
  return text;
}

}  // namespace opsmith::detail
