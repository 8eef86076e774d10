#include "opsmith/runtime/exec/device_run.h"

#include <algorithm>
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
  code_->driver().upload(stream_, {memory_.get()}, zeros, zero_bytes);
  capacity_ = bytes;
}

void DeviceRun::use_callers_memory(const std::vector<const DeviceArray*>& arrays) {
  callers_.clear();
  borrows_ = false;
  for (const DeviceArray* array : arrays) {
    callers_.push_back(array != nullptr ? array->memory() : nullptr);
    borrows_ |= array != nullptr && array->is_borrowed();
  }
}

void DeviceRun::while_borrowing(const std::function<void()>& run) const {
  try {
    run();
  } catch (...) {
    if (borrows_) wait();
    throw;
  }
  if (borrows_) wait();
}

/// CUDA's memory goes by address. OpenCL's goes by handle, so it is aligned, and only equal ones overlap.
bool DeviceRun::is_used_in_place(size_t parameter) const {
  const void* const memory = callers_memory(parameter);
  const Parameter& own = plan_.parameters[parameter];
  for (size_t input = 0; own.is_output && input < parameter; ++input) {
    if (callers_memory(input) == memory && own.updates != static_cast<int>(input)) return false;
  }
  return memory != nullptr &&
         (code_->gpu().kind != Device::cuda || reinterpret_cast<uintptr_t>(memory) % device_alignment == 0);
}

void DeviceRun::refuse_overlaps(const std::vector<int64_t>& bytes) const {
  std::vector<int64_t> reaches(bytes.begin(), bytes.begin() + std::ssize(callers_));
  for (int64_t& reach : reaches) {
    reach = code_->gpu().kind == Device::cuda ? reach : std::min<int64_t>(reach, 1);
  }
  detail::refuse_overlaps(plan_, callers_, reaches, Sharing::any_input);
}

void DeviceRun::start(const std::vector<int64_t>& bytes, const std::vector<void*>& addresses,
                      const ArenaLayout& arena, bool resumes) {
  refuse_overlaps(bytes);
  const size_t parameter_count = plan_.parameters.size();
  std::vector<std::optional<int64_t>> offsets(parameter_count);
  int64_t end = zero_bytes + aligned(arena.bytes);
  for (size_t i = 0; i < parameter_count; ++i) {
    if (bytes[i] > 0 && !is_used_in_place(i)) {
      offsets[i] = std::exchange(end, checked_add(end, aligned(bytes[i])));
    }
  }
  reserve(end);

  places_.resize(bytes.size());
  for (size_t i = 0; i < bytes.size(); ++i) {
    Place& place = places_[i];
    const bool was_on_host = resumes && (place.holder == Holder::host || place.holder == Holder::both);
    place = {was_on_host ? Holder::host : Holder::neither, addresses[i], {memory_.get()}, bytes[i]};
    if (i < parameter_count) {
      place.element_bytes = size_of(plan_.parameters[i].stored_dtype());
      place.address.offset = offsets[i].value_or(0);
      if (bytes[i] > 0 && !offsets[i]) place.address.memory = callers_memory(i);
      fill(i, resumes);
    } else if (const Buffer& buffer = plan_.buffers[i - parameter_count]; buffer.constant && bytes[i] > 0) {
      place.holder = Holder::both;
      place.address.memory = code_->constant(*buffer.constant);
    } else if (const std::optional<int64_t>& offset = arena.offsets[i]) {
      place.element_bytes = size_of(buffer.dtype);
      place.address.offset = zero_bytes + *offset;
    } else {
      place.bytes = 0;
    }
  }
}

/// An input starts with the caller's elements, and so does an output that updates one.
void DeviceRun::fill(size_t parameter, bool resumes) {
  Place& place = places_[parameter];
  const Parameter& own = plan_.parameters[parameter];
  if (own.is_output && resumes) {
    if (place.holder == Holder::neither && is_used_in_place(parameter)) place.holder = Holder::device;
  } else if (!own.is_output || own.updates) {
    const size_t source = own.updates.value_or(parameter);
    place.holder = callers_memory(source) != nullptr ? Holder::device : Holder::host;
    if (place.holder == Holder::device) {
      copy(place.address, {callers_memory(source)}, std::min(place.bytes, places_[source].bytes));
    }
  }
}

void DeviceRun::copy(Driver::Address to, Driver::Address from, int64_t bytes) const {
  if (bytes > 0 && to.memory != from.memory) code_->driver().copy(stream_, to, from, bytes);
}

void DeviceRun::bring_to_host(int buffer) {
  Place& place = places_[buffer];
  if (place.holder != Holder::device) return;
  if (place.bytes > 0) code_->driver().download(stream_, place.host, place.address, place.bytes);
  place.holder = Holder::both;
}

void DeviceRun::bring_to_device(Place& place) {
  if (place.holder != Holder::host) return;
  if (place.bytes > 0) code_->driver().upload(stream_, place.address, place.host, place.bytes);
  place.holder = Holder::both;
}

void DeviceRun::deliver(int parameter, bool is_last) {
  if (!plan_.parameters[parameter].is_output) return;
  if (callers_memory(parameter) == nullptr || (!is_last && !is_used_in_place(parameter))) {
    bring_to_host(parameter);
    return;
  }
  Place& place = places_[parameter];
  bring_to_device(place);
  copy({callers_memory(parameter)}, place.address, place.bytes);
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
    memories_.push_back(place.address.memory);
    numbers_.push_back(place.address.offset / place.element_bytes);
  }
  numbers_.insert(numbers_.end(), sizes.begin(), sizes.end());
  if (shape.blocks > 0) code_->driver().launch(stream_, code_->kernel(function), shape, memories_, numbers_);
}

}  // namespace opsmith::detail
