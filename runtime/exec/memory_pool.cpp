#include "opsmith/runtime/exec/memory_pool.h"

#include "opsmith/base/pages.h"
#include "opsmith/runtime/context.h"

namespace opsmith {
namespace detail {

MemoryPool::Loan::Loan(MemoryPool& pool, int64_t bytes) : pool_(pool) {
  if (bytes == 0) return;
  const std::scoped_lock lock(pool.mutex_);
  if (poisons_arenas()) std::erase_if(pool.chunks_, [](const Chunk& chunk) { return !chunk.is_lent; });
  Chunk* best = nullptr;
  for (Chunk& chunk : pool.chunks_) {
    if (!chunk.is_lent && chunk.bytes >= bytes && (best == nullptr || chunk.bytes < best->bytes)) {
      best = &chunk;
    }
  }
  if (best == nullptr) {
    // The free ones are all smaller, and the new one will serve their borrowers too.
    std::erase_if(pool.chunks_, [](const Chunk& chunk) { return !chunk.is_lent; });
    best = &pool.chunks_.emplace_back(
        Chunk{poisons_arenas() ? allocate_poisoned(bytes) : allocate_lasting(bytes), bytes, false});
  }
  best->is_lent = true;
  memory_ = static_cast<std::byte*>(best->memory.get());
}

MemoryPool::Loan::~Loan() {
  if (memory_ == nullptr) return;
  const std::scoped_lock lock(pool_.mutex_);
  for (Chunk& chunk : pool_.chunks_) chunk.is_lent &= chunk.memory.get() != memory_;
}

int64_t MemoryPool::bytes_held() const {
  const std::scoped_lock lock(mutex_);
  int64_t total = 0;
  for (const Chunk& chunk : chunks_) total += chunk.bytes;
  return total;
}

void MemoryPool::release_unused() {
  const std::scoped_lock lock(mutex_);
  std::erase_if(chunks_, [](const Chunk& chunk) { return !chunk.is_lent; });
}

}  // namespace detail

Allocator::Allocator() : pool_(std::make_shared<detail::MemoryPool>()) {}
int64_t Allocator::bytes_held() const { return pool_->bytes_held(); }
void Allocator::release_unused() const { pool_->release_unused(); }

}  // namespace opsmith
