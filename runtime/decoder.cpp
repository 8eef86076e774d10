#include "opsmith/runtime/decoder.h"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <utility>

#include "opsmith/base/sizes.h"
#include "opsmith/base/text.h"

namespace opsmith {

using namespace detail;

namespace {

size_t bytes_in(const SessionTensor& tensor) {
  const std::vector<int64_t> shape = tensor.shape();
  return std::accumulate(shape.begin(), shape.end(), int64_t{size_of(tensor.dtype())}, std::multiplies());
}

/// A cache gets room for many steps before its next move.
int64_t room_for(size_t bytes, bool grows) {
  return static_cast<int64_t>(grows ? std::max<size_t>(2 * bytes, 1 << 20) : bytes);
}

}  // namespace

Decoder::Decoder(const Model& model, const Context& context, Location caller)
    : session_(model, context, caller), gpu_(session_.device(), context.device_id), inputs_(model.inputs()) {
  for (const Parameter& output : model.outputs()) {
    const SessionTensor result = session_.output(output.name);
    if (const std::optional<int>& position = output.updates) {
      const Parameter& input = inputs_[*position];
      states_.push_back({input, session_.input(input.name), result, input.shape != output.shape});
    } else {
      outputs_.push_back(result);
    }
  }
  if (states_.empty()) {
    fail_at(caller,
            "Decoder: got a model with no output that is fed back, expected one compiled with `feed_back`");
  }
  for (const State& state : states_) {
    std::erase_if(inputs_, [&](const Parameter& input) { return input.name == state.input.name; });
  }
}

void Decoder::resize(const std::map<std::string, Array>& feeds) {
  std::map<std::string, std::vector<int64_t>> shapes;
  std::vector<TypedArray> typed;
  for (const Parameter& input : inputs_) {
    const auto feed = feeds.find(input.name);
    if (feed == feeds.end()) {
      fail("input `{}` is missing, expected {}", input.name, to_string(input.dtype, input.shape));
    }
    shapes[input.name] = feed->second.shape();
    typed.push_back({input.name, input.dtype, &input.shape, &feed->second});
  }
  for (const auto& [name, array] : feeds) {
    if (!shapes.contains(name)) fail("got the input `{}`, expected only those that are not fed back", name);
  }
  const Sizes sizes = bind_sizes(typed, {});
  const State* previous = nullptr;
  for (const State& state : states_) {
    // Most layers' caches say what the last one did.
    const State* const last = std::exchange(previous, &state);
    if (last != nullptr && last->shape == state.shape && last->grows == state.grows &&
        last->input.shape == state.input.shape) {
      continue;
    }
    Shape first = state.input.shape;
    if (state.grows) first[0] = 0;
    shapes[state.input.name] = state.shape ? *state.shape : first.evaluate(sizes);
  }
  session_.resize(shapes, {}, Location::unknown());
}

void Decoder::bind(State& state) {
  const size_t bytes = bytes_in(state.result);
  if (bytes > state.memory.byte_size()) {
    const Array larger = Array::uninitialised(u8, {room_for(bytes, state.grows)}, Location::unknown());
    if (state.shape && state.source.size() > 0) {
      std::memcpy(larger.bytes(), state.memory.bytes(), state.source.byte_size());
    }
    state.memory = larger;
  }
  if (!state.shape && !state.grows && bytes > 0) std::memset(state.memory.bytes(), 0, bytes);
  for (const SessionTensor& tensor : {state.source, state.result}) {
    tensor.bind(Array::view(tensor.dtype(), tensor.shape(), state.memory.bytes()), Location::unknown());
  }
}

void Decoder::bind_on_device(State& state) const {
  const Location here = Location::unknown();
  const auto as = [&](const SessionTensor& tensor, const DeviceArray& memory) {
    return memory.view(tensor.dtype(), tensor.shape(), here);
  };
  const size_t bytes = bytes_in(state.result);
  if (!state.on_device || bytes > state.on_device->byte_size()) {
    const DeviceArray larger = DeviceArray::uninitialised(gpu_, u8, {room_for(bytes, state.grows)}, here);
    if (state.shape && state.on_device) {
      as(state.source, larger).copy_from(as(state.source, *state.on_device), here);
    }
    state.on_device = larger;
  }
  const DeviceArray result = as(state.result, *state.on_device);
  if (!state.shape && !state.grows) result.set(Array(result.dtype(), result.shape(), here), here);
  state.source.bind_on_device(as(state.source, *state.on_device), here);
  state.result.bind_on_device(result, here);
}

std::map<std::string, Array> Decoder::step(const std::map<std::string, Array>& feeds, Location caller) {
  return blaming(caller, "step", [&] {
    resize(feeds);
    for (const auto& [name, array] : feeds) session_.input(name).bind(array, Location::unknown());
    for (State& state : states_) gpu_.kind == Device::cpu ? bind(state) : bind_on_device(state);
    for (const SessionTensor& output : outputs_) {
      output.bind(Array::uninitialised(output.dtype(), output.shape(), Location::unknown()),
                  Location::unknown());
    }
    session_.run({}, {}, Location::unknown());
    for (State& state : states_) state.shape = state.result.shape();
    std::map<std::string, Array> results;
    for (const SessionTensor& output : outputs_) results.emplace(output.name(), output.array());
    return results;
  });
}

int64_t Decoder::length() const {
  int64_t longest = 0;
  for (const State& state : states_) {
    if (state.grows && state.shape) longest = std::max(longest, state.shape->front());
  }
  return longest;
}

void Decoder::reset() {
  for (State& state : states_) state.shape.reset();
}

}  // namespace opsmith
