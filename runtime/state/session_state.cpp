#include "opsmith/runtime/state/session_state.h"

#include <algorithm>
#include <utility>

#include "opsmith/base/text.h"
#include "opsmith/runtime/exec/memory_pool.h"
#include "opsmith/runtime/exec/seeds.h"
#include "opsmith/runtime/threads/thread_pool.h"

namespace opsmith::detail {
namespace {

/// Its device is then one that can be used.
Context completed(Context context, const Model& model) {
  if (context.thread_num < 0 || context.thread_num > max_threads) {
    fail("thread_num: got {}, expected 1 to {}, or 0 for the default", context.thread_num, max_threads);
  }
  if (context.thread_num == 0) context.thread_num = thread_count();
  if (context.device == Device::cpu) return context;
  const Gpu gpu(context.device, context.device_id);
  try {
    model->code_on(gpu);
  } catch (const Error& error) {
    if (context.requires_device) fail("{} is required, but {}", to_string(gpu), error.message());
    warn_of_fallback(gpu, error);
    context.device = Device::cpu;
  }
  return context;
}

void refuse_new_constants(const Parameter& input, const std::vector<int64_t>& shape) {
  if (shape.size() != input.shape.size() ||
      std::ranges::any_of(shape, [](int64_t size) { return size < 0; })) {
    fail("got the shape {}, expected {} sizes from 0 up, for {}", Shape(shape), input.shape.size(),
         input.shape);
  }
  Shape symbolic = input.shape;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (symbolic[axis].is_constant() && symbolic[axis] != shape[axis]) {
      symbolic[axis] = Dim(formatted("n{}", axis));
    }
  }
  if (symbolic == input.shape) return;
  fail(
      "got the shape {0}, expected {1}, whose sizes were compiled as constants; to vary them, compile with "
      "the shape {2} for `{3}`, in CompileOptions::shapes or --shape",
      Shape(shape), input.shape, symbolic, input.name);
}

/// A check that ties a symbol to one value is the mark of a graph that was written for one size.
void enforce_with_advice(const SizeCheck& check, const Sizes& sizes) {
  try {
    enforce(check, sizes);
  } catch (const Error& error) {
    if (check.relation != SizeCheck::Relation::equal ||
        !(check.got.is_constant() || check.expected.is_constant())) {
      throw;
    }
    fail("{}; a constant there pins this size, so build or export the graph with dynamic shapes",
         error.what());
  }
}

std::string describe_placement(const Plan& plan, const BoundPlan& bound_plan) {
  std::string text =
      formatted("#Plan   : {}, {} threads\n#Arena  : {} bytes\n", plan.target,
                bound_plan.sizes().find(thread_count_symbol)->second, bound_plan.arena().bytes);
  for (const std::string& symbol : plan.symbols) {
    text += formatted("#Size   : {} = {}\n", symbol, bound_plan.sizes().at(symbol));
  }
  text += "\nbuffers {\n";
  for (int i = 0; i < std::ssize(plan.parameters) + std::ssize(plan.buffers); ++i) {
    const Buffer array = plan.array_at(i);
    const std::optional<int64_t>& offset = bound_plan.arena().offsets[i];
    text += formatted("  ${}({}): <{}> {}\n", i, array.name,
                      to_string(array.dtype, array.shape.evaluate(bound_plan.sizes())),
                      i < std::ssize(plan.parameters) ? "argument"
                      : array.constant                ? "constant"
                      : offset                        ? formatted("at {}", *offset)
                                                      : "not needed");
  }
  return formatted("{}}}\n\nsteps {{\n{}}}\n", text, describe_steps(plan));
}

StepInfo info_of(const SessionState& session, const Launch& launch) {
  const auto named = [&](int position, bool is_writable) -> NamedArray {
    const Buffer array = session.plan.array_at(position);
    const std::vector<int64_t> shape = array.shape.evaluate(session.bound_plan->sizes());
    void* const address = session.addresses[position];
    return {array.name, is_writable ? Array::view(array.dtype, shape, address)
                                    : Array::view(array.dtype, shape, static_cast<const void*>(address))};
  };
  StepInfo info{.name = launch.name,
                .nodes = launch.nodes,
                .source = launch.source,
                .operations = launch.operations.evaluate(session.bound_plan->sizes())};
  for (const int position : launch.inputs) info.inputs.push_back(named(position, false));
  for (const int position : launch.outputs) info.outputs.push_back(named(position, true));
  return info;
}

bool call_back(const StepCallback& callback, const SessionState& session, const Launch& launch,
               bool is_done) {
  const auto blame = [&](const char* what) {
    return Error(formatted("the callback {} the step of the nodes [{}] ({}) threw: {}",
                           is_done ? "after" : "before", joined(launch.nodes), launch.source, what));
  };
  try {
    return !callback || callback(info_of(session, launch));
  } catch (const std::exception& error) {
    throw blame(error.what());
  } catch (...) {
    throw blame("something that is no std::exception");
  }
}

}  // namespace

Turn::Turn(SessionState& session) : is_busy_(session.is_busy) {
  if (is_busy_.exchange(true, std::memory_order_acquire)) {
    fail("the session is running, expected it to be idle; each thread needs a session of its own");
  }
}

SessionState::SessionState(const Model& model, const Context& wanted)
    : model(model),
      context(completed(wanted, model)),
      code(model->loaded_plan(context.device)),
      plan(*code.plan) {
  for (const Parameter& parameter : plan.parameters) {
    Slot& slot = slots.emplace_back();
    for (const Dim& size : parameter.shape) slot.shape.push_back(size.constant().value_or(-1));
  }
  if (context.device != Device::cpu) {
    device = std::make_unique<DeviceRun>(plan, model->code_on({context.device, context.device_id}),
                                         context.cuda_stream);
  }
  if (plan.symbols.empty()) resize({}, {});
}

std::string SessionState::describe(size_t position) const {
  const Parameter& parameter = plan.parameters[position];
  return formatted("{} `{}` ({})", parameter.is_output ? "output" : "input", parameter.name,
                   model->ports[position].source);
}

const BoundPlan& SessionState::sized() const {
  if (!bound_plan) {
    fail("got no values for the symbolic sizes [{}], expected a call of resize first", joined(plan.symbols));
  }
  return *bound_plan;
}

const Array& SessionState::array_at(size_t position) {
  Slot& slot = slots[position];
  if (slot.array) return *slot.array;
  if (!plan.parameters[position].shape.is_constant()) sized();
  is_located = false;
  return slot.array.emplace(plan.parameters[position].dtype, slot.shape, Location::unknown());
}

void SessionState::resize(const std::map<std::string, std::vector<int64_t>>& shapes, Sizes sizes) {
  for (const auto& [name, value] : sizes) {
    if (std::ranges::count(plan.symbols, name) == 0) {
      fail("got a value for the size `{}`, expected only [{}]", name, joined(plan.symbols));
    }
  }
  Sizes kept = bound_plan ? bound_plan->sizes() : Sizes();
  std::vector<Array> models;  // Only their types are looked at.
  models.reserve(shapes.size());
  std::vector<TypedArray> typed;
  std::vector<std::string> names;
  for (size_t i = 0; i < slots.size() && !plan.parameters[i].is_output; ++i) {
    const Parameter& input = plan.parameters[i];
    const auto given = shapes.find(input.name);
    if (given == shapes.end()) continue;
    names.push_back(describe(i));
    blaming(Location::unknown(), names.back(), [&] { refuse_new_constants(input, given->second); });
    models.push_back(
        Array::view(input.dtype, given->second, static_cast<const void*>(this), Location::unknown()));
    typed.push_back({input.name, input.dtype, &input.shape, &models.back()});
    for (const Dim& size : input.shape) {
      for (const std::string& symbol : size.symbols()) kept.erase(symbol);
    }
  }
  if (!typed.empty()) {
    sizes = blaming(Location::unknown(), joined(names), [&] { return bind_sizes(typed, sizes); });
  }
  sizes.merge(kept);

  std::vector<int64_t> values;
  for (const std::string& symbol : plan.symbols) {
    if (!sizes.contains(symbol)) {
      fail("got no value for the size `{}`, expected a shape that has it, or an entry in `sizes`", symbol);
    }
    values.push_back(sizes[symbol]);
  }
  if (bound_plan && bound_plan->is_for(values.data(), context.thread_num)) return;
  std::unique_ptr<const BoundPlan> resized;
  try {
    resized = std::make_unique<const BoundPlan>(plan, values.data(), context.thread_num, Sizes(),
                                                bound_plan.get(), device ? &device->code() : nullptr);
  } catch (const Error&) {
    for (const SizeCheck& check : plan.checks) enforce_with_advice(check, sizes);
    throw;
  }
  if (const std::filesystem::path& file = model->execute_ir_file; !file.empty()) {
    write_files(file.parent_path(), {{file.filename(), describe_placement(plan, *resized)}});
  }

  adopt(std::move(resized));
}

void SessionState::adopt(std::unique_ptr<const BoundPlan> next) {
  std::vector<std::vector<int64_t>> shapes(slots.size());
  for (size_t i = 0; i < slots.size(); ++i) {
    const Shape& shape = plan.parameters[i].shape;
    shapes[i] =
        i > 0 && shape == plan.parameters[i - 1].shape ? shapes[i - 1] : shape.evaluate(next->sizes());
    // A size that waits for data may be nonsense until then.
    for (int64_t& size : shapes[i]) size = std::max<int64_t>(size, 0);
  }
  bound_plan = std::move(next);
  is_located = false;
  for (size_t i = 0; i < slots.size(); ++i) {
    if (shapes[i] != slots[i].shape) slots[i] = {std::move(shapes[i])};
  }
}

void SessionState::empty_slots() {
  for (Slot& slot : slots) slot = {std::move(slot.shape)};
  is_located = false;
}

void SessionState::locate(std::byte* arena) {
  if (is_located && arena == located_arena) return;
  if (!is_located) {
    arguments.clear();
    for (size_t i = 0; i < slots.size(); ++i) {
      if (!plan.parameters[i].is_output && !slots[i].array) {
        fail("{} is unset, expected {}; set it, bind it, or write to its data", describe(i),
             to_string(plan.parameters[i].dtype, slots[i].shape));
      }
      arguments.push_back(array_at(i).bytes());
    }
    std::vector<const DeviceArray*> callers;
    for (size_t i = 0; device && i < slots.size(); ++i) {
      const std::optional<DeviceArray>& bound = slots[i].on_device;
      callers.push_back(bound ? &*bound : nullptr);
    }
    bound_plan->check_arguments(arguments.data());
    if (device) device->use_callers_memory(callers);
  }
  bound_plan->locate(arguments.data(), model->constants, arena, addresses, device.get());
  located_arena = arena;
  // Locating copies each input that an output takes over, so that has to be done for every run.
  is_located =
      std::ranges::none_of(plan.parameters, [](const Parameter& each) { return each.updates.has_value(); });
}

bool SessionState::run(const StepCallback& before, const StepCallback& after) {
  if (!device) return run_steps(before, after);
  bool has_finished = false;
  device->while_borrowing([&] { has_finished = run_steps(before, after); });
  return has_finished;
}

bool SessionState::run_steps(const StepCallback& before, const StepCallback& after) {
  sized();
  if (plan.is_random) {
    Sizes sizes = bound_plan->sizes();
    sizes[std::string(run_number_symbol)] = model->run_count++;
    sizes[std::string(random_seed_symbol)] = next_seed();
    adopt(std::make_unique<const BoundPlan>(bound_plan->with(sizes)));
  }
  std::optional<MemoryPool::Loan> arenas[2];  // The second is for moving to, when data changes a size.
  int current = 0;
  locate(arenas[current].emplace(*context.allocator, bound_plan->arena().bytes).memory());
  std::optional<CoreBinding> for_this_run;
  if (context.cpu_bind_mode != CpuBindMode::no_bind && !cores) {
    for_this_run.emplace(context.cpu_bind_mode, context.thread_num);
  }
  BoundPlan::Observer observe;
  if (before || after) {
    observe = [&](const Launch& launch, bool is_done) {
      return call_back(is_done ? after : before, *this, launch, is_done);
    };
  }
  for (size_t next = 0;;) {
    const auto [reason, step] =
        bound_plan->run(code.functions.data(), addresses, located_arena, device.get(), observe, next);
    if (reason != BoundPlan::Halt::Reason::new_sizes) return reason == BoundPlan::Halt::Reason::finished;
    if (device) device->wait();  // An output that changes its shape lets go of its array.
    const BoundPlan earlier = *bound_plan;
    const std::vector<void*> earlier_addresses = addresses;
    try {
      adopt(std::make_unique<const BoundPlan>(earlier.after(step, addresses)));
      // A loop may resize an output in each iteration, long before it is written.
      for (size_t i = 0; i < slots.size(); ++i) {
        if (slots[i].array || !plan.parameters[i].is_output) continue;
        slots[i].array = Array::uninitialised(plan.parameters[i].dtype, slots[i].shape, Location::unknown());
      }
      locate(bound_plan->has_the_arena_of(earlier)
                 ? located_arena
                 : arenas[1 - current].emplace(*context.allocator, bound_plan->arena().bytes).memory());
    } catch (const Error& error) {
      adopt(
          std::make_unique<const BoundPlan>(earlier));  // The next run must not start from sizes that failed.
      fail("{}: {}", std::get<BindSizes>(plan.steps[step]).subject, error.what());
    }
    next = step + 1;
    if (bound_plan->has_the_arena_of(earlier)) continue;
    bound_plan->take_over(earlier, step, earlier_addresses, addresses);
    arenas[std::exchange(current, 1 - current)].reset();
  }
}

}  // namespace opsmith::detail
