#include "memory.h"

#include <cstdlib>
#include <new>
#include <utility>

namespace cuda_emulator {

Region::Region(Word first, size_t size)
    : first_(first),
      bytes_(size, std::byte{0xFF}),
      histories_(static_cast<History*>(std::calloc(size + 1, sizeof(History))), std::free) {
  if (!histories_) throw std::bad_alloc();
}

std::byte* Region::at(Word address, size_t size) {
  if (!holds(address, size)) throw Fault("an address is out of range");
  return bytes_.data() + (address - first_);
}

std::byte* Region::at(Word address, size_t size, Access access, const Clock& clock) {
  std::byte* const bytes = at(address, size);
  for (size_t i = 0; i < size; ++i) {
    History& history = histories_[address - first_ + i];
    if (clock.races_with(history.write)) throw Fault("it races with another thread's store");
    const bool races_with_a_read = clock.races_with(history.read);
    if (access == Access::write) {
      if (races_with_a_read) throw Fault("it races with another thread's load");
      history.write = clock.turn;
    } else if (access == Access::read_only && history.write >= clock.launch) {
      throw Fault("it takes memory to be read-only that this launch has written");
    } else if (!races_with_a_read) {
      history.read = clock.turn;
    }
  }
  return bytes;
}

Word GlobalMemory::allocate(size_t size) {
  constexpr Word alignment = 256;    // What CUDA promises.
  constexpr Word gap = 1 << 20;      // A stray address should not land in the next one.
  static Word next = Word{1} << 52;  // For all devices.
  regions_.try_emplace(next, next, size);
  return std::exchange(next, (next + size + gap) / alignment * alignment);
}

void GlobalMemory::release(Word address) {
  if (regions_.erase(address) == 0) throw Fault("an address that is freed was not allocated");
}

Region* GlobalMemory::find(Word address) {
  const auto below = regions_.lower_bound(address);
  return below != regions_.end() && below->second.holds(address, 1) ? &below->second : nullptr;
}

Region& GlobalMemory::region_of(Word address) {
  Region* const region = find(address);
  if (region == nullptr) throw Fault("an address is out of range");
  return *region;
}

}  // namespace cuda_emulator
