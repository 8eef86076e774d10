#pragma once

#include <functional>

#include "opsmith/runtime/device_array.h"
#include "opsmith/runtime/exec/device_code.h"
#include "opsmith/runtime/plan/arena.h"

namespace opsmith::detail {

/// A session's memory on a device: a twin of its arena, and room for the parameters. It knows which side has
/// each buffer's elements, so a buffer is copied only when a step needs it on the side that lacks them.
class DeviceRun {
 public:
  DeviceRun(const Plan& plan, std::shared_ptr<const DeviceCode> code, Driver::Stream stream)
      : plan_(plan), code_(std::move(code)), stream_(stream) {}

  const DeviceCode& code() const { return *code_; }
  Driver::Stream stream() const { return stream_; }

  /// For each parameter, the caller's own array on the device, or null. An output may start where an input
  /// does. It then has a place here until the run ends, as has any array that is not aligned.
  void use_callers_memory(const std::vector<const DeviceArray*>& arrays);
  void* callers_memory(size_t parameter) const {
    return parameter < callers_.size() ? callers_[parameter] : nullptr;
  }
  /// Calls `run`. However that ends, no kernel is then left to use an array that is only borrowed.
  void while_borrowing(const std::function<void()>& run) const;
  void wait() const { code_->driver().wait(stream_); }

  /// Takes the bytes and the host's address of each parameter and buffer. The host then has the inputs and
  /// the constants, or with `resumes`, all that it had before. Throws if the device has no room.
  void start(const std::vector<int64_t>& bytes, const std::vector<void*>& addresses, const ArenaLayout& arena,
             bool resumes);

  /// Waits for the device if only that has the buffer.
  void bring_to_host(int buffer);
  /// To the caller's memory; or before the run's end, at least to where `start` will find it again.
  void deliver(int parameter, bool is_last);
  void note_written(int buffer, bool on_device);

  /// Uploads those of the buffers that only the host has.
  void launch(size_t function, const Driver::Shape& shape, std::span<const int> buffers,
              std::span<const int64_t> sizes);

 private:
  enum class Holder : uint8_t { neither, host, device, both };

  struct Place {
    Holder holder = Holder::neither;
    void* host = nullptr;
    Driver::Address address = {nullptr};
    int64_t bytes = 0;
    int element_bytes = 1;
  };

  bool is_used_in_place(size_t parameter) const;
  void refuse_overlaps(const std::vector<int64_t>& bytes) const;
  void reserve(int64_t bytes);
  void fill(size_t parameter, bool resumes);
  void copy(Driver::Address to, Driver::Address from, int64_t bytes) const;
  void bring_to_device(Place& place);

  const Plan& plan_;
  std::shared_ptr<const DeviceCode> code_;
  Driver::Stream stream_;
  std::vector<void*> callers_;
  bool borrows_ = false;
  Driver::Handle memory_;
  int64_t capacity_ = 0;
  std::vector<Place> places_;
  std::vector<void*> memories_;  // The arguments of a launch.
  std::vector<int64_t> numbers_;
};

}  // namespace opsmith::detail
