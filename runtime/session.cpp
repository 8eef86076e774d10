#include "opsmith/runtime/session.h"

#include <algorithm>
#include <cstring>

#include "opsmith/base/text.h"
#include "opsmith/runtime/state/session_state.h"

namespace opsmith {

using namespace detail;

namespace {

void check_type(const SessionState& session, size_t position, const Array& array) {
  const Parameter& parameter = session.plan.parameters[position];
  const Slot& slot = session.slots[position];
  if (parameter.is_output && !array.is_writable()) {
    fail("{}: got a view of const memory, expected a writable array", session.describe(position));
  }
  if (array.dtype() == parameter.dtype && array.shape() == slot.shape) return;
  const bool may_resize = array.dtype() == parameter.dtype && !parameter.shape.is_constant();
  fail("{}: got {}, expected {}{}", session.describe(position), array, to_string(parameter.dtype, slot.shape),
       may_resize ? formatted("; it was compiled as {}, so call resize first", parameter.shape) : "");
}

const char* kind_name(bool is_output) { return is_output ? "output" : "input"; }

}  // namespace

const std::string& SessionTensor::name() const { return session_->plan.parameters[position_].name; }
DType SessionTensor::dtype() const { return session_->plan.parameters[position_].dtype; }
Format SessionTensor::format() const { return session_->plan.parameters[position_].format; }
std::vector<int64_t> SessionTensor::shape() const { return session_->slots[position_].shape; }
size_t SessionTensor::byte_size(Location caller) const { return size(caller) * size_of(dtype()); }

int64_t SessionTensor::size(Location caller) const {
  const Dim count = session_->plan.parameters[position_].shape.element_count();
  return blaming(caller, name(),
                 [&] { return count.evaluate(count.is_constant() ? Sizes() : session_->sized().sizes()); });
}

Array SessionTensor::array(Location caller) const {
  return blaming(caller, name(), [&] { return session_->array_at(position_); });
}

void SessionTensor::set(const Array& values, Location caller) const {
  blaming(caller, "set", [&] {
    const Turn turn(*session_);
    if (session_->plan.parameters[position_].is_output) {
      fail("got the {}, expected an input", session_->describe(position_));
    }
    check_type(*session_, position_, values);
    if (Slot& slot = session_->slots[position_]; slot.is_callers) slot = {slot.shape};
    const Array& own = session_->array_at(position_);
    if (own.size() > 0) std::memmove(own.bytes(), values.bytes(), own.byte_size());
  });
}

void SessionTensor::bind(const Array& memory, Location caller) const {
  blaming(caller, "bind", [&] {
    const Turn turn(*session_);
    check_type(*session_, position_, memory);
    session_->slots[position_] = {memory.shape(), memory, /*is_callers=*/true};
    session_->is_located = false;
  });
}

void SessionTensor::bind_on_device(const DeviceArray& memory, Location caller) const {
  blaming(caller, "bind", [&] {
    const Turn turn(*session_);
    const Gpu own(session_->context.device, session_->context.device_id);
    if (memory.device() != own.kind || (memory.gpu() != own && memory.byte_size() > 0)) {
      fail("{}: got memory on {}, expected it on {}, where the session runs", session_->describe(position_),
           to_string(memory.gpu()), to_string(own));
    }
    const Array spare = Array::uninitialised(memory.dtype(), memory.shape(), Location::unknown());
    check_type(*session_, position_, spare);
    session_->slots[position_] = {memory.shape(), spare, /*is_callers=*/true, memory};
    session_->is_located = false;
  });
}

bool SessionTensor::is_on_device() const { return session_->slots[position_].on_device.has_value(); }

Session::Session(const Model& model, const Context& context, Location caller)
    : state_(blaming(caller, "Session", [&] { return std::make_shared<SessionState>(model, context); })) {}

std::vector<SessionTensor> Session::tensors(bool outputs) const {
  std::vector<SessionTensor> found;
  for (size_t i = 0; i < state_->slots.size(); ++i) {
    if (state_->plan.parameters[i].is_output == outputs) found.push_back({state_, i});
  }
  return found;
}

SessionTensor Session::tensor_named(bool is_output, const std::string& name, Location caller) const {
  const std::vector<Parameter>& parameters = state_->plan.parameters;
  for (size_t i = 0; i < parameters.size(); ++i) {
    if (parameters[i].is_output == is_output && parameters[i].name == name) return {state_, i};
  }
  std::vector<std::string> names;
  for (const SessionTensor& tensor : tensors(is_output)) names.push_back(tensor.name());
  fail_at(caller, "got the {} `{}`, expected one of [{}]", kind_name(is_output), name, joined(names));
}

std::vector<SessionTensor> Session::tensors_of_node(bool outputs, const std::string& node,
                                                    Location caller) const {
  std::vector<SessionTensor> found;
  std::vector<std::string> names;
  for (const SessionTensor& tensor : tensors(outputs)) {
    const std::vector<std::string>& nodes = state_->model->ports[tensor.position_].nodes;
    if (std::ranges::count(nodes, node) > 0) found.push_back(tensor);
    names.insert(names.end(), nodes.begin(), nodes.end());
  }
  if (found.empty()) {
    fail_at(caller, "got the node `{}`, expected one that has an {} of the model: [{}]", node,
            kind_name(outputs), joined(names));
  }
  return found;
}

std::vector<SessionTensor> Session::inputs() const { return tensors(/*outputs=*/false); }
std::vector<SessionTensor> Session::outputs() const { return tensors(/*outputs=*/true); }

SessionTensor Session::input(const std::string& tensor_name, Location caller) const {
  return tensor_named(/*is_output=*/false, tensor_name, caller);
}

SessionTensor Session::output(const std::string& tensor_name, Location caller) const {
  return tensor_named(/*is_output=*/true, tensor_name, caller);
}

std::vector<SessionTensor> Session::inputs_of_node(const std::string& node_name, Location caller) const {
  return tensors_of_node(/*outputs=*/false, node_name, caller);
}

std::vector<SessionTensor> Session::outputs_of_node(const std::string& node_name, Location caller) const {
  return tensors_of_node(/*outputs=*/true, node_name, caller);
}

std::vector<std::string> Session::output_names() const {
  std::vector<std::string> names;
  for (const SessionTensor& tensor : outputs()) names.push_back(tensor.name());
  return names;
}

std::map<std::string, SessionTensor> Session::outputs_by_name() const {
  std::map<std::string, SessionTensor> by_name;
  for (const SessionTensor& tensor : outputs()) by_name.emplace(tensor.name(), tensor);
  return by_name;
}

std::map<std::string, std::vector<SessionTensor>> Session::outputs_by_node() const {
  std::map<std::string, std::vector<SessionTensor>> by_node;
  for (const SessionTensor& tensor : outputs()) {
    for (const std::string& node : state_->model->ports[tensor.position_].nodes) {
      by_node[node].push_back(tensor);
    }
  }
  return by_node;
}

void Session::resize(const std::map<std::string, std::vector<int64_t>>& shapes, const Sizes& sizes,
                     Location caller) {
  for (const auto& [name, shape] : shapes) input(name, caller);
  blaming(caller, "resize", [&] {
    const Turn turn(*state_);
    state_->resize(shapes, sizes);
  });
}

bool Session::run(const StepCallback& before, const StepCallback& after, Location caller) {
  return blaming(caller, "run", [&] {
    const Turn turn(*state_);
    return state_->run(before, after);
  });
}

std::vector<Array> Session::predict(const std::vector<Array>& inputs, Location caller) {
  return predict(inputs, {}, {}, caller);
}

std::vector<Array> Session::predict(const std::vector<Array>& inputs, const StepCallback& before,
                                    const StepCallback& after, Location caller) {
  return blaming(caller, "predict", [&] {
    const Turn turn(*state_);
    const std::vector<Parameter>& parameters = state_->plan.parameters;
    const auto expected = std::ranges::count(parameters, false, &Parameter::is_output);
    if (std::ssize(inputs) != expected) fail("got {} arrays, expected {}", inputs.size(), expected);
    const auto is_unchanged = [](const Array& input, const Slot& slot) {
      return input.shape() == slot.shape;
    };
    if (!state_->bound_plan ||
        !std::equal(inputs.begin(), inputs.end(), state_->slots.begin(), is_unchanged)) {
      std::map<std::string, std::vector<int64_t>> shapes;
      for (size_t i = 0; i < inputs.size(); ++i) shapes[parameters[i].name] = inputs[i].shape();
      state_->resize(shapes, {});
    }
    for (size_t i = 0; i < inputs.size(); ++i) check_type(*state_, i, inputs[i]);

    // The session must not keep the caller's memory, even if the run fails.
    const auto empty_slots = [](SessionState* state) { state->empty_slots(); };
    const std::unique_ptr<SessionState, decltype(empty_slots)> at_the_end(state_.get());
    state_->empty_slots();
    for (size_t i = 0; i < inputs.size(); ++i) state_->slots[i].array = inputs[i];
    for (size_t i = inputs.size(); i < state_->slots.size(); ++i) {
      Slot& slot = state_->slots[i];
      slot.array = state_->recyclers[i].allocate(parameters[i].dtype, slot.shape);
    }
    std::vector<Array> results;
    if (!state_->run(before, after)) return results;
    for (size_t i = inputs.size(); i < state_->slots.size(); ++i) results.push_back(state_->array_at(i));
    return results;
  });
}

void Session::unbind_all(Location caller) {
  blaming(caller, "unbind_all", [&] {
    const Turn turn(*state_);
    state_->empty_slots();
  });
}

void Session::bind_threads(bool is_on) {
  state_->cores.reset();
  if (is_on) state_->cores.emplace(state_->context.cpu_bind_mode, thread_num());
}

void Session::wait(Location caller) const {
  if (state_->device) blaming(caller, "wait", [&] { state_->device->wait(); });
}

Device Session::device() const { return state_->context.device; }
int Session::thread_num() const { return state_->context.thread_num; }

int64_t Session::arena_bytes(Location caller) const {
  return blaming(caller, "arena_bytes", [&] { return state_->sized().arena().bytes; });
}

int64_t Session::most_live_bytes(Location caller) const {
  return blaming(caller, "most_live_bytes", [&] { return state_->sized().arena().most_live_bytes; });
}

}  // namespace opsmith
