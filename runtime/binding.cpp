#include "opsmith/runtime/binding.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "opsmith/base/algebra.h"
#include "opsmith/base/interrupts.h"
#include "opsmith/base/text.h"
#include "opsmith/runtime/routines.h"
#include "opsmith/runtime/thread_pool.h"

namespace opsmith::detail {
namespace {

void use(Lifetime& block, int step) {
  block.first_step = std::min(block.first_step, step);
  block.last_step = std::max(block.last_step, step);
}

/// What a loop takes from before it has to last through all of its turns.
void extend_over_loop(std::vector<Lifetime>& blocks, int first_step, int last_step) {
  for (Lifetime& block : blocks) {
    if (block.first_step < first_step && block.last_step >= first_step) use(block, last_step);
  }
}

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

bool takes_the_same_room(const Lifetime& a, const Lifetime& b) {
  return a.first_step == b.first_step && a.last_step == b.last_step &&
         (a.bytes == b.bytes || a.last_step < a.first_step);
}

bool is_true(const void* address) { return *static_cast<const uint8_t*>(address) != 0; }

}  // namespace

Binding::Binding(const Plan& plan, const int64_t* values, int threads, Sizes others, const Binding* earlier)
    : plan_(plan),
      values_(values, values + plan.symbols.size()),
      threads_(threads),
      sizes_(std::move(others)),
      loops_(plan.steps.size()),
      first_scratch_(plan.steps.size()),
      failures_(plan.steps.size()) {
  sizes_[std::string(thread_count_symbol)] = threads;
  if (plan.is_random) sizes_.emplace(run_number_symbol, 0);
  for (const std::string& symbol : plan.data_symbols()) sizes_.emplace(symbol, 0);
  for (size_t i = 0; i < plan.symbols.size(); ++i) {
    if (values[i] < 0) fail("size `{}`: got {}, expected at least 0", plan.symbols[i], values[i]);
    sizes_[plan.symbols[i]] = values[i];
  }
  if (earlier != nullptr) {
    uses_ = earlier->uses_ ? earlier->uses_ : std::make_shared<const SizeUses>(plan, sizes_);
  }
  const SizeUses::Set changed = earlier != nullptr ? SizeUses::changes(earlier->sizes_, sizes_) : 0;
  const auto is_as_before = [&](const std::vector<SizeUses::Set> SizeUses::* part, size_t i) {
    return earlier != nullptr && (((*uses_).*part)[i] & changed) == 0;
  };
  for (size_t i = 0; i < plan.checks.size(); ++i) {
    if (!is_as_before(&SizeUses::checks, i)) enforce(plan.checks[i], sizes_);
  }

  std::vector<Lifetime>& blocks = lifetimes_;
  const size_t parameter_count = plan.parameters.size();
  for (size_t i = 0; i < parameter_count + plan.buffers.size(); ++i) {
    bytes_.push_back(is_as_before(&SizeUses::arrays, i)
                         ? earlier->bytes_[i]
                         : bytes_of(plan.array_at(static_cast<int>(i)), sizes_));
    const bool is_temporary = i >= parameter_count && !plan.buffers[i - parameter_count].constant;
    blocks.push_back({is_temporary ? bytes_.back() : 0, INT32_MAX, 0});
  }

  size_t first_function = 0;
  for (int step = 0; step < std::ssize(plan.steps); ++step) {
    if (const auto* launch = std::get_if<Launch>(&plan.steps[step])) {
      loops_[step] = is_as_before(&SizeUses::steps, step)
                         ? earlier->loops_[step]
                         : std::make_shared<const Loops>(loops_of(*launch, first_function));
      note_uses(*launch, step);
      first_function += launch->variants.size();
    } else if (const auto* jump = std::get_if<Jump>(&plan.steps[step])) {
      if (jump->unless) use(blocks[*jump->unless], step);
      if (jump->target <= step) extend_over_loop(blocks, jump->target, step);
    } else if (const auto* bind = std::get_if<BindSizes>(&plan.steps[step])) {
      use(blocks[bind->buffer], step);
    } else {
      try {
        enforce(std::get<SizeCheck>(plan.steps[step]), sizes_);
      } catch (const Error& error) {
        failures_[step] = error;
      }
    }
  }
  arena_ = earlier != nullptr && std::ranges::equal(blocks, earlier->lifetimes_, takes_the_same_room)
               ? earlier->arena_
               : lay_out(blocks);
}

Binding Binding::after(size_t step, const std::vector<void*>& addresses) const {
  const auto& bind = std::get<BindSizes>(plan_.steps[step]);
  Sizes sizes = sizes_;
  for (const std::string& symbol : plan_.data_symbols(step)) sizes.erase(symbol);
  for (size_t i = 0; i < bind.symbols.size(); ++i) {
    if (bind.symbols[i].empty()) continue;
    const int64_t value = static_cast<const int64_t*>(addresses[bind.buffer])[i];
    if (value < 0) fail("got the size {}, expected at least 0", value);
    sizes[bind.symbols[i]] = value;
  }
  return with(sizes);
}

void Binding::take_over(const Binding& earlier, size_t step, const std::vector<void*>& from,
                        const std::vector<void*>& to) const {
  for (size_t i = plan_.parameters.size(); i < bytes_.size(); ++i) {
    const Lifetime& block = earlier.lifetimes_[i];
    if (std::cmp_greater(block.first_step, step) || std::cmp_less(block.last_step, step)) continue;
    if (arena_.offsets[i] && earlier.arena_.offsets[i]) {
      std::memcpy(to[i], from[i], std::min(bytes_[i], block.bytes));
    }
  }
}

Binding::Loops Binding::loops_of(const Launch& launch, size_t first_function) const {
  const std::vector<Variant>& variants = launch.variants;
  size_t chosen = 0;
  while (chosen + 1 < variants.size() && variants[chosen].when.evaluate(sizes_) < 0) ++chosen;
  Loops loops;
  do {
    const Variant& variant = variants[chosen];
    const int64_t tasks = variant.tasks.evaluate(sizes_);
    loops.push_back({&variant, first_function + chosen, find_routine(variant.function),
                     Shape(variant.sizes).evaluate(sizes_), tasks,
                     tasks > 0 ? variant.scratch_bytes.evaluate(sizes_) : 0});
  } while (variants[chosen++].continues);
  return loops;
}

void Binding::note_uses(const Launch& launch, int step) {
  std::vector<Lifetime>& blocks = lifetimes_;
  first_scratch_[step] = blocks.size();
  for (const ParallelLoop& loop : *loops_[step]) {
    for (const int buffer : loop.variant->buffers) use(blocks[buffer], step);
    blocks.push_back(
        {checked_multiply(loop.scratch_bytes, std::min<int64_t>(threads_, loop.tasks)), step, step});
  }
  // A callback is shown these, even if the chosen code has no use for one.
  for (const int buffer : launch.inputs) use(blocks[buffer], step);
  for (const int buffer : launch.outputs) use(blocks[buffer], step);
}

bool Binding::is_for(const int64_t* values, int threads) const {
  return threads == threads_ && std::equal(values_.begin(), values_.end(), values);
}

void Binding::check_arguments(void* const* arguments) const {
  const auto begin = [&](size_t i) { return reinterpret_cast<uintptr_t>(arguments[i]); };
  for (size_t i = 0; i < plan_.parameters.size(); ++i) {
    const Parameter& parameter = plan_.parameters[i];
    if (bytes_[i] == 0) continue;
    if (arguments[i] == nullptr) {
      fail("argument `{}`: got a null pointer, expected {} bytes", parameter.name, bytes_[i]);
    }
    for (size_t j = 0; parameter.is_output && j < i; ++j) {
      if (parameter.updates == static_cast<int>(j) && arguments[i] == arguments[j]) continue;
      if (bytes_[j] > 0 && begin(i) < begin(j) + bytes_[j] && begin(j) < begin(i) + bytes_[i]) {
        fail("argument `{}`: got memory that overlaps `{}`, expected an output to have its own",
             parameter.name, plan_.parameters[j].name);
      }
    }
  }
}

void Binding::locate(void* const* arguments, const std::vector<Array>& constants, std::byte* arena,
                     std::vector<void*>& addresses) const {
  const size_t parameter_count = plan_.parameters.size();
  addresses.assign(bytes_.size(), no_elements());
  for (size_t i = 0; i < bytes_.size(); ++i) {
    if (bytes_[i] <= 0) continue;
    if (i < parameter_count) {
      addresses[i] = arguments[i];
      // The code for an update in place knows only the output.
      const std::optional<int>& input = plan_.parameters[i].updates;
      if (input && arguments[*input] != arguments[i] && bytes_[*input] > 0) {
        std::memcpy(arguments[i], arguments[*input], std::min(bytes_[*input], bytes_[i]));
      }
    } else if (const std::optional<int>& constant = plan_.buffers[i - parameter_count].constant) {
      addresses[i] = constants[*constant].bytes();
    } else if (const std::optional<int64_t>& offset = arena_.offsets[i]) {
      addresses[i] = arena + *offset;
    }
  }
}

void Binding::run_loop(const ParallelLoop& loop, const TaskFunction* functions,
                       const std::vector<void*>& addresses, std::byte* scratch) const {
  thread_local std::vector<void*> buffers;
  buffers.clear();
  for (const int buffer : loop.variant->buffers) buffers.push_back(addresses[buffer]);
  void* const* const pointers = buffers.data();

  const TaskFunction function = loop.routine != nullptr ? loop.routine : functions[loop.function];
  parallel_for(loop.tasks, threads_, [&](int64_t task, int thread) {
    function(pointers, loop.sizes.data(), scratch + (thread * loop.scratch_bytes), task);
  });
}

Binding::Halt Binding::run(const TaskFunction* functions, const std::vector<void*>& addresses,
                           std::byte* arena, const Observer& observe, size_t first_step) const {
  for (size_t next = first_step; next < plan_.steps.size();) {
    const size_t step = next++;
    if (const auto* launch = std::get_if<Launch>(&plan_.steps[step])) {
      if (observe && !observe(*launch, /*is_done=*/false)) return {Halt::Reason::stopped};
      size_t block = first_scratch_[step];
      for (const ParallelLoop& loop : *loops_[step]) {
        run_loop(loop, functions, addresses, arena + arena_.offsets[block++].value_or(0));
      }
      const std::optional<Verdict>& verdict = launch->verdict;
      if (verdict && !is_true(addresses[verdict->buffer])) throw Error(verdict->failure);
      if (observe && !observe(*launch, /*is_done=*/true)) return {Halt::Reason::stopped};
    } else if (const auto* jump = std::get_if<Jump>(&plan_.steps[step])) {
      if (!jump->unless || !is_true(addresses[*jump->unless])) next = jump->target;
      if (next <= step) check_for_interrupt();
    } else if (const auto* bind = std::get_if<BindSizes>(&plan_.steps[step])) {
      const auto* values = static_cast<const int64_t*>(addresses[bind->buffer]);
      for (const std::string& symbol : bind->symbols) {
        if (!symbol.empty() && sizes_.at(symbol) != *values) return {Halt::Reason::new_sizes, step};
        ++values;
      }
    } else if (const std::optional<Error>& failure = failures_[step]) {
      throw Error(*failure);
    }
  }
  return {Halt::Reason::finished};
}

}  // namespace opsmith::detail
