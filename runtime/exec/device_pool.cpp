#include "opsmith/runtime/exec/device_pool.h"

#include <algorithm>
#include <bit>
#include <list>
#include <mutex>
#include <optional>

#include "opsmith/base/error.h"

namespace opsmith::detail {
namespace {

constexpr size_t spares_for_other_sizes = 4;

/// There are eight sizes to each doubling, so a result that grows a little at each run mostly fits a spare.
size_t size_class(size_t bytes) {
  constexpr size_t smallest_step = 256;
  const size_t step = std::max(std::bit_floor(bytes) / 8, smallest_step);
  return std::max((bytes + step - 1) / step * step, smallest_step);
}

}  // namespace

struct DevicePool::Spares {
  /// One of twice the size would do too, but not one that a small result would keep from a large one.
  std::optional<DeviceArray> take(size_t bytes) {
    const std::scoped_lock lock(mutex);
    const auto best = std::ranges::min_element(
        blocks, {}, [&](const DeviceArray& block) { return block.byte_size() - bytes; });  // It may wrap.
    if (best == blocks.end() || best->byte_size() - bytes > bytes) {
      // A new block takes the place of the oldest spare. So there are few more than were ever in use at once.
      if (blocks.size() > spares_for_other_sizes) blocks.pop_front();
      return std::nullopt;
    }
    DeviceArray block = std::move(*best);
    blocks.erase(best);
    return block;
  }

  void add(const DeviceArray& block) {
    const std::scoped_lock lock(mutex);
    blocks.push_back(block);
  }

  void clear() {
    const std::scoped_lock lock(mutex);
    blocks.clear();
  }

  std::mutex mutex;
  std::list<DeviceArray> blocks;  // The oldest first.
};

DevicePool::DevicePool(Gpu gpu) : gpu_(gpu), spares_(std::make_shared<Spares>()) {}

DeviceArray DevicePool::allocate(DType dtype, std::vector<int64_t> shape) const {
  const Location here = Location::unknown();
  DeviceArray array(gpu_, dtype, std::move(shape), here);
  const size_t bytes = size_class(array.byte_size());
  const auto found_or_made = [&] {
    if (std::optional<DeviceArray> spare = spares_->take(bytes)) return *spare;
    try {
      return DeviceArray::uninitialised(gpu_, u8, {static_cast<int64_t>(bytes)}, here);
    } catch (const Error&) {
      spares_->clear();
      return DeviceArray::uninitialised(gpu_, dtype, array.shape(), here);
    }
  };
  const DeviceArray block = found_or_made();
  array.memory_ = {block.memory(), [block, pool = std::weak_ptr(spares_)](void*) {
                     if (const std::shared_ptr<Spares> spares = pool.lock()) spares->add(block);
                   }};
  return array;
}

}  // namespace opsmith::detail
