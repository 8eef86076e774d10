#include "opsmith/compiler/kernels/kernels.h"

#include <algorithm>
#include <set>

#include "opsmith/base/cpu.h"
#include "opsmith/codegen/cache/kernel_key.h"
#include "opsmith/codegen/halide/object.h"
#include "opsmith/compiler/kernels/code_set.h"
#include "opsmith/schedules/cpu/kernel.h"

namespace opsmith::detail {
namespace {

/// The checks that can change a schedule: constant bounds on one symbol.
std::vector<SizeCheck> ranges_in(const Plan& plan) {
  std::set<std::string> seen;
  std::vector<SizeCheck> ranges = plan.checks;
  std::erase_if(ranges, [&](const SizeCheck& check) {
    return as_atom(check.got) == nullptr || !as_atom(check.got)->is_leaf() || !check.expected.is_constant() ||
           !seen.insert(describe_failure(check)).second;
  });
  return ranges;
}

/// The user's knobs, or else the tuned ones.
KnobValues knobs_for(size_t launch, const KernelKey& key, const Tuning& tuning, const Steering& steering) {
  if (steering.contains(launch)) return steering.at(launch);
  const auto record = tuning.find(key.structure);
  return record != tuning.end() ? record->second : KnobValues();
}

const std::string& name_of(const LoweredGraph& lowered, size_t launch) {
  return std::get<Launch>(lowered.plan.steps[lowered.launches[launch].step]).name;
}

/// Knobs are for a launch's own kernel.
const FusedKernel& kernel_to_run(const PendingLaunch& launch, const KnobValues& knobs) {
  return launch.family && knobs.empty() ? *launch.family->kernel : launch.kernel;
}

void substitute(std::vector<Variant>& variants, const Substitution& rename) {
  for (Variant& variant : variants) {
    for (Dim* size : {&variant.when, &variant.tasks, &variant.scratch_bytes}) *size = rename(*size);
    variant.sizes = rename(variant.sizes);
  }
}

/// What shared code has for the key's symbols.
std::vector<Dim> numbered_symbols(const KernelKey& key) {
  std::vector<Dim> symbols(key.symbols.size());
  for (size_t i = 0; i < symbols.size(); ++i) symbols[i] = numbered_symbol(i);
  return symbols;
}

ScheduledLaunch scheduled(const LoweredGraph& lowered, size_t launch, const std::vector<SizeCheck>& ranges,
                          Target target, const KnobValues& values, bool is_steered) {
  const FusedKernel& kernel = kernel_to_run(lowered.launches[launch], values);
  std::vector<Knob> chosen;
  for (const auto& [name, value] : values) chosen.push_back({name, value});
  Knobs knobs(chosen, static_cast<int>(launch));
  ScheduledLaunch result{.chosen = values};
  try {
    result.nests = schedule_for_cpu(kernel, ranges, target, knobs);
  } catch (const Error& error) {
    if (values.empty()) throw;
    // A tuning record may come from another release, whose knobs took other values.
    Knobs none;
    ScheduledLaunch plain{.nests = schedule_for_cpu(kernel, ranges, target, none), .offers = none.offers()};
    if (!is_steered) return plain;
    check_knobs(name_of(lowered, launch), values, plain.offers);
    fail("the schedule of `{}`: {}", name_of(lowered, launch), error.message());
  }
  result.offers = knobs.offers();
  if (is_steered) check_knobs(name_of(lowered, launch), values, result.offers);
  return result;
}

/// In order of first use, the inputs' first.
std::vector<std::string> symbols_in(const Plan& plan) {
  std::vector<std::string> symbols;
  const auto add = [&](const std::vector<Dim>& dims) {
    for (const Dim& dim : dims) {
      for (const std::string& symbol : dim.symbols()) {
        if (symbol != thread_count_symbol && std::ranges::count(symbols, symbol) == 0) {
          symbols.push_back(symbol);
        }
      }
    }
  };
  for (const Parameter& parameter : plan.parameters) add(parameter.ori_shape);
  for (const Buffer& buffer : plan.buffers) add(buffer.shape);
  for (const SizeCheck& check : plan.checks) add({check.got, check.expected});
  for (const PlanStep& step : plan.steps) {
    if (const auto* check = std::get_if<SizeCheck>(&step)) add({check->got, check->expected});
  }
  for (const Launch* launch : plan.launches()) {
    for (const Variant& variant : launch->variants) {
      add(variant.sizes);
      add({variant.when, variant.tasks, variant.scratch_bytes});
    }
  }
  for (const std::string& symbol : plan.data_symbols()) std::erase(symbols, symbol);
  return symbols;
}

}  // namespace

Target target_for(const PendingLaunch& launch, Target target) {
  return has_dot_products(launch.kernel) ? target : level_of(target);
}

BuiltKernels build_kernels(const LoweredGraph& lowered, Target target, const KernelCache& cache,
                           const Tuning& tuning, const Steering& steering) {
  const std::vector<SizeCheck> ranges = ranges_in(lowered.plan);
  for (const auto& [launch, values] : steering) {
    scheduled(lowered, launch, ranges, target, values, true);  // Even if it is cached.
  }
  std::vector<KernelKey> keys;
  std::vector<KernelKey> run_keys;  // Of the kernels that run, which may be their families'.
  std::vector<std::string> hashes;
  std::vector<KnobValues> knobs;
  for (const PendingLaunch& launch : lowered.launches) {
    const KernelKey& key = keys.emplace_back(key_of(launch.kernel, ranges, target_for(launch, target)));
    knobs.push_back(knobs_for(keys.size() - 1, key, tuning, steering));
    const FusedKernel& kernel = kernel_to_run(launch, knobs.back());
    const KernelKey& run =
        run_keys.emplace_back(key_for_any_symbols(kernel, ranges, target_for(launch, target)));
    hashes.push_back(content_hash(compiler_identity() + to_string(Tuning{{run.identity, knobs.back()}})));
  }
  CodeSet codes = find_or_compile(cache, hashes, [&](size_t i) {
    LaunchCode code =
        compile_launch(scheduled(lowered, i, ranges, target, knobs[i], false).nests, run_keys[i].buffers,
                       "k" + hashes[i], target_for(lowered.launches[i], target));
    substitute(code.variants, {run_keys[i].symbols, numbered_symbols(run_keys[i])});
    return code;
  });

  BuiltKernels built{
      .compiled = {lowered.plan}, .compiled_count = codes.compiled_count, .cached_count = codes.cached_count};
  Plan& plan = built.compiled.plan;
  for (size_t i = 0; i < keys.size(); ++i) {
    const LaunchCode& code = codes.by_hash.at(hashes[i]);
    const PendingLaunch& launch = lowered.launches[i];
    std::vector<Variant>& variants = std::get<Launch>(plan.steps[launch.step]).variants;
    variants = variants_in_plan(code, keys[i].buffers, launch);
    Substitution to_own(numbered_symbols(run_keys[i]), run_keys[i].symbols);
    if (launch.family) to_own.set(Dim(member_symbol), launch.family->place);
    substitute(variants, to_own);
    built.keys.push_back(hashes[i]);
    built.structures.push_back(keys[i].structure);
    built.schedules.push_back(code.rule);
    built.devices.emplace_back("cpu");
    built.fallbacks.emplace_back();
  }
  for (auto& [hash, code] : codes.by_hash) {
    if (!code.object.empty()) built.compiled.objects.push_back(std::move(code.object));
  }
  plan.target = target;
  plan.symbols = symbols_in(plan);
  plan.is_random =
      std::erase(plan.symbols, run_number_symbol) + std::erase(plan.symbols, random_seed_symbol) > 0;
  return built;
}

ScheduledLaunch schedule_launch(const LoweredGraph& lowered, size_t launch, Target target,
                                const Tuning& tuning, const Steering& steering) {
  const std::vector<SizeCheck> ranges = ranges_in(lowered.plan);
  const PendingLaunch& pending = lowered.launches[launch];
  const KernelKey key = key_of(pending.kernel, ranges, target_for(pending, target));
  const KnobValues knobs = knobs_for(launch, key, tuning, steering);
  ScheduledLaunch result = scheduled(lowered, launch, ranges, target, knobs, steering.contains(launch));
  result.buffers = key_of(kernel_to_run(pending, knobs), ranges, target).buffers;
  return result;
}

std::vector<Tunable> tunables_of(const LoweredGraph& lowered, Target target) {
  const std::vector<SizeCheck> ranges = ranges_in(lowered.plan);
  std::map<std::string, Knobs> asked;
  std::vector<Tunable> tunables;
  for (const PendingLaunch& launch : lowered.launches) {
    const std::string structure = key_of(launch.kernel, ranges, target_for(launch, target)).structure;
    const auto [knobs, is_new] = asked.try_emplace(structure);
    if (is_new) schedule_for_cpu(launch.kernel, ranges, target, knobs->second);
    tunables.push_back(
        {std::get<Launch>(lowered.plan.steps[launch.step]).name, structure, knobs->second.offers()});
  }
  return tunables;
}

}  // namespace opsmith::detail
