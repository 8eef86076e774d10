#pragma once

#include <memory>
#include <mutex>
#include <vector>

namespace opsmith::detail {

/// The inside of `Allocator`.
class MemoryPool {
 public:
  /// At least `bytes`, until the end of its scope. It allocates only if no free block is large enough.
  class Loan {
   public:
    Loan(MemoryPool& pool, int64_t bytes);
    ~Loan();
    Loan(const Loan&) = delete;
    Loan& operator=(const Loan&) = delete;

    std::byte* memory() const { return memory_; }

   private:
    MemoryPool& pool_;
    std::byte* memory_ = nullptr;
  };

  int64_t bytes_held() const;
  void release_unused();

 private:
  struct Chunk {
    std::shared_ptr<void> memory;
    int64_t bytes;
    bool is_lent;
  };

  mutable std::mutex mutex_;
  std::vector<Chunk> chunks_;
};

}  // namespace opsmith::detail
