#include "opsmith/compiler/kernels.h"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <future>
#include <iostream>

#include "opsmith/codegen/kernel_key.h"
#include "opsmith/runtime/kernel_state.h"
#include "opsmith/schedules/program.h"
#include "opsmith/schedules/sequences.h"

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

/// On threads of its own: the runtime's pool would keep sessions waiting, and its tasks may not throw.
void for_each_in_parallel(size_t count, const std::function<void(size_t)>& body) {
  std::atomic<size_t> next = 0;
  const auto work = [&] {
    try {
      for (size_t i = next++; i < count; i = next++) body(i);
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
                               Target target) {
  if (groups[0].sequence) return schedule_sequence(*groups[0].sequence, groups, machine_for(target));
  Knobs defaults;
  return variants_of(groups[0], ranges, target, defaults);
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

BuiltKernels build_kernels(const LoweredGraph& lowered, Target target, const KernelCache& cache) {
  const std::vector<SizeCheck> ranges = ranges_in(lowered.plan);
  std::vector<KernelKey> keys;
  std::map<std::string, LaunchCode> codes;
  std::vector<size_t> missing;
  for (const PendingLaunch& launch : lowered.launches) {
    keys.push_back(key_of(launch.groups, ranges, target));
    if (codes.contains(keys.back().hash)) continue;
    const std::optional<LaunchCode> cached = cache.find(keys.back().hash);
    codes[keys.back().hash] = cached.value_or(LaunchCode());
    if (!cached) missing.push_back(keys.size() - 1);
  }

  Progress progress(missing.size());
  for_each_in_parallel(missing.size(), [&](size_t i) {
    const auto& [hash, buffers] = keys[missing[i]];
    codes.at(hash) = compile_launch(nests_of(lowered.launches[missing[i]].groups, ranges, target), buffers,
                                    "k" + hash, target);
    cache.store(hash, codes.at(hash));
    progress.count_one();
  });

  BuiltKernels built{.compiled = {lowered.plan},
                     .compiled_count = static_cast<int>(missing.size()),
                     .cached_count = static_cast<int>(codes.size() - missing.size())};
  Plan& plan = built.compiled.plan;
  for (size_t i = 0; i < keys.size(); ++i) {
    const LaunchCode& code = codes.at(keys[i].hash);
    std::vector<Variant>& variants = std::get<Launch>(plan.steps[lowered.launches[i].step]).variants;
    variants = code.variants;
    for (Variant& variant : variants) {
      for (int& buffer : variant.buffers) {
        buffer = lowered.launches[i].positions.at(stage_of(keys[i].buffers[buffer]));
      }
    }
    built.keys.push_back(keys[i].hash);
    built.schedules.push_back(code.rule);
  }
  for (auto& [hash, code] : codes) {
    if (!code.object.empty()) built.compiled.objects.push_back(std::move(code.object));
  }
  plan.target = target;
  plan.symbols = symbols_in(plan);
  plan.is_random = std::erase(plan.symbols, run_number_symbol) > 0;
  return built;
}

std::vector<Array> run_on_host(const Group& group, const std::vector<Array>& inputs,
                               const KernelCache& cache) {
  LoweredGraph alone{.plan = {.steps = {Launch()}}, .launches = {{0, {group}}}};
  const auto add_parameter = [&](const Tensor& buffer, const Shape& shape, bool is_output) {
    alone.launches[0].positions[stage_of(buffer)] = static_cast<int>(alone.plan.parameters.size());
    alone.plan.parameters.push_back({buffer.name(), is_output, buffer.dtype(), shape});
  };
  for (const Tensor& input : group.inputs()) {
    add_parameter(input, inputs[alone.plan.parameters.size()].shape(), /*is_output=*/false);
  }
  for (const Tensor& output : group.outputs()) add_parameter(output, output.shape(), /*is_output=*/true);
  const CompiledPlan compiled = build_kernels(alone, host_target(), cache).compiled;
  return KernelState::make(compiled.plan, compiled.objects.at(0)).run(inputs);
}

}  // namespace opsmith::detail
