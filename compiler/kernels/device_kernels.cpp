#include "opsmith/compiler/kernels/device_kernels.h"

#include <algorithm>

#include "opsmith/codegen/halide/gpu_kernel.h"
#include "opsmith/codegen/cache/kernel_key.h"
#include "opsmith/runtime/gpu/driver.h"
#include "opsmith/schedules/ir/buffer_names.h"
#include "opsmith/schedules/gpu/rules.h"

namespace opsmith::detail {
namespace {

/// The buffers that decide what the host does next.
std::set<int> decisions_in(const Plan& plan) {
  std::set<int> buffers;
  for (const PlanStep& step : plan.steps) {
    const auto* launch = std::get_if<Launch>(&step);
    if (launch != nullptr && launch->assertion) buffers.insert(launch->assertion->buffer);
    if (const auto* jump = std::get_if<Jump>(&step)) buffers.insert(jump->unless.value_or(-1));
    if (const auto* bind = std::get_if<BindSizes>(&step)) buffers.insert(bind->buffer);
  }
  return buffers;
}

Placement placement_of(const std::vector<Group>& groups) {
  Placement placement;
  for (const Group& group : groups) {
    const std::variant<LoopNest, std::string> scheduled = schedule_for_gpu(group);
    if (const auto* reason = std::get_if<std::string>(&scheduled)) return {.reason = *reason};
    placement.nests.push_back(std::get<LoopNest>(scheduled));
  }
  return placement;
}

/// One group's kernel.
struct Wanted {
  size_t launch;
  const LoopNest* nest;
  std::vector<Tensor> buffers;
  std::string hash;
};

}  // namespace

std::vector<Placement> place_launches(const LoweredGraph& lowered) {
  const std::set<int> decisions = decisions_in(lowered.plan);
  std::set<int> on_device;
  std::vector<Placement> placements;
  for (const PendingLaunch& pending : lowered.launches) {
    const auto& launch = std::get<Launch>(lowered.plan.steps[pending.step]);
    const bool is_for_the_host =
        std::ranges::any_of(launch.outputs, [&](int buffer) { return decisions.contains(buffer); }) &&
        std::ranges::none_of(launch.inputs, [&](int buffer) { return on_device.contains(buffer); });
    placements.push_back(is_for_the_host
                             ? Placement{.reason = "the host has its inputs, and waits for its result"}
                             : placement_of(pending.groups));
    if (!placements.back().nests.empty()) on_device.insert(launch.outputs.begin(), launch.outputs.end());
  }
  return placements;
}

void add_device_kernels(const LoweredGraph& lowered, const std::vector<Placement>& placements, Device device,
                        const KernelCache& cache, std::vector<BuiltKernels>& built) {
  std::vector<Wanted> all;
  std::map<std::string, LaunchCode> codes;
  std::vector<size_t> missing;
  for (size_t launch = 0; launch < placements.size(); ++launch) {
    for (size_t i = 0; i < placements[launch].nests.size(); ++i) {
      Group alone = lowered.launches[launch].groups[i];
      alone.sequence = nullptr;
      const KernelKey key = key_of({alone}, {}, Target::host);
      const std::string hash = content_hash(compiler_identity() + to_string(device) + key.structure);
      all.push_back({launch, &placements[launch].nests[i], key.buffers, hash});
      if (codes.contains(hash)) continue;
      const std::optional<LaunchCode> cached = cache.find(hash);
      codes[hash] = cached.value_or(LaunchCode());
      if (!cached) missing.push_back(all.size() - 1);
    }
  }
  compile_in_parallel(missing.size(), [&](size_t i) {
    const auto& [launch, nest, buffers, hash] = all[missing[i]];
    codes.at(hash) = compile_gpu_kernel(*nest, buffers, "k" + hash, device);
    cache.store(hash, codes.at(hash));
  });

  std::map<size_t, std::vector<Variant>> chains;
  for (const auto& [launch, nest, buffers, hash] : all) {
    Variant& variant = chains[launch].emplace_back(codes.at(hash).variants[0]);
    for (int& buffer : variant.buffers) {
      buffer = lowered.launches[launch].positions.at(stage_of(buffers[buffer]));
    }
    variant.continues = nest != &placements[launch].nests.back();
  }
  for (BuiltKernels& each : built) {
    Plan& plan = each.compiled.plan;
    for (const auto& [launch, chain] : chains) {
      std::vector<Variant>& variants = std::get<Launch>(plan.steps[lowered.launches[launch].step]).variants;
      variants.insert(variants.begin(), chain.begin(), chain.end());
    }
    for (size_t launch = 0; launch < placements.size(); ++launch) {
      std::vector<std::string> rules;
      for (const LoopNest& nest : placements[launch].nests) rules.push_back(nest.rule);
      each.fallbacks[launch] = placements[launch].reason;
      if (rules.empty()) continue;
      each.devices[launch] = to_string(device);
      each.schedules[launch] = joined(rules, " then ");
    }
    for (const auto& [hash, code] : codes) plan.device_code[code.variants[0].function] = code.object;
    each.compiled_count += static_cast<int>(missing.size());
    each.cached_count += static_cast<int>(codes.size() - missing.size());
  }
}

std::string device_view_of(const Placement& placement, Device device, bool as_code) {
  std::string text;
  BufferNames name_of;
  for (const LoopNest& nest : placement.nests) {
    text += as_code ? compile_gpu_kernel(nest, shared_buffers(nest), as_identifier(nest.rule), device).object
                    : formatted("rule: {}, on {}\n{}\n", nest.rule, to_string(device),
                                describe(nest, std::ref(name_of)));
  }
  return text;
}

}  // namespace opsmith::detail
