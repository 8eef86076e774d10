#include "opsmith/runtime/plan/routines.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>
#include <span>

#include "opsmith/runtime/plan/suppression.h"

namespace opsmith::detail {
namespace {

template <class Key>
struct Item {
  Key key;
  uint32_t position;
};

/// An element's place is the number that go before it. That is quadratic, but has no branch to mispredict.
template <class Key>
void order_by_counting(std::span<const Key> keys, std::span<uint32_t> positions) {
  const auto count = static_cast<int>(keys.size());
  for (int i = 0; i < count; ++i) {
    uint32_t place = 0;
#pragma omp simd reduction(+ : place)
    for (int j = 0; j < count; ++j) {
      place += static_cast<uint32_t>(keys[j] < keys[i]) |
               (static_cast<uint32_t>(keys[j] == keys[i]) & static_cast<uint32_t>(j < i));
    }
    if (place < positions.size()) positions[place] = i;
  }
}

constexpr int64_t longest_short_row = 32;

/// The same for many short rows at once, one to a lane.
template <class Key>
void order_short_rows(const Key* keys, int64_t rows, int64_t length, uint32_t* positions, int64_t wanted) {
  constexpr int64_t lanes = 16;
  std::array<std::array<Key, lanes>, longest_short_row> columns = {};
  std::array<std::array<uint32_t, lanes>, longest_short_row> places = {};
  for (int64_t first = 0; first < rows; first += lanes) {
    const int64_t count = std::min(lanes, rows - first);
    for (int64_t i = 0; i < length; ++i) {
      for (int64_t lane = 0; lane < count; ++lane) columns[i][lane] = keys[((first + lane) * length) + i];
      std::array<uint32_t, lanes> own = {};
      for (int64_t j = 0; j < i; ++j) {
#pragma omp simd
        for (int64_t lane = 0; lane < lanes; ++lane) {
          const auto goes_first = static_cast<uint32_t>(columns[i][lane] < columns[j][lane]);
          places[j][lane] += goes_first;
          own[lane] += 1 - goes_first;
        }
      }
      places[i] = own;
    }
    for (int64_t lane = 0; lane < count; ++lane) {
      std::array<uint32_t, longest_short_row> order;  // NOLINT(*-member-init): each place is taken once.
      for (int64_t i = 0; i < length; ++i) order[places[i][lane]] = static_cast<uint32_t>(i);
      for (int64_t i = 0; i < wanted; ++i) positions[((first + lane) * wanted) + i] = order[i];
    }
  }
}

/// Keeps the best so far in a heap, which most later keys fail to enter.
template <class Key>
void order_by_heap(std::span<const Key> keys, std::span<uint32_t> positions) {
  const auto goes_before = [&](uint32_t a, uint32_t b) {
    return keys[a] < keys[b] || (keys[a] == keys[b] && a < b);
  };
  std::iota(positions.begin(), positions.end(), 0);
  std::ranges::make_heap(positions, goes_before);
  Key worst = keys[positions.front()];
  for (size_t i = positions.size(); i < keys.size(); ++i) {
    if (keys[i] >= worst) continue;
    std::ranges::pop_heap(positions, goes_before);
    positions.back() = static_cast<uint32_t>(i);
    std::ranges::push_heap(positions, goes_before);
    worst = keys[positions.front()];
  }
  std::ranges::sort_heap(positions, goes_before);
}

/// A stable pass for each byte, from the lowest, unless all keys agree in it.
template <class Key>
void order_by_radix(std::span<const Key> keys, std::span<uint32_t> positions, Item<Key>* items) {
  const auto digit = [](Key key, size_t byte) { return static_cast<uint8_t>(key >> (8 * byte)); };
  std::array<std::array<uint32_t, 256>, sizeof(Key)> counts = {};
  for (uint32_t i = 0; i < keys.size(); ++i) {
    items[i] = {keys[i], i};
#pragma GCC unroll 8
    for (size_t byte = 0; byte < sizeof(Key); ++byte) ++counts[byte][digit(keys[i], byte)];
  }
  Item<Key>* spare = items + keys.size();
  for (size_t byte = 0; byte < sizeof(Key); ++byte) {
    std::array<uint32_t, 256>& next = counts[byte];
    if (next[digit(keys[0], byte)] == keys.size()) continue;
    std::exclusive_scan(next.begin(), next.end(), next.begin(), 0U);
    for (const Item<Key>& item : std::span(items, keys.size())) spare[next[digit(item.key, byte)]++] = item;
    std::swap(items, spare);
  }
  for (size_t i = 0; i < positions.size(); ++i) positions[i] = items[i].position;
}

template <class Key>
int sort_each_row(void* const* buffers, const int64_t* sizes, void* scratch, int64_t task) {
  const auto [rows, length, wanted, rows_per_task] = std::tie(sizes[0], sizes[1], sizes[2], sizes[3]);
  const int64_t first = task * rows_per_task;
  const int64_t end = wanted > 0 ? std::min(rows, first + rows_per_task) : first;
  if (length <= longest_short_row && end - first > 2) {
    order_short_rows(static_cast<const Key*>(buffers[0]) + (first * length), end - first, length,
                     static_cast<uint32_t*>(buffers[1]) + (first * wanted), wanted);
    return 0;
  }
  for (int64_t row = first; row < end; ++row) {
    const std::span keys(static_cast<const Key*>(buffers[0]) + (row * length), length);
    const std::span positions(static_cast<uint32_t*>(buffers[1]) + (row * wanted), wanted);
    if (wanted * 32 <= length) {
      order_by_heap(keys, positions);
    } else if (length <= 80) {
      order_by_counting(keys, positions);
    } else {
      order_by_radix(keys, positions, static_cast<Item<Key>*>(scratch));
    }
  }
  return 0;
}

template <class Key>
int sort_rows(void* const* buffers, const int64_t* sizes, void* /*scratch*/, int64_t /*task*/) {
  const std::span positions(static_cast<uint32_t*>(buffers[1]), sizes[0]);
  const auto row = [&](uint32_t i) {
    return std::span(static_cast<const Key*>(buffers[0]) + (i * sizes[1]), sizes[1]);
  };
  std::iota(positions.begin(), positions.end(), 0);
  std::ranges::sort(positions, [&](uint32_t a, uint32_t b) {
    const auto [in_a, in_b] = std::ranges::mismatch(row(a), row(b));
    return in_a == row(a).end() ? a < b : *in_a < *in_b;
  });
  return 0;
}

int join_rows(void* const* buffers, const int64_t* sizes, void* /*scratch*/, int64_t task) {
  const auto [count, rows, task_bytes] = std::tie(sizes[0], sizes[1], sizes[2]);
  const std::span widths(sizes + 3, count);
  const int64_t whole = std::accumulate(widths.begin(), widths.end(), int64_t{0});
  const int64_t first = task * task_bytes;
  const int64_t end = std::min(first + task_bytes, rows * whole);
  for (int64_t row = first / whole, start = row * whole; start < end; ++row) {
    for (int64_t piece = 0; piece < count; start += widths[piece++]) {
      const int64_t from = std::max(start, first);
      const int64_t to = std::min(start + widths[piece], end);
      if (from >= to) continue;
      std::memcpy(static_cast<std::byte*>(buffers[count]) + from,
                  static_cast<const std::byte*>(buffers[piece]) + (row * widths[piece]) + (from - start),
                  to - from);
    }
  }
  return 0;
}

int store_row(void* const* buffers, const int64_t* sizes, void* /*scratch*/, int64_t /*task*/) {
  const int64_t row = *static_cast<const int64_t*>(buffers[1]);
  std::memcpy(static_cast<std::byte*>(buffers[2]) + (row * sizes[0]), buffers[0], sizes[0]);
  return 0;
}

int store_end(void* const* buffers, const int64_t* sizes, void* /*scratch*/, int64_t /*task*/) {
  std::memcpy(static_cast<std::byte*>(buffers[1]) + (sizes[1] - sizes[0]), buffers[0], sizes[0]);
  return 0;
}

}  // namespace

TaskFunction find_routine(std::string_view name) {
  if (name == "opsmith.sort_u32") return sort_each_row<uint32_t>;
  if (name == "opsmith.sort_u64") return sort_each_row<uint64_t>;
  if (name == "opsmith.sort_rows_u32") return sort_rows<uint32_t>;
  if (name == "opsmith.sort_rows_u64") return sort_rows<uint64_t>;
  if (name == "opsmith.suppress") return suppress_boxes;
  if (name == "opsmith.join") return join_rows;
  if (name == "opsmith.store_row") return store_row;
  if (name == "opsmith.store_end") return store_end;
  return nullptr;
}

}  // namespace opsmith::detail
