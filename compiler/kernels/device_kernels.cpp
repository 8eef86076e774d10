#include "opsmith/compiler/kernels/device_kernels.h"

#include <algorithm>
#include <set>

#include "opsmith/base/text.h"
#include "opsmith/codegen/cache/kernel_key.h"
#include "opsmith/codegen/halide/gpu_kernel.h"
#include "opsmith/compiler/kernels/code_set.h"
#include "opsmith/runtime/gpu/driver.h"
#include "opsmith/schedules/ir/printing.h"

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

/// One nest's kernel.
struct Wanted {
  size_t launch;
  const LoopNest* nest;
  std::vector<Tensor> buffers;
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
                             : schedule_for_gpu(pending.kernel));
    if (!placements.back().nests.empty()) on_device.insert(launch.outputs.begin(), launch.outputs.end());
  }
  return placements;
}

void add_device_kernels(const LoweredGraph& lowered, const std::vector<Placement>& placements, Device device,
                        const KernelCache& cache, std::vector<BuiltKernels>& built) {
  std::vector<Wanted> all;
  std::vector<std::string> hashes;
  for (size_t launch = 0; launch < placements.size(); ++launch) {
    for (size_t i = 0; i < placements[launch].nests.size(); ++i) {
      const KernelKey key = key_of(placements[launch].groups[i], {}, Target::host);
      all.push_back({launch, &placements[launch].nests[i], key.buffers});
      hashes.push_back(content_hash(compiler_identity() + to_string(device) + key.identity));
    }
  }
  const CodeSet codes = find_or_compile(cache, hashes, [&](size_t i) {
    return compile_gpu_kernel(*all[i].nest, all[i].buffers, "k" + hashes[i], device);
  });

  std::map<size_t, std::vector<Variant>> chains;
  for (size_t i = 0; i < all.size(); ++i) {
    const auto& [launch, nest, buffers] = all[i];
    Variant& variant = chains[launch].emplace_back(
        variants_in_plan(codes.by_hash.at(hashes[i]), buffers, lowered.launches[launch])[0]);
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
    for (const auto& [hash, code] : codes.by_hash) plan.device_code[code.variants[0].function] = code.object;
    each.compiled_count += codes.compiled_count;
    each.cached_count += codes.cached_count;
  }
}

std::string device_view_of(const Placement& placement, Device device, bool as_code) {
  std::string text;
  BufferNames name_of;
  for (const LoopNest& nest : placement.nests) {
    text += as_code
                ? compile_gpu_kernel(nest, shared_buffers(nest), as_identifier(nest.rule), device).object
                : formatted("rule: {}, on {}\n{}\n", nest.rule, to_string(device), describe(nest, name_of));
  }
  return text;
}

}  // namespace opsmith::detail
