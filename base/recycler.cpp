#include "opsmith/base/recycler.h"

#include <atomic>

#include "opsmith/base/memory.h"
#include "opsmith/base/pages.h"

namespace opsmith::detail {
namespace {

constexpr size_t smallest_kept = size_t{128} << 10;  // malloc keeps smaller blocks itself.

struct Block {
  std::shared_ptr<void> memory;
  size_t bytes;

  bool suits(size_t wanted) const { return wanted <= bytes && bytes <= 2 * wanted; }
};

}  // namespace

struct Recycler::Spare {
  Spare() = default;
  Spare(const Spare&) = delete;
  Spare& operator=(const Spare&) = delete;
  ~Spare() { swap(nullptr); }

  std::unique_ptr<Block> swap(std::unique_ptr<Block> next) {
    return std::unique_ptr<Block>(block.exchange(next.release()));
  }

  std::atomic<Block*> block = nullptr;  // With no lock, a fork cannot leave one held.
};

Recycler::Recycler() : spare_(std::make_shared<Spare>()) {}

Array Recycler::allocate(DType dtype, std::vector<int64_t> shape) const {
  Array array(dtype, std::move(shape), nullptr, Location::unknown());
  const size_t bytes = array.byte_size();
  std::unique_ptr<Block> block = spare_->swap(nullptr);
  if (bytes < smallest_kept) {
    array.data_ = detail::allocate(bytes);
    return array;
  }
  if (!block || !block->suits(bytes)) {
    block.reset();
    block = std::make_unique<Block>(Block{allocate_lasting(bytes), bytes});
  }
  void* const start = block->memory.get();
  array.data_ = {start, [home = std::weak_ptr(spare_), held = block.release()](void*) {
                   std::unique_ptr<Block> dropped(held);
                   if (const std::shared_ptr<Spare> spare = home.lock()) spare->swap(std::move(dropped));
                 }};
  return array;
}

}  // namespace opsmith::detail
