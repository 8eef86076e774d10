#include "opsmith/schedules/gpu/tile_product.h"

#include "opsmith/schedules/analysis/locality.h"

namespace opsmith::detail {
namespace {

// A longer sum goes in runs, so that it keeps growing. That takes a second square of registers.
constexpr int64_t most_terms_in_a_sum = 1024;

}  // namespace

TileProduct::TileProduct(GpuNest& nest, std::array<Side, 2> sides, std::vector<Dim> k, AddProduct add_product,
                         int64_t each)
    : nest_(nest),
      sides_(std::move(sides)),
      k_(std::move(k)),
      add_product_(std::move(add_product)),
      each_(each),
      kc_(run * threads_per_block / tile_for(each)),
      totals_(nest.registers.emplace_back(new_buffer("sum", sides_[1].factor.dtype(), each * each))),
      next_(nest.registers.emplace_back(new_buffer("next", totals_.dtype(), 2 * run))) {
  for (const Side& side : sides_) {
    tiles_.push_back(
        side.tile ? *side.tile
                  : nest.scratch.emplace_back(new_buffer("factor", totals_.dtype(), kc_ * pitch_for(each))));
  }
}

Dim TileProduct::thread_along(int side) {
  return side == 0 ? GpuNest::own_thread() / threads_per_side : GpuNest::own_thread() % threads_per_side;
}

Dim TileProduct::row_in_tile(const Dim& thread, const Dim& i) {
  return (i / run * run * threads_per_side) + (thread * run) + (i % run);
}

Body TileProduct::multiply(const std::array<Dim, 2>& firsts, const Dim& first_k, const Dim& k_count) {
  const Dim end_k = first_k + k_count;
  const Dim blocks = ceil_div(k_count, kc_);
  const auto add_block = [&](const Tensor& sums, const Dim& block) {
    return store_to_shared() + barrier() + fetch(firsts, first_k + ((block + 1) * kc_), end_k) +
           loop("k", kc_, [&](const Dim& k) { return add_products(sums, block, k); }) + barrier();
  };
  const Body start = cleared(totals_) + if_at_most(1, k_count, [&] { return fetch(firsts, first_k, end_k); });
  if (!is_float(totals_.dtype()) || proves_at_most(k_count, most_terms_in_a_sum)) {
    return start + loop("block", blocks, [&](const Dim& block) { return add_block(totals_, block); });
  }

  const Tensor sums = nest_.registers.emplace_back(new_buffer("partial", totals_.dtype(), each_ * each_));
  std::vector<Write> add_run;
  while (std::ssize(add_run) < each_ * each_) {
    const int64_t i = std::ssize(add_run);
    add_run.push_back({totals_, i, load(totals_, i) + load(sums, i)});
  }
  const int64_t run_blocks = most_terms_in_a_sum / kc_;
  return start + loop("run", ceil_div(blocks, run_blocks), [&](const Dim& number) {
           const Dim first = number * run_blocks;
           return cleared(sums) +
                  loop("block", min(blocks - first, run_blocks),
                       [&](const Dim& block) { return add_block(sums, first + block); }) +
                  one_step(add_run);
         });
}

/// The row and the k of an element that this thread brings. Threads follow the factor's memory.
std::pair<Dim, Dim> TileProduct::brought(const Side& side, int64_t i) const {
  const Dim number = (i * threads_per_block) + GpuNest::own_thread();
  const int64_t tile = tile_for(each_);
  const bool lies_along_k =
      is_contiguous(side.factor, k_.back()) && !is_contiguous(side.factor, side.axes.back());
  return lies_along_k ? std::pair(number / kc_, number % kc_) : std::pair(number % tile, number / tile);
}

Body TileProduct::cleared(const Tensor& registers) const {
  std::vector<Write> zeros;
  while (std::ssize(zeros) < each_ * each_) {
    zeros.push_back({registers, std::ssize(zeros), constant(0, registers.dtype())});
  }
  return one_step(zeros);
}

/// Elements past the end of K are 0.
Body TileProduct::fetch(const std::array<Dim, 2>& firsts, const Dim& first_k, const Dim& end_k) const {
  std::vector<Write> writes;
  for (int64_t i = 0; i < 2 * run; ++i) {
    const Side& side = sides_[i / run];
    if (side.tile) continue;
    const auto [row, k] = brought(side, i % run);
    const Expr at_row =
        Rewriter(at_position(side.axes, min(firsts[i / run] + row, count_of(side.axes) - 1)))(side.factor);
    const Expr value = Rewriter(at_position(k_, min(first_k + k, count_of(k_) - 1)))(at_row);
    writes.push_back({next_, i, select(Expr(first_k + k) < end_k, value, constant(0, next_.dtype()))});
  }
  return one_step(writes);
}

Body TileProduct::store_to_shared() const {
  std::vector<Write> writes;
  for (int64_t i = 0; i < 2 * run; ++i) {
    if (sides_[i / run].tile) continue;
    const auto [row, k] = brought(sides_[i / run], i % run);
    writes.push_back({tiles_[i / run], (k * pitch_for(each_)) + row, load(next_, i)});
  }
  return one_step(writes);
}

Body TileProduct::add_products(const Tensor& sums, const Dim& block, const Dim& k) const {
  std::vector<Expr> values[2];
  for (const int side : {0, 1}) {
    const Dim start = (sides_[side].tile ? (block * kc_) + k : k) * pitch_for(each_);
    for (int64_t i = 0; i < each_; ++i) {
      values[side].push_back(load(tiles_[side], start + row_in_tile(thread_along(side), i)));
    }
  }
  std::vector<Write> writes;
  for (const Expr& a : values[0]) {
    for (const Expr& b : values[1]) {
      writes.push_back({sums, std::ssize(writes), add_product_(a, b, load(sums, std::ssize(writes)))});
    }
  }
  return one_step(writes);
}

}  // namespace opsmith::detail
