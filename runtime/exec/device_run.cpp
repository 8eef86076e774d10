#include "opsmith/runtime/exec/device_run.h"

#include <utility>

#include "opsmith/base/algebra.h"
#include "opsmith/base/text.h"

namespace opsmith::detail {
namespace {

constexpr int64_t alignment = 256;
// The memory starts with zeros, which stand for every empty tensor.
constexpr int64_t zero_bytes = alignment;

int64_t aligned(int64_t bytes) { return checked_add(bytes, alignment - 1) / alignment * alignment; }

}  // namespace

void DeviceRun::reserve(int64_t bytes) {
  if (bytes <= capacity_) return;
  memory_.reset();
  capacity_ = 0;
  try {
    memory_ = code_->driver().allocate(bytes);
  } catch (const Error& error) {
    fail("the device has no room for the {} bytes that these sizes need: {}", bytes, error.message());
  }
  constexpr char zeros[zero_bytes] = {};
  code_->driver().upload(memory_.get(), 0, zeros, zero_bytes);
  capacity_ = bytes;
}

void DeviceRun::start(const std::vector<int64_t>& bytes, const std::vector<void*>& addresses,
                      const ArenaLayout& arena, bool resumes) {
  const size_t parameter_count = plan_.parameters.size();
  const int64_t first_parameter = zero_bytes + aligned(arena.bytes);
  int64_t end = first_parameter;
  for (size_t i = 0; i < parameter_count; ++i) {
    if (callers_memory(i) == nullptr) end = checked_add(end, aligned(bytes[i]));
  }
  // CUDA's memory goes by address. OpenCL's goes by handle, so there only equal ones overlap.
  std::vector<int64_t> reaches(bytes.begin(), bytes.begin() + std::ssize(callers_));
  for (int64_t& reach : reaches) {
    reach = code_->device() == Device::cuda ? reach : std::min<int64_t>(reach, 1);
  }
  refuse_overlaps(plan_, callers_, reaches, /*allows_updates=*/false);
  reserve(end);

  places_.resize(bytes.size());
  int64_t next_parameter = first_parameter;
  for (size_t i = 0; i < bytes.size(); ++i) {
    Place& place = places_[i];
    const bool was_on_host = resumes && (place.holder == Holder::host || place.holder == Holder::both);
    place = {was_on_host ? Holder::host : Holder::neither, addresses[i], memory_.get(), 0, bytes[i]};
    if (i < parameter_count) {
      const Parameter& parameter = plan_.parameters[i];
      place.element_bytes = size_of(parameter.stored_dtype());
      if (!parameter.is_output || parameter.updates) place.holder = Holder::host;
      if (bytes[i] > 0 && callers_memory(i) != nullptr) {
        place.memory = callers_memory(i);
        if (!parameter.is_output || (resumes && !was_on_host)) place.holder = Holder::device;
      } else if (bytes[i] > 0) {
        place.offset = std::exchange(next_parameter, next_parameter + aligned(bytes[i]));
      }
    } else if (const Buffer& buffer = plan_.buffers[i - parameter_count]; buffer.constant && bytes[i] > 0) {
      place.holder = Holder::both;
      place.memory = code_->constant(*buffer.constant);
    } else if (const std::optional<int64_t>& offset = arena.offsets[i]) {
      place.element_bytes = size_of(buffer.dtype);
      place.offset = zero_bytes + *offset;
    } else {
      place.bytes = 0;
    }
  }
}

void DeviceRun::bring_to_host(int buffer) {
  Place& place = places_[buffer];
  if (place.holder != Holder::device) return;
  if (place.bytes > 0) code_->driver().download(place.memory, place.offset, place.host, place.bytes);
  place.holder = Holder::both;
}

void DeviceRun::bring_to_device(Place& place) {
  if (place.holder != Holder::host) return;
  if (place.bytes > 0) code_->driver().upload(place.memory, place.offset, place.host, place.bytes);
  place.holder = Holder::both;
}

void DeviceRun::deliver(int parameter) {
  callers_memory(parameter) != nullptr ? bring_to_device(places_[parameter]) : bring_to_host(parameter);
}

void DeviceRun::note_written(int buffer, bool on_device) {
  places_[buffer].holder = on_device ? Holder::device : Holder::host;
}

void DeviceRun::launch(size_t function, const Driver::Shape& shape, std::span<const int> buffers,
                       std::span<const int64_t> sizes) {
  memories_.clear();
  numbers_.clear();
  for (const int buffer : buffers) {
    Place& place = places_[buffer];
    bring_to_device(place);
    memories_.push_back(place.memory);
    numbers_.push_back(place.offset / place.element_bytes);
  }
  numbers_.insert(numbers_.end(), sizes.begin(), sizes.end());
  if (shape.blocks > 0) code_->driver().launch(code_->kernel(function), shape, memories_, numbers_);
}

}  // namespace opsmith::detail
