#include "opsmith/runtime/plan.h"

#include "opsmith/base/text.h"

namespace opsmith::detail {

std::vector<const Launch*> Plan::launches() const {
  std::vector<const Launch*> found;
  for (const PlanStep& step : steps) {
    if (const auto* launch = std::get_if<Launch>(&step)) found.push_back(launch);
  }
  return found;
}

std::vector<std::string> Plan::data_symbols(size_t first_step) const {
  std::vector<std::string> names;
  for (size_t i = first_step; i < steps.size(); ++i) {
    if (const auto* bind = std::get_if<BindSizes>(&steps[i])) {
      names.insert(names.end(), bind->symbols.begin(), bind->symbols.end());
    }
  }
  std::erase(names, "");
  return names;
}

std::vector<std::string> Plan::functions() const {
  std::vector<std::string> names;
  for (const Launch* launch : launches()) {
    for (const Variant& variant : launch->variants) names.push_back(variant.function);
  }
  return names;
}

Buffer Plan::array_at(int position) const {
  if (position >= std::ssize(parameters)) return buffers[position - parameters.size()];
  const Parameter& parameter = parameters[position];
  return {parameter.name, parameter.stored_dtype(), parameter.stored_shape()};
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
