// A plan says everything in terms of sizes, and binding it evaluates that once for each set of them:
//
//   n = 8  ->  the checks;  each buffer's bytes;  each launch's variant, tasks and scratch;  the arena
//
// `run` then only walks the steps. When one size changes, as a decoder's length does at each step, only what
// uses it is evaluated again, and that once for all the layers that repeat it: see plan/size_uses.h.

#include "opsmith/runtime/exec/bound_plan.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "opsmith/base/algebra.h"
#include "opsmith/base/interrupts.h"
#include "opsmith/base/text.h"
#include "opsmith/runtime/threads/thread_pool.h"

namespace opsmith::detail {
namespace {

/// Stands in for every empty tensor. A clamped read of one lands on offset 0, and gives 0.
void* no_elements() {
  static uint64_t zero = 0;
  return &zero;
}

int64_t bytes_of(const Buffer& array, const Sizes& sizes) {
  int64_t bytes = size_of(array.dtype);
  for (const Dim& size : array.shape) bytes = checked_multiply(bytes, size.evaluate(sizes));
  return std::max<int64_t>(bytes, 0);  // It can be negative only where a check will stop the run first.
}

void bring_to_host(DeviceRun* device, std::span<const int> buffers) {
  if (device == nullptr) return;
  for (const int buffer : buffers) device->bring_to_host(buffer);
}

void note_written(DeviceRun* device, const Launch& launch, bool on_device) {
  if (device == nullptr) return;
  for (const int buffer : launch.outputs) device->note_written(buffer, on_device);
}

}  // namespace

BoundPlan::BoundPlan(const Plan& plan, const int64_t* values, int threads, Sizes others,
                     const BoundPlan* earlier, const DeviceCode* device, bool leaves_room)
    : plan_(plan),
      device_(device),
      values_(values, values + plan.symbols.size()),
      threads_(threads),
      sizes_(std::move(others)) {
  sizes_[std::string(thread_count_symbol)] = threads;
  if (plan.is_random) {
    sizes_.emplace(run_number_symbol, 0);
    sizes_.emplace(random_seed_symbol, 0);
  }
  for (const std::string& symbol : plan.data_symbols()) sizes_.emplace(symbol, 0);
  for (size_t i = 0; i < plan.symbols.size(); ++i) {
    if (values[i] < 0) fail("size `{}`: got {}, expected at least 0", plan.symbols[i], values[i]);
    sizes_[plan.symbols[i]] = values[i];
  }
  uses_ = earlier != nullptr ? earlier->uses_ : std::make_shared<const SizeUses>(plan, sizes_);
  const SizeUses::Set changed = earlier != nullptr ? SizeUses::changes(earlier->sizes_, sizes_) : 0;
  const auto is_as_before = [&](SizeUses::Set uses) { return earlier != nullptr && (uses & changed) == 0; };
  for (size_t i = 0; i < plan.checks.size(); ++i) {
    if (!is_as_before(uses_->checks[i])) enforce(plan.checks[i], sizes_);
  }
  for (const size_t step : uses_->checking_steps) {
    if (!passes(std::get<SizeCheck>(plan.steps[step]), sizes_)) failing_steps_.insert(step);
  }

  std::vector<int64_t> kind_bytes;
  for (const auto& [first, uses] : uses_->arrays.all) {
    kind_bytes.push_back(is_as_before(uses) ? earlier->bytes_[first]
                                            : bytes_of(plan.array_at(first), sizes_));
  }
  for (const int kind : uses_->arrays.of) bytes_.push_back(kind_bytes[kind]);

  if (earlier != nullptr) route_ = earlier->route_;
  for (const auto& [first, uses] : uses_->launches.all) {
    const size_t kind = work_.size();
    work_.push_back(is_as_before(uses)
                        ? earlier->work_[kind]
                        : std::make_shared<const Work>(work_of(std::get<Launch>(plan.steps[first]))));
    if (earlier != nullptr && work_[kind]->variant != earlier->work_[kind]->variant) route_.reset();
  }
  if (!route_) {
    route_ = std::make_shared<const Route>(
        plan, [&](int step) { return work_[uses_->launches.of[step]]->variant; });
  }
  place_blocks(earlier, leaves_room);
}

void BoundPlan::place_blocks(const BoundPlan* earlier, bool leaves_room) {
  block_bytes_.reserve(route_->lifetimes.size());
  for (size_t i = 0; i < bytes_.size(); ++i) block_bytes_.push_back(route_->is_temporary[i] ? bytes_[i] : 0);
  for (const Route::Call& call : route_->calls) {
    const ParallelLoop& loop = loop_of(call);
    block_bytes_.push_back(
        call.gpu_threads > 0 ? 0
                             : checked_multiply(loop.scratch_bytes, std::min<int64_t>(threads_, loop.tasks)));
  }
  std::vector<Lifetime> blocks = route_->lifetimes;
  const size_t kept = !leaves_room ? 0 : route_ == earlier->route_ ? blocks.size() : bytes_.size();
  for (size_t i = 0; i < blocks.size(); ++i) {
    int64_t& bytes = block_bytes_[i];
    if (blocks[i].last_step < blocks[i].first_step) bytes = 0;
    if (i < kept) {
      bytes = bytes <= earlier->block_bytes_[i] ? earlier->block_bytes_[i] : checked_multiply(bytes, 2);
    }
    blocks[i].bytes = bytes;
  }
  const bool is_as_before =
      earlier != nullptr && route_ == earlier->route_ && block_bytes_ == earlier->block_bytes_;
  arena_ = is_as_before ? earlier->arena_ : std::make_shared<const ArenaLayout>(lay_out(blocks));
}

BoundPlan BoundPlan::after(size_t step, const std::vector<void*>& addresses) const {
  const auto& bind = std::get<BindSizes>(plan_.steps[step]);
  Sizes sizes = sizes_;
  for (const std::string& symbol : plan_.data_symbols(step)) sizes.erase(symbol);
  for (size_t i = 0; i < bind.symbols.size(); ++i) {
    if (bind.symbols[i].empty()) continue;
    const int64_t value = static_cast<const int64_t*>(addresses[bind.buffer])[i];
    if (value < 0) fail("got the size {}, expected at least 0", value);
    sizes[bind.symbols[i]] = value;
  }
  const bool is_in_a_loop =
      std::ranges::any_of(std::span(plan_.steps).subspan(step), [&](const PlanStep& later) {
        const auto* jump = std::get_if<Jump>(&later);
        return jump != nullptr && std::cmp_less_equal(jump->target, step);
      });
  return {plan_, values_.data(), threads_, std::move(sizes), this, device_, is_in_a_loop};
}

void BoundPlan::take_over(const BoundPlan& earlier, size_t step, const std::vector<void*>& from,
                          const std::vector<void*>& to) const {
  for (size_t i = plan_.parameters.size(); i < bytes_.size(); ++i) {
    if (earlier.is_live(i, step) && arena_->offsets[i] && earlier.arena_->offsets[i]) {
      std::memcpy(to[i], from[i], std::min(bytes_[i], earlier.bytes_[i]));
    }
  }
}

bool BoundPlan::is_live(size_t buffer, size_t step) const {
  const Lifetime& block = route_->lifetimes[buffer];
  return std::cmp_less_equal(block.first_step, step) && std::cmp_less_equal(step, block.last_step);
}

BoundPlan::Work BoundPlan::work_of(const Launch& launch) const {
  const std::vector<Variant>& variants = launch.variants;
  size_t chosen = 0;
  while (variants[chosen].device != Device::cpu) {
    size_t last = chosen;
    while (variants[last].continues && variants[last + 1].device != Device::cpu) ++last;
    const auto suits = [&](const Variant& variant) {
      return device_->has(variant) && variant.when.evaluate(sizes_) >= 0;
    };
    const std::span chain = std::span(variants).first(last + 1).subspan(chosen);
    if (device_ != nullptr && std::ranges::all_of(chain, suits)) break;
    chosen = last + 1;
  }
  while (chosen + 1 < variants.size() && variants[chosen].when.evaluate(sizes_) < 0) ++chosen;
  Work work{chosen};
  do {
    const Variant& variant = variants[chosen];
    const int64_t tasks = variant.tasks.evaluate(sizes_);
    work.loops.push_back({Shape(variant.sizes).evaluate(sizes_), tasks,
                          tasks > 0 ? variant.scratch_bytes.evaluate(sizes_) : 0});
  } while (variants[chosen++].continues);
  return work;
}

bool BoundPlan::is_for(const int64_t* values, int threads) const {
  return threads == threads_ && std::equal(values_.begin(), values_.end(), values);
}

void BoundPlan::check_arguments(void* const* arguments) const {
  for (size_t i = 0; i < plan_.parameters.size(); ++i) {
    if (bytes_[i] > 0 && arguments[i] == nullptr) {
      fail("argument `{}`: got a null pointer, expected {} bytes", plan_.parameters[i].name, bytes_[i]);
    }
  }
  refuse_overlaps(plan_, {arguments, plan_.parameters.size()}, bytes_, Sharing::updated_input);
}

void BoundPlan::locate(void* const* arguments, const std::vector<Array>& constants, std::byte* arena,
                       std::vector<void*>& addresses, const DeviceRun* device) const {
  const size_t parameter_count = plan_.parameters.size();
  addresses.assign(bytes_.size(), no_elements());
  for (size_t i = 0; i < bytes_.size(); ++i) {
    if (bytes_[i] <= 0) continue;
    if (i < parameter_count) {
      addresses[i] = arguments[i];
      // The code for an update in place knows only the output.
      const std::optional<int>& input = plan_.parameters[i].updates;
      if (input && arguments[*input] != arguments[i] && bytes_[*input] > 0 &&
          (device == nullptr || device->callers_memory(*input) == nullptr)) {
        std::memcpy(arguments[i], arguments[*input], std::min(bytes_[*input], bytes_[i]));
      }
    } else if (const std::optional<int64_t>& offset = arena_->offsets[i]) {
      addresses[i] = arena + *offset;
    } else if (const std::optional<int>& constant = plan_.buffers[i - parameter_count].constant) {
      addresses[i] = constants[*constant].bytes();
    }
  }
}

void BoundPlan::run_call(size_t number, const TaskFunction* functions, const std::vector<void*>& addresses,
                         std::byte* arena, DeviceRun* device) const {
  const Route::Call& call = route_->calls[number];
  const ParallelLoop& loop = loop_of(call);
  const std::span used = std::span(route_->buffers).subspan(call.first_buffer, call.buffer_count);
  if (device != nullptr && call.gpu_threads > 0) {
    device->launch(call.function, {loop.tasks, call.gpu_threads, loop.scratch_bytes}, used, loop.sizes);
    return;
  }
  bring_to_host(device, used);
  thread_local std::vector<void*> buffers;
  buffers.clear();
  for (const int buffer : used) buffers.push_back(addresses[buffer]);
  void* const* const pointers = buffers.data();
  std::byte* const scratch = arena + arena_->offsets[bytes_.size() + number].value_or(0);
  const TaskFunction function = call.routine != nullptr ? call.routine : functions[call.function];
  parallel_for(loop.tasks, threads_, [&](int64_t task, int thread) {
    function(pointers, loop.sizes.data(), scratch + (thread * loop.scratch_bytes), task);
  });
}

/// The caller then has the outputs, and the host all that the rest of the run would need.
BoundPlan::Halt BoundPlan::halt(Halt::Reason reason, size_t step, DeviceRun* device) const {
  for (int i = 0; device != nullptr && i < std::ssize(bytes_); ++i) {
    if (i < std::ssize(plan_.parameters)) {
      device->deliver(i, reason == Halt::Reason::finished);
    } else if (is_live(i, step)) {
      device->bring_to_host(i);
    }
  }
  return {reason, step};
}

BoundPlan::Halt BoundPlan::run(const TaskFunction* functions, const std::vector<void*>& addresses,
                               std::byte* arena, DeviceRun* device, const Observer& observe,
                               size_t first_step) const {
  if (device != nullptr) device->start(bytes_, addresses, *arena_, /*resumes=*/first_step > 0);
  const auto on_host = [&](int buffer) {
    bring_to_host(device, {&buffer, 1});
    return addresses[buffer];
  };
  const auto is_true = [&](int buffer) { return *static_cast<const uint8_t*>(on_host(buffer)) != 0; };
  const auto goes_on = [&](const Launch& launch, bool is_done) {
    if (!observe) return true;
    bring_to_host(device, launch.inputs);
    bring_to_host(device, launch.outputs);
    if (is_done) note_written(device, launch, /*on_device=*/false);  // The callback may change them.
    return observe(launch, is_done);
  };
  for (size_t next = first_step; next < plan_.steps.size();) {
    const size_t step = next++;
    if (const auto* launch = std::get_if<Launch>(&plan_.steps[step])) {
      check_for_stop();
      if (!goes_on(*launch, /*is_done=*/false)) return {Halt::Reason::stopped};
      for (size_t call = route_->first_call[step]; call < route_->first_call[step + 1]; ++call) {
        run_call(call, functions, addresses, arena, device);
      }
      note_written(device, *launch, route_->calls[route_->first_call[step]].gpu_threads > 0);
      const std::optional<Assertion>& assertion = launch->assertion;
      if (assertion && !is_true(assertion->buffer)) throw Error(assertion->failure);
      if (!goes_on(*launch, /*is_done=*/true)) return {Halt::Reason::stopped};
    } else if (const auto* jump = std::get_if<Jump>(&plan_.steps[step])) {
      if (!jump->unless || !is_true(*jump->unless)) next = jump->target;
      if (next <= step) check_for_interrupt();
    } else if (const auto* bind = std::get_if<BindSizes>(&plan_.steps[step])) {
      const auto* values = static_cast<const int64_t*>(on_host(bind->buffer));
      for (const std::string& symbol : bind->symbols) {
        if (!symbol.empty() && sizes_.at(symbol) != *values) {
          return halt(Halt::Reason::new_sizes, step, device);
        }
        ++values;
      }
    } else if (failing_steps_.contains(step)) {
      enforce(std::get<SizeCheck>(plan_.steps[step]), sizes_);
    }
  }
  return halt(Halt::Reason::finished, plan_.steps.size(), device);
}

}  // namespace opsmith::detail
