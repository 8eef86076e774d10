#pragma once

// A block takes a square tile of C, and each of its 16 x 16 threads keeps a smaller square in registers. A
// and B pass through shared memory a few k at a time, and whatever pads or widens them is done on the way in:
//
//   fetch the first block of K into registers
//   for each block of K:
//     store it to shared memory;  barrier
//     fetch the next block, which is on its way while this one is multiplied
//     for k:  sums[4, 4] += A[:, k] * B[k, :];  barrier

#include <array>

#include "opsmith/schedules/gpu/nest.h"

namespace opsmith::detail {

class TileProduct {
 public:
  static constexpr int64_t threads_per_side = 16;
  static constexpr int64_t run =
      4;  // A thread's neighbouring rows, which it takes from shared memory in one load.

  /// A with the axes of M, or B with N.
  struct Side {
    Expr factor;
    std::vector<Dim> axes;
    std::optional<Tensor> tile =
        std::nullopt;  // If all of it is in shared memory already, at `pitch * k + row`.
  };
  using AddProduct = std::function<Expr(const Expr& first, const Expr& second, const Expr& sum)>;

  /// `each` is the side of a thread's square, in whole runs. The second side goes across neighbouring
  /// threads.
  TileProduct(GpuNest& nest, std::array<Side, 2> sides, std::vector<Dim> k, AddProduct add_product,
              int64_t each);

  static int64_t tile_for(int64_t each) { return each * threads_per_side; }
  /// Neighbours along K then fall in other banks.
  static int64_t pitch_for(int64_t each) { return tile_for(each) + run; }
  static Dim thread_along(int side);
  /// Where a thread's row `i` lies in the tile.
  static Dim row_in_tile(const Dim& thread, const Dim& i);

  /// Sums over `k_count` from `first_k`, for the tile at `firsts`. Rows past the last repeat it.
  Body multiply(const std::array<Dim, 2>& firsts, const Dim& first_k, const Dim& k_count);
  /// One of this thread's results.
  Expr total(int64_t i, int64_t j) const { return load(totals_, (i * each_) + j); }

 private:
  std::pair<Dim, Dim> brought(const Side& side, int64_t i) const;
  Body cleared(const Tensor& registers) const;
  Body fetch(const std::array<Dim, 2>& firsts, const Dim& first_k, const Dim& end_k) const;
  Body store_to_shared() const;
  Body add_products(const Tensor& sums, const Dim& block, const Dim& k) const;

  GpuNest& nest_;
  std::array<Side, 2> sides_;
  std::vector<Dim> k_;
  AddProduct add_product_;
  int64_t each_;
  int64_t kc_;  // KC: how much of K is in shared memory at a time.
  Tensor totals_;
  Tensor next_;
  std::vector<Tensor> tiles_;
};

}  // namespace opsmith::detail
