#include "opsmith/runtime/executor.h"

#include <algorithm>
#include <cstring>

#include "opsmith/base/algebra.h"
#include "opsmith/base/text.h"
#include "opsmith/runtime/arena.h"
#include "opsmith/runtime/routines.h"
#include "opsmith/runtime/thread_pool.h"

namespace opsmith::detail {

struct Executor::Binding {
  struct BoundLaunch {
    const Variant* variant;
    size_t function;
    TaskFunction routine;
    std::vector<int64_t> sizes;
    int64_t tasks;
    int64_t scratch_bytes;
    size_t scratch_block;
  };

  Binding(const Plan& plan, const int64_t* values, int threads);

  std::vector<int64_t> values;
  int threads;
  std::vector<int64_t> parameter_bytes;
  std::vector<BoundLaunch> launches;
  ArenaLayout arena;  // The temporaries, then each launch's scratch.
};

Executor::Binding::Binding(const Plan& plan, const int64_t* values, int threads)
    : values(values, values + plan.symbols.size()), threads(threads) {
  Sizes sizes = {{std::string(thread_count_symbol), threads}};
  for (size_t i = 0; i < plan.symbols.size(); ++i) {
    if (values[i] < 0) fail("size `{}`: got {}, expected at least 0", plan.symbols[i], values[i]);
    sizes[plan.symbols[i]] = values[i];
  }
  for (const SizeCheck& check : plan.checks) enforce(check, sizes);
  for (const Parameter& parameter : plan.parameters) {
    const Dim bytes = parameter.stored_shape().element_count() * size_of(parameter.stored_dtype());
    parameter_bytes.push_back(bytes.evaluate(sizes));
  }

  std::vector<Block> blocks;
  blocks.reserve(plan.temporary_bytes.size() + plan.launches.size());
  for (const Dim& bytes : plan.temporary_bytes) blocks.push_back({bytes.evaluate(sizes), INT32_MAX, 0});
  size_t first_function = 0;
  for (int step = 0; step < std::ssize(plan.launches); ++step) {
    const std::vector<Variant>& variants = plan.launches[step].variants;
    const auto variant = std::find_if(variants.begin(), variants.end() - 1,
                                      [&](const Variant& each) { return each.when.evaluate(sizes) >= 0; });
    for (const int buffer : variant->buffers) {
      if (buffer < std::ssize(plan.parameters)) continue;
      Block& block = blocks[buffer - plan.parameters.size()];
      block.first_step = std::min(block.first_step, step);
      block.last_step = step;
    }
    const int64_t tasks = variant->tasks.evaluate(sizes);
    const int64_t scratch_bytes = tasks > 0 ? variant->scratch_bytes.evaluate(sizes) : 0;
    launches.push_back({&*variant, first_function + (variant - variants.begin()),
                        find_routine(variant->function), Shape(variant->sizes).evaluate(sizes), tasks,
                        scratch_bytes, blocks.size()});
    first_function += variants.size();
    blocks.push_back({checked_multiply(scratch_bytes, std::min<int64_t>(threads, tasks)), step, step});
  }
  arena = lay_out(blocks);
}

namespace {

void check_pointers(const Plan& plan, void* const* arguments, const std::vector<int64_t>& bytes) {
  const auto begin = [&](size_t i) { return reinterpret_cast<uintptr_t>(arguments[i]); };
  for (size_t i = 0; i < bytes.size(); ++i) {
    const Parameter& parameter = plan.parameters[i];
    if (bytes[i] == 0) continue;
    if (arguments[i] == nullptr) {
      fail("argument `{}`: got a null pointer, expected {} bytes", parameter.name, bytes[i]);
    }
    for (size_t j = 0; parameter.is_output && j < i; ++j) {
      if (parameter.updates == static_cast<int>(j) && arguments[i] == arguments[j]) continue;
      if (bytes[j] > 0 && begin(i) < begin(j) + bytes[j] && begin(j) < begin(i) + bytes[i]) {
        fail("argument `{}`: got memory that overlaps `{}`, expected an output to have its own",
             parameter.name, plan.parameters[j].name);
      }
    }
  }
}

/// The code for an update in place knows only the output, so that has to start as the input.
void copy_updated_inputs(const Plan& plan, void* const* arguments, const std::vector<int64_t>& bytes) {
  for (size_t i = 0; i < bytes.size(); ++i) {
    const std::optional<int>& input = plan.parameters[i].updates;
    if (input && bytes[i] > 0 && arguments[*input] != arguments[i]) {
      std::memcpy(arguments[i], arguments[*input], bytes[i]);
    }
  }
}

/// Stands in for every empty tensor. A clamped read of one lands on offset 0, and gives 0.
void* no_elements() {
  static uint64_t zero = 0;
  return &zero;
}

}  // namespace

std::shared_ptr<const Executor::Binding> Executor::binding_for(const int64_t* sizes) const {
  const int threads = thread_count();
  const std::scoped_lock lock(mutex_);
  if (!last_binding_ || last_binding_->threads != threads ||
      !std::equal(last_binding_->values.begin(), last_binding_->values.end(), sizes)) {
    last_binding_ = std::make_shared<const Binding>(plan_, sizes, threads);
  }
  return last_binding_;
}

void Executor::run(const TaskFunction* functions, void* const* arguments, const int64_t* sizes) const {
  const std::shared_ptr<const Binding> binding = binding_for(sizes);
  check_pointers(plan_, arguments, binding->parameter_bytes);
  std::byte* const arena = thread_arena(binding->arena.bytes);
  copy_updated_inputs(plan_, arguments, binding->parameter_bytes);
  const auto address_of = [&](size_t buffer) -> void* {
    if (buffer < plan_.parameters.size()) {
      return binding->parameter_bytes[buffer] > 0 ? arguments[buffer] : no_elements();
    }
    const std::optional<int64_t>& offset = binding->arena.offsets[buffer - plan_.parameters.size()];
    return offset ? arena + *offset : no_elements();
  };

  thread_local std::vector<void*> buffers;
  for (size_t step = 0; step < plan_.launches.size(); ++step) {
    const Binding::BoundLaunch& launch = binding->launches[step];
    buffers.clear();
    for (const int buffer : launch.variant->buffers) buffers.push_back(address_of(buffer));
    void* const* const pointers = buffers.data();
    std::byte* const scratch = arena + binding->arena.offsets[launch.scratch_block].value_or(0);
    const TaskFunction function = launch.routine != nullptr ? launch.routine : functions[launch.function];
    parallel_for(launch.tasks, binding->threads, [&](int64_t task, int thread) {
      function(pointers, launch.sizes.data(), scratch + (thread * launch.scratch_bytes), task);
    });
    const std::optional<Verdict>& verdict = plan_.launches[step].verdict;
    if (verdict && *static_cast<const uint8_t*>(address_of(verdict->buffer)) == 0) {
      throw Error(verdict->failure);
    }
  }
}

void require_runs_here(Target target) {
  if (!runs_here(target)) {
    fail("got code for {}, expected code that this CPU ({}) runs; build it again with that target", target,
         host_target());
  }
}

}  // namespace opsmith::detail
