#pragma once

// Threads run one after another, each as far as its next barrier. Such a run is a *turn*, and every byte
// remembers the turns that wrote it and read it. Two turns race unless a barrier of their one block, or the
// end of a launch, lies between them:
//
//   turn     10  11 | 12  13    14  15 | 16  17
//            block 0            block 1
//            ^ launch           ^ block  ^ phase     turn 17 races with 10 to 13, and with 16

#include <map>
#include <memory>

#include "ptx.h"

namespace cuda_emulator {

/// The first turn of each thing that is under way.
struct Clock {
  uint32_t launch = 0;
  uint32_t block = 0;
  uint32_t phase = 0;
  uint32_t turn = 0;

  bool races_with(uint32_t earlier) const {
    return earlier >= launch && earlier != turn && (earlier < block || earlier >= phase);
  }
};

enum class Access : uint8_t { read, read_only, write };

/// A range of addresses. Its bytes start as 0xFF, so a float that nothing has written is a NaN.
class Region {
 public:
  Region(Word first, size_t size);

  void poison() { bytes_.assign(bytes_.size(), std::byte{0xFF}); }
  bool holds(Word address, size_t size) const {
    return address - first_ <= bytes_.size() && size <= bytes_.size() - (address - first_);
  }
  /// Checks the bounds.
  std::byte* at(Word address, size_t size);
  /// Checks for races too.
  std::byte* at(Word address, size_t size, Access access, const Clock& clock);

 private:
  struct History {
    uint32_t write;
    uint32_t read;
  };

  Word first_;
  std::vector<std::byte> bytes_;
  std::unique_ptr<History[], void (*)(void*)> histories_;  // Pages that no kernel touches cost nothing.
};

/// One device's allocations. No address is used twice, and none is one of the host's.
class GlobalMemory {
 public:
  Word allocate(size_t size);
  void release(Word address);
  /// Null if the address is not this device's.
  Region* find(Word address);
  Region& region_of(Word address);

 private:
  std::map<Word, Region, std::greater<>> regions_;
};

}  // namespace cuda_emulator
