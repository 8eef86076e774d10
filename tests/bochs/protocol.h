#pragma once

// Bochs runs a launch's tasks on this process's own memory, which it fetches a page at a time as it first
// touches it. The two sides share a disk image, and the guest passes the turn by stopping in the debugger:
//
//   guest                                    host
//   Request::calls                     ->    where the calls are, and how many
//   Request::page, on each page fault  ->    its bytes, which the host also keeps
//   Request::written, for each that    ->    the host takes the bytes that differ from those
//     is dirty after the last call

#include <cstdint>

namespace bochs {

inline constexpr uint64_t sector_bytes = 512;
inline constexpr uint64_t page_bytes = 4096;
inline constexpr uint64_t message_sector = 0;
inline constexpr uint64_t page_sector = 1;
inline constexpr uint64_t memory_bytes = 1 << 30;  // The guest's.

enum class Request : uint8_t { calls, page, written, exception, out_of_memory };

struct alignas(sector_bytes) Message {
  Request request;
  uint64_t address;
  uint64_t number;  // Of the calls, or of the exception.
};

struct Call {
  int (*function)(void* const* buffers, const int64_t* sizes, void* scratch, int64_t task);
  void* const* buffers;
  const int64_t* sizes;
  void* scratch;
  int64_t task;
};

}  // namespace bochs
