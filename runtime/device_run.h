#pragma once

#include "opsmith/runtime/arena.h"
#include "opsmith/runtime/device_code.h"

namespace opsmith::detail {

/// A session's memory on a device: a twin of its arena, and room for the parameters. It knows which side has
/// each buffer's elements, so a buffer is copied only when a step needs it on the side that lacks them.
class DeviceRun {
 public:
  DeviceRun(const Plan& plan, std::shared_ptr<const DeviceCode> code) : plan_(plan), code_(std::move(code)) {}

  const DeviceCode& code() const { return *code_; }

  /// Takes the bytes and the host's address of each parameter and buffer. The host then has the inputs and
  /// the constants, or with `resumes`, all that it had before. Throws if the device has no room.
  void start(const std::vector<int64_t>& bytes, const std::vector<void*>& addresses, const ArenaLayout& arena,
             bool resumes);

  /// Waits for the device if only that has the buffer.
  void bring_to_host(int buffer);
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

  void reserve(int64_t bytes);

  const Plan& plan_;
  std::shared_ptr<const DeviceCode> code_;
  Driver::Handle memory_;
  int64_t capacity_ = 0;
  std::vector<Place> places_;
  std::vector<void*> memories_;  // The arguments of a launch.
  std::vector<int64_t> numbers_;
};

}  // namespace opsmith::detail
