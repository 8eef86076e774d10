#pragma once

// The little that a plan needs of a GPU. Each driver's library is opened when it is first wanted, so nothing
// is built or linked against one.

#include <span>
#include <string>

#include "opsmith/runtime/context.h"

namespace opsmith::detail {

/// What a kernel may take the start of every buffer to be a multiple of.
inline constexpr int64_t device_alignment = 16;

/// One device. What is queued on a stream takes place in order. Any thread may use it. Each function throws
/// an `Error` if the device refuses.
class Driver {
 public:
  /// An allocation or a kernel, which lasts as long as its handle.
  using Handle = std::shared_ptr<void>;

  /// Null is the default one, and OpenCL has no other.
  using Stream = void*;

  /// A byte of an allocation.
  struct Address {
    void* memory;
    int64_t offset = 0;
  };

  struct Shape {
    int64_t blocks;
    int threads;
    int64_t shared_bytes;
  };

  Driver() = default;
  virtual ~Driver() = default;
  Driver(const Driver&) = delete;
  Driver& operator=(const Driver&) = delete;

  virtual Handle allocate(int64_t bytes) = 0;
  /// These two wait for the stream.
  virtual void upload(Stream stream, Address to, const void* from, int64_t bytes) = 0;
  virtual void download(Stream stream, void* to, Address from, int64_t bytes) = 0;
  virtual void copy(Stream stream, Address to, Address from, int64_t bytes) = 0;
  virtual void wait(Stream stream) = 0;
  /// For every stream, and other libraries' too.
  virtual void wait_for_all() = 0;

  /// It also throws if the kernel cannot run in blocks of that shape.
  virtual Handle load(const std::string& source, const std::string& name, const Shape& shape) = 0;
  /// The kernel takes an allocation for each buffer. Its numbers are each buffer's first element there, and
  /// then the sizes. This does not wait for it.
  virtual void launch(Stream stream, void* kernel, const Shape& shape, std::span<void*> memories,
                      std::span<int64_t> numbers) = 0;
};

/// Throws if that device cannot be used, and says why.
Driver& driver_of(Gpu gpu);
std::unique_ptr<Driver> open_cuda(int id);
std::unique_ptr<Driver> open_opencl(int id);

bool has_cuda();
/// The number of the device whose memory that is. Throws if it is none's.
int cuda_device_at(const void* address);

/// "cuda" for the first, and then "cuda:1".
std::string to_string(Gpu gpu);
std::string to_string(Device device);
Device parse_device(std::string_view name);

/// A library that stays open. Its functions return 0 if they succeed.
class DriverLibrary {
 public:
  explicit DriverLibrary(const char* file);

  /// The headers are not needed: each argument has to have the type that the function declares.
  template <class Result = int, class... Arguments>
  Result call(const char* name, Arguments... arguments) const {
    return reinterpret_cast<Result (*)(Arguments...)>(find(name))(arguments...);
  }
  /// Throws if the library lacks it.
  void* find(const char* name) const;

 private:
  const char* file_;
  void* library_;
};

}  // namespace opsmith::detail
