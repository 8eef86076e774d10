#pragma once

#include "opsmith/runtime/exec/device_code.h"
#include "opsmith/runtime/plan/arena.h"

namespace opsmith::detail {

/// A session's memory on a device: a twin of its arena, and room for the parameters. It knows which side has
/// each buffer's elements, so a buffer is copied only when a step needs it on the side that lacks them.
class DeviceRun {
 public:
  DeviceRun(const Plan& plan, std::shared_ptr<const DeviceCode> code) : plan_(plan), code_(std::move(code)) {}

  const DeviceCode& code() const { return *code_; }

  /// For each parameter, the caller's own memory on the device, or null.
  void use_callers_memory(std::vector<void*> memories) { callers_ = std::move(memories); }

  /// Takes the bytes and the host's address of each parameter and buffer. The host then has the inputs and
  /// the constants, or with `resumes`, all that it had before. Throws if the device has no room.
  void start(const std::vector<int64_t>& bytes, const std::vector<void*>& addresses, const ArenaLayout& arena,
             bool resumes);

  /// Waits for the device if only that has the buffer.
  void bring_to_host(int buffer);
  /// To the side where the caller has its memory.
  void deliver(int parameter);
  void note_written(int buffer, bool on_device);

  /// Uploads those of the buffers that only the host has.
  void launch(size_t function, const Driver::Shape& shape, std::span<const int> buffers,
              std::span<const int64_t> sizes);

 private:
  enum class Holder : uint8_t { neither, host, device, both };

  struct Place {
    Holder holder = Holder::neither;
    void* host = nullptr;
    void* memory = nullptr;
    int64_t offset = 0;
    int64_t bytes = 0;
    int element_bytes = 1;
  };

  void* callers_memory(size_t parameter) const {
    return parameter < callers_.size() ? callers_[parameter] : nullptr;
  }
  void reserve(int64_t bytes);
  void bring_to_device(Place& place);

  const Plan& plan_;
  std::shared_ptr<const DeviceCode> code_;
  std::vector<void*> callers_;
  Driver::Handle memory_;
  int64_t capacity_ = 0;
  std::vector<Place> places_;
  std::vector<void*> memories_;  // The arguments of a launch.
  std::vector<int64_t> numbers_;
};

}  // namespace opsmith::detail
