#include "opsmith/runtime/plan/suppression.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <span>
#include <tuple>

namespace opsmith::detail {
namespace {

constexpr int64_t run = 32;  // Of scores or of boxes, which are tested together and with no branch.

/// The boxes kept so far, with an array for each edge.
class KeptBoxes {
 public:
  KeptBoxes(float* memory, int64_t room)
      : edges_{memory, memory + room, memory + (2 * room), memory + (3 * room)} {}

  int64_t count() const { return count_; }

  void add(const float* box) {
    for (int edge = 0; edge < 4; ++edge) edges_[edge][count_] = box[edge];
    ++count_;
  }

  bool overlap(const float* box, float most) const {
    const float area = (box[2] - box[0]) * (box[3] - box[1]);
    const float* tops = edges_[0];
    const float* lefts = edges_[1];
    const float* bottoms = edges_[2];
    const float* rights = edges_[3];
    for (int64_t first = 0; first < count_; first += run) {
      const int64_t end = std::min(first + run, count_);
      int hits = 0;
#pragma omp simd reduction(+ : hits)
      for (int64_t i = first; i < end; ++i) {
        const float height = std::min(box[2], bottoms[i]) - std::max(box[0], tops[i]);
        const float width = std::min(box[3], rights[i]) - std::max(box[1], lefts[i]);
        const float shared = std::max(height, 0.0F) * std::max(width, 0.0F);
        const float other = (bottoms[i] - tops[i]) * (rights[i] - lefts[i]);
        hits += static_cast<int>(shared / (area + other - shared) > most);
      }
      if (hits > 0) return true;
    }
    return false;
  }

 private:
  std::array<float*, 4> edges_;
  int64_t count_ = 0;
};

struct Candidate {
  float score;
  int32_t box;

  bool operator<(const Candidate& other) const {
    return score < other.score || (score == other.score && box > other.box);
  }
};

/// Most scores are too low, so a run of them is looked at only if its highest is not. `least` may be NaN.
std::span<Candidate> candidates_in(std::span<const float> scores, float least, Candidate* memory) {
  Candidate* end = memory;
  for (int64_t first = 0; first < std::ssize(scores); first += run) {
    const int64_t last = std::min(first + run, std::ssize(scores));
    int low = 0;
#pragma omp simd reduction(+ : low)
    for (int64_t i = first; i < last; ++i) low += static_cast<int>(scores[i] <= least);
    for (int64_t i = first; i < last && low < last - first; ++i) {
      if (!(scores[i] <= least) && !std::isnan(scores[i])) *end++ = {scores[i], static_cast<int32_t>(i)};
    }
  }
  return {memory, end};
}

}  // namespace

// A heap gives the candidates in order, and costs nothing for those that are never reached.
int suppress_boxes(void* const* buffers, const int64_t* sizes, void* scratch, int64_t task) {
  const auto [rows, classes, count, most, rows_per_task] =
      std::tie(sizes[0], sizes[1], sizes[2], sizes[3], sizes[4]);
  const auto* limits = static_cast<const float*>(buffers[2]);
  for (int64_t row = task * rows_per_task; row < std::min(rows, (task + 1) * rows_per_task); ++row) {
    const float* boxes = static_cast<const float*>(buffers[1]) + (row / classes * count * 4);
    const std::span chosen(static_cast<int32_t*>(buffers[3]) + (row * most), most);
    const std::span scores(static_cast<const float*>(buffers[0]) + (row * count), count);
    std::span heap = candidates_in(scores, limits[1], static_cast<Candidate*>(scratch));
    KeptBoxes kept(static_cast<float*>(scratch) + (2 * count), count);
    std::ranges::fill(chosen, -1);
    for (std::ranges::make_heap(heap, std::less()); !heap.empty() && kept.count() < most;
         heap = heap.first(heap.size() - 1)) {
      std::ranges::pop_heap(heap, std::less());
      const float* box = boxes + (int64_t{4} * heap.back().box);
      if (kept.overlap(box, limits[0])) continue;
      chosen[kept.count()] = heap.back().box;
      kept.add(box);
    }
  }
  return 0;
}

}  // namespace opsmith::detail
