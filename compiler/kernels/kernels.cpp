#include "opsmith/compiler/kernels/kernels.h"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <future>
#include <iostream>

#include "opsmith/base/cpu.h"
#include "opsmith/base/interrupts.h"
#include "opsmith/codegen/cache/kernel_key.h"
#include "opsmith/runtime/kernel.h"
#include "opsmith/schedules/cpu/matmul/matmul.h"
#include "opsmith/schedules/pipeline.h"
#include "opsmith/schedules/cpu/rules.h"
#include "opsmith/schedules/fusion/tile_fusion.h"
#include "opsmith/schedules/cpu/variants.h"

namespace opsmith::detail {
namespace {

/// A line on the terminal that counts the kernels, once compiling has taken long enough to be noticed.
class Progress {
 public:
  explicit Progress(size_t total) : total_(total) {}
  ~Progress() {
    if (is_shown_) std::cerr << "\r\033[K" << std::flush;
  }
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;

  void count_one() {
    const std::scoped_lock lock(mutex_);
    ++done_;
    if (std::chrono::steady_clock::now() - start_ < std::chrono::milliseconds(500) ||
        isatty(STDERR_FILENO) == 0) {
      return;
    }
    std::cerr << formatted("\ropsmith: compiled {} of {} kernels", done_, total_) << std::flush;
    is_shown_ = true;
  }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  std::mutex mutex_;
  size_t total_;
  size_t done_ = 0;
  bool is_shown_ = false;
};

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

std::vector<LoopNest> nests_of(const std::vector<Group>& groups, const std::vector<SizeCheck>& ranges,
                               Target target, Knobs& knobs) {
  const Machine machine = machine_for(target);
  if (groups[0].sequence) return schedule_sequence(*groups[0].sequence, groups, machine, knobs);
  std::vector<LoopNest> nests = special_cases(groups[0], ranges, machine);
  nests.push_back(schedule_group(groups[0], machine, knobs));
  return nests;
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

ScheduledLaunch scheduled(const LoweredGraph& lowered, size_t launch, const std::vector<SizeCheck>& ranges,
                          Target target, const KnobValues& values, bool is_steered) {
  std::vector<Knob> chosen;
  for (const auto& [name, value] : values) chosen.push_back({name, value});
  Knobs knobs(chosen, static_cast<int>(launch));
  ScheduledLaunch result{.chosen = values};
  try {
    result.nests = nests_of(lowered.launches[launch].groups, ranges, target, knobs);
  } catch (const Error& error) {
    if (values.empty()) throw;
    // A tuning record may come from another release, whose knobs took other values.
    ScheduledLaunch plain = scheduled(lowered, launch, ranges, target, {}, false);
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

void compile_in_parallel(size_t count, const std::function<void(size_t)>& compile_one) {
  Progress progress(count);
  std::atomic<size_t> next = 0;
  const auto work = [&] {
    try {
      for (size_t i = next++; i < count; i = next++) {
        check_for_interrupt();
        compile_one(i);
        progress.count_one();
      }
    } catch (...) {
      next = count;
      throw;
    }
  };
  std::vector<std::future<void>> helpers;
  while (helpers.size() + 1 < std::min<size_t>(thread_count(), count)) {
    helpers.push_back(std::async(std::launch::async | std::launch::deferred, work));
  }
  work();
  for (std::future<void>& helper : helpers) helper.get();
}

bool has_dot_products(const PendingLaunch& launch) {
  return std::ranges::any_of(launch.groups, multiplies_words);
}

Target target_for(const PendingLaunch& launch, Target target) {
  return has_dot_products(launch) ? target : level_of(target);
}

BuiltKernels build_kernels(const LoweredGraph& lowered, Target target, const KernelCache& cache,
                           const Tuning& tuning, const Steering& steering) {
  const std::vector<SizeCheck> ranges = ranges_in(lowered.plan);
  for (const auto& [launch, values] : steering) {
    scheduled(lowered, launch, ranges, target, values, true);  // Even if it is cached.
  }
  std::vector<KernelKey> keys;
  std::vector<std::string> hashes;
  std::map<std::string, LaunchCode> codes;
  std::vector<size_t> missing;
  for (const PendingLaunch& launch : lowered.launches) {
    const KernelKey& key = keys.emplace_back(key_of(launch.groups, ranges, target_for(launch, target)));
    const std::string& hash = hashes.emplace_back(
        content_hash(compiler_identity() +
                     to_string(Tuning{{key.structure, knobs_for(keys.size() - 1, key, tuning, steering)}})));
    if (codes.contains(hash)) continue;
    const std::optional<LaunchCode> cached = cache.find(hash);
    codes[hash] = cached.value_or(LaunchCode());
    if (!cached) missing.push_back(keys.size() - 1);
  }

  compile_in_parallel(missing.size(), [&](size_t i) {
    const KernelKey& key = keys[missing[i]];
    const std::string& hash = hashes[missing[i]];
    const std::vector<LoopNest> nests =
        scheduled(lowered, missing[i], ranges, target, knobs_for(missing[i], key, tuning, steering), false)
            .nests;
    codes.at(hash) =
        compile_launch(nests, key.buffers, "k" + hash, target_for(lowered.launches[missing[i]], target));
    cache.store(hash, codes.at(hash));
  });

  BuiltKernels built{.compiled = {lowered.plan},
                     .compiled_count = static_cast<int>(missing.size()),
                     .cached_count = static_cast<int>(codes.size() - missing.size())};
  Plan& plan = built.compiled.plan;
  for (size_t i = 0; i < keys.size(); ++i) {
    const LaunchCode& code = codes.at(hashes[i]);
    std::vector<Variant>& variants = std::get<Launch>(plan.steps[lowered.launches[i].step]).variants;
    variants = code.variants;
    for (Variant& variant : variants) {
      for (int& buffer : variant.buffers) {
        buffer = lowered.launches[i].positions.at(stage_of(keys[i].buffers[buffer]));
      }
    }
    built.keys.push_back(hashes[i]);
    built.structures.push_back(keys[i].structure);
    built.schedules.push_back(code.rule);
    built.devices.emplace_back("cpu");
    built.fallbacks.emplace_back();
  }
  for (auto& [hash, code] : codes) {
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
  const KernelKey key = key_of(pending.groups, ranges, target_for(pending, target));
  ScheduledLaunch result = scheduled(lowered, launch, ranges, target,
                                     knobs_for(launch, key, tuning, steering), steering.contains(launch));
  result.buffers = key.buffers;
  return result;
}

std::vector<Tunable> tunables_of(const LoweredGraph& lowered, Target target) {
  const std::vector<SizeCheck> ranges = ranges_in(lowered.plan);
  std::map<std::string, Knobs> asked;
  std::vector<Tunable> tunables;
  for (const PendingLaunch& launch : lowered.launches) {
    const std::string structure = key_of(launch.groups, ranges, target_for(launch, target)).structure;
    const auto [knobs, is_new] = asked.try_emplace(structure);
    if (is_new) nests_of(launch.groups, ranges, target, knobs->second);
    tunables.push_back(
        {std::get<Launch>(lowered.plan.steps[launch.step]).name, structure, knobs->second.offers()});
  }
  return tunables;
}

}  // namespace opsmith::detail
