#include "opsmith/runtime/model.h"

#include <algorithm>
#include <cstring>

#include "opsmith/base/pages.h"
#include "opsmith/base/text.h"
#include "opsmith/base/version.h"
#include "opsmith/runtime/context.h"
#include "opsmith/runtime/state/model_state.h"

namespace opsmith {

using namespace detail;

namespace {

std::vector<Parameter> parameters_of(const Model& model, bool outputs) {
  std::vector<Parameter> parameters = model->plans[0].plan.parameters;
  std::erase_if(parameters, [&](const Parameter& parameter) { return parameter.is_output != outputs; });
  return parameters;
}

/// The object that defines each symbol.
using Homes = std::map<std::string_view, const LoadedObject*>;

Homes homes_in(const LoadedPlan& loaded) {
  Homes homes;
  for (const LoadedObject& object : loaded.objects) {
    for (const auto& [name, address] : object.symbols()) homes[name] = &object;
  }
  return homes;
}

/// Equal kernels share their code, which is named for the first.
void name_for_perf(const LoadedPlan& loaded, const Homes& homes) {
  std::map<const LoadedObject*, std::vector<const Launch*>> users;
  for (const Launch* launch : loaded.plan->launches()) {
    const auto has_code = [&](const Variant& variant) { return homes.contains(variant.function); };
    const auto variant = std::ranges::find_if(launch->variants, has_code);
    if (variant != launch->variants.end()) users[homes.at(variant->function)].push_back(launch);
  }
  for (const auto& [object, launches] : users) {
    object->name_for_perf(as_identifier(launches[0]->name) +
                          (launches.size() > 1 ? formatted(" and {} more", launches.size() - 1) : ""));
  }
}

LoadedPlan load_plan(const CompiledPlan& compiled) {
  LoadedPlan loaded{&compiled.plan};
  for (const std::string& object : compiled.objects) loaded.objects.emplace_back(object);
  const Homes homes = homes_in(loaded);
  for (const std::string& name : compiled.plan.functions()) {
    const bool is_ours = compiled.plan.is_in_an_object(name);
    if (is_ours && !homes.contains(name)) fail("the model's objects do not define `{}`", name);
    loaded.functions.push_back(is_ours ? reinterpret_cast<TaskFunction>(homes.at(name)->symbol(name))
                                       : nullptr);
  }
  name_for_perf(loaded, homes);
  return loaded;
}

}  // namespace

std::vector<Target> ModelState::targets() const {
  std::vector<Target> all;
  for (const CompiledPlan& each : plans) {
    if (std::ranges::count(all, each.plan.target) == 0) all.push_back(each.plan.target);
  }
  return all;
}

const CompiledPlan& ModelState::best_plan(Device device) const {
  const auto best = std::ranges::max_element(plans, {}, [&](const CompiledPlan& each) {
    return std::tuple(runs_here(each.plan.target), each.plan.is_for(device), each.plan.target);
  });
  if (!runs_here(best->plan.target)) {
    fail(
        "got a model with kernels for [{0}], expected some that this CPU runs; compile it with --target {1} "
        "too",
        joined(targets()), host_target());
  }
  return *best;
}

const LoadedPlan& ModelState::loaded_plan(Device device) const {
  const CompiledPlan& best = best_plan(device);
  const std::scoped_lock lock(mutex);
  if (!loaded.contains(&best)) loaded.emplace(&best, load_plan(best));
  return loaded.at(&best);
}

std::shared_ptr<const DeviceCode> ModelState::code_on(Gpu gpu) const {
  const std::scoped_lock lock(mutex);
  std::shared_ptr<const DeviceCode>& code = device_codes[gpu];
  if (!code) code = std::make_shared<const DeviceCode>(best_plan(gpu.kind).plan, gpu, constants);
  return code;
}

Model Model::load(const std::filesystem::path& path, Location caller) {
  return blaming(caller, formatted("model {}", path.string()), [&] { return parse_model(map_file(path)); });
}

Model Model::import(std::span<const std::byte> contents, Location caller) {
  return blaming(caller, "Model::import", [&] {
    const std::shared_ptr<void> copy = allocate_lasting(contents.size());
    std::ranges::copy(contents, static_cast<std::byte*>(copy.get()));
    return parse_model({{static_cast<const char*>(copy.get()), contents.size()}, copy});
  });
}

void Model::save(const std::filesystem::path& path, Location caller) const {
  blaming(caller, "Model::save", [&] {
    std::error_code error;
    std::filesystem::path file = std::filesystem::canonical(path, error);  // A link stays a link.
    if (error) file = path;
    write_files(file.has_parent_path() ? file.parent_path() : ".", {model_file(file.filename(), *state_)},
                Durability::past_a_power_cut);
  });
}

std::vector<Parameter> Model::inputs() const { return parameters_of(*this, /*outputs=*/false); }
std::vector<Parameter> Model::outputs() const { return parameters_of(*this, /*outputs=*/true); }

std::vector<Target> Model::targets() const { return state_->targets(); }
const ModelMetadata& Model::metadata() const { return state_->metadata; }

int Model::kernel_count() const { return static_cast<int>(state_->plans[0].plan.launches().size()); }

const char* version() { return OPSMITH_VERSION; }

}  // namespace opsmith
