#include "opsmith/schedules/tiles/cluster_cost.h"

#include <algorithm>

#include "opsmith/base/memory.h"
#include "opsmith/schedules/analysis/cost.h"

namespace opsmith::detail {
namespace {

constexpr double impossible = HUGE_VAL;
constexpr double block_overhead = 50;  // Of starting a part's loops.
constexpr double edge_share = 0.02;    // Of the arithmetic, which shorter loops lose at their edges.
constexpr double even_blocks = 32;     // With as many, threads finish as evenly as they do in any kernel.
constexpr double streamed_run = 256;   // The bytes that could be read in the time that finding a run takes.
// What passes between two products of activations grows as the square of those. Not to store it is worth this
// share of the work, even at sizes where it would fit a cache.
constexpr double square_share = 0.1;
constexpr double gpu_square_share =
    10;  // A GPU has no cache for it, and its rule needs the groups in one kernel.
constexpr double usual_mr = 6;
constexpr double short_block = 8 * launch_cost;  // Further threads could hardly share one.
// What repays compiling each group a second time, for when there are too many threads: a share of the work,
// and some microseconds for each.
constexpr double fallback_share = 0.05;
constexpr double least_gain = 30000;

class ClusterCost {
 public:
  explicit ClusterCost(const Cluster& cluster) : cluster_(cluster), flow_(cluster.flow()) {
    for (const auto& [axis, size, block] : cluster.cuts()) {
      const Dim& extent = extent_of(cluster.parts()[0].box[axis].first);
      counts_.push_back(std::ceil(flow_.estimate(extent) / static_cast<double>(size)));
      blocks_ *= counts_.back();
    }
    for (const Part& part : cluster.parts()) {
      for (const auto& [tensor, region] : part.locals) local_bytes_ += bytes_of(tensor, region);
      for_each_outer_read(part, [&](const Tensor& tensor, const Region& region) {
        if (!follows_band(region)) shared_bytes_ += bytes_of(tensor, region);
      });
    }
  }

  double gain() const {
    double saved = 0;
    double work = 0;
    for (const Part& part : cluster_.parts()) {
      const double before = flow_.work(part.draft).cost;
      work += before;
      if (&part != cluster_.parts().data()) saved += saved_on_launch(part);
      saved -= (before * ((repetition(part) / efficiency(part)) - 1)) + (blocks_ * block_overhead);
      saved += saved_on_stores(part) - lost_on_reads(part);
    }
    // The other threads wait for the last block, though no kernel is shared more finely than a launch or two.
    const double idling = std::max((work / blocks_) - (work / even_blocks) - (2 * launch_cost), 0.0);
    const double compiling =
        (work * fallback_share) + (least_gain * static_cast<double>(cluster_.parts().size()));
    if (has_square()) saved += work * (flow_.is_for_gpu() ? gpu_square_share : square_share);
    return saved - (work * edge_share) - idling - (needs_fallback() ? compiling : 0);
  }

  bool needs_fallback() const {
    const auto& [band, size, block] = cluster_.cuts().back();
    bool is_known = extent_of(cluster_.parts()[0].box[band].first).is_constant();
    double work = 0;
    for (const Part& part : cluster_.parts()) {
      if (shares_b(cluster_, part)) return false;
      work += flow_.work(part.draft).cost * repetition(part);
      for (const auto& [axis, span] : part.box) is_known &= !span.is_whole() || extent_of(axis).is_constant();
      for (const Dim& axis : flow_.draft(part.draft).reduction_axes) {
        is_known &= extent_of(axis).is_constant();
      }
    }
    return !is_known || work > blocks_ * short_block;
  }

 private:
  static bool follows_band(const Region& region) { return std::ranges::any_of(region, &Span::follows_band); }

  /// Whether a matrix between two products is, or may grow, larger than both of their B's.
  bool has_square() const {
    const std::vector<Part>& parts = cluster_.parts();
    const Work& root = flow_.work(parts[0].draft);
    return root.multiplies_activations && std::any_of(parts.begin() + 1, parts.end(), [&](const Part& part) {
             const std::optional<Matmul>& first = flow_.work(part.draft).matmul;
             if (!first || !root.matmul || part.locals.empty() || !shares_b(cluster_, part)) return false;
             const Dim depths = count_of(first->k) + root.matmul->n_extent();
             return depths.is_constant() && (!first->n_extent().is_constant() ||
                                             flow_.estimate(first->m_extent()) > flow_.estimate(depths));
           });
  }

  double bytes_of(const Tensor& tensor) const {
    return flow_.estimate(tensor.shape().element_count()) * size_of(tensor.dtype());
  }

  double bytes_of(const Tensor& tensor, const Region& region) const {
    double bytes = size_of(tensor.dtype());
    for (size_t i = 0; i < region.size(); ++i) {
      bytes *= std::min(region[i].width, flow_.estimate(tensor.shape()[i]));
    }
    return bytes;
  }

  /// The contiguous bytes of the region.
  double run_of(const Tensor& tensor, const Region& region) const {
    double bytes = size_of(tensor.dtype());
    for (size_t i = region.size(); i-- > 0;) {
      bytes *= std::min(region[i].width, flow_.estimate(tensor.shape()[i]));
      if (!region[i].is_whole()) break;
    }
    return bytes;
  }

  double stored_cost(const Tensor& tensor) const { return stored_byte_cost(bytes_of(tensor)); }

  void for_each_outer_read(const Part& part,
                           const std::function<void(const Tensor&, const Region&)>& visit) const {
    const std::vector<Expr>& reads = flow_.work(part.draft).reads;
    for (auto read = reads.begin(); read != reads.end(); ++read) {
      const Tensor& tensor = tensor_of(*read);
      const bool is_new =
          std::none_of(reads.begin(), read, [&](const Expr& other) { return tensor_of(other).is(tensor); });
      if (is_new && !cluster_.is_local(tensor)) visit(tensor, part.reads[read - reads.begin()]);
    }
  }

  /// How many times each of the part's points is computed.
  double repetition(const Part& part) const {
    double times = blocks_;
    for (const auto& [axis, span] : part.box) {
      if (!span.is_whole()) {
        times *= span.cut >= 0 ? 1 / counts_[span.cut] : span.width / flow_.estimate(extent_of(axis));
      }
    }
    return times;
  }

  /// Of a block's vectors and register tiles, beside those of the whole.
  double efficiency(const Part& part) const {
    const Work& work = flow_.work(part.draft);
    const bool has_lanes_last = !work.matmul && work.pattern != Pattern::row_reduction;
    double share = 1;
    double m_share = 1;
    for (const auto& [axis, span] : part.box) {
      if (span.is_whole()) continue;
      if (std::ranges::count(work.filters, axis) > 0 && span.width < panel_width) return 1 / impossible;
      if (work.matmul && std::ranges::count(work.matmul->m, axis) > 0) {
        m_share *= span.width / flow_.estimate(extent_of(axis));
      }
      if (work.matmul && axis == work.matmul->n) {
        // Panels are not cut, and each block of them loads all of A again.
        if (std::fmod(span.width, panel_width) != 0) return 1 / impossible;
        share *= span.width / (span.width + 2);
      } else if (has_lanes_last && axis == part.box.back().first) {
        share *= lane_share(span.width);
      }
    }
    if (!work.matmul || m_share == 1) return share;
    const double m = flow_.estimate(work.matmul->m_extent()) * m_share;
    return share * m / (usual_mr * std::ceil((m / usual_mr) - 1e-6));
  }

  /// A kernel that is known to be shorter than a launch runs on the calling thread.
  double saved_on_launch(const Part& part) const {
    const bool is_known = count_of(flow_.draft(part.draft).parallel_axes).is_constant();
    return is_known ? std::min(launch_cost, flow_.work(part.draft).cost) : launch_cost;
  }

  double saved_on_stores(const Part& part) const {
    double saved = 0;
    for (const Store& store : flow_.work(part.draft).stores) {
      const double readers =
          static_cast<double>(std::ranges::count_if(flow_.readers_of(store.tensor), [&](size_t reader) {
            return std::ranges::count(cluster_.parts(), reader, &Part::draft) > 0;
          }));
      const double near = byte_cost(local_bytes_);
      const double far = stored_cost(store.tensor);
      if (cluster_.is_local(store.tensor)) {
        saved += bytes_of(store.tensor) * (1 + readers) * (far - (near * repetition(part)));
        continue;
      }
      Region region;
      for (const Store::Index& index : store.indices) {
        region.push_back(index.axes.empty() ? Span() : part.box[index.axes.back()].second);
      }
      saved += bytes_of(store.tensor) * ((readers * (far - near)) - scatter_cost(store.tensor, region));
    }
    return saved;
  }

  /// For each byte. Memory beyond the caches is slow to follow short runs, and even those move whole lines.
  double scatter_cost(const Tensor& tensor, const Region& region) const {
    if (std::ranges::all_of(region, &Span::is_whole)) return 0;
    const double near = byte_cost(0);
    return ((streamed_run * (byte_cost(bytes_of(tensor)) - near)) + (cache_line_bytes * near)) /
           run_of(tensor, region);
  }

  double lost_on_reads(const Part& part) const {
    const std::optional<Matmul>& matmul = flow_.work(part.draft).matmul;
    // A stencil copies its image for each block of filters.
    const bool copies_again = std::ranges::any_of(flow_.work(part.draft).filters, [&](const Dim& axis) {
      return !span_of(part.box, *as_atom(axis))->is_whole();
    });
    double lost = 0;
    for_each_outer_read(part, [&](const Tensor& tensor, const Region& region) {
      const double all_blocks = blocks_ * bytes_of(tensor, region);
      const double again = std::max(all_blocks - bytes_of(tensor), 0.0);
      if (copies_again) lost += copy_cost(again / size_of(tensor.dtype()));
      if (follows_band(region)) {
        lost += (again * stored_cost(tensor)) + (all_blocks * scatter_cost(tensor, region));
      } else {
        // A matmul fetches the next block of its operands while it multiplies.
        lost += again * (byte_cost(local_bytes_ + shared_bytes_) - byte_cost(0)) / (matmul ? 2 : 1);
      }
    });
    if (matmul && !matmul->b_is_packed && !shares_b(cluster_, part)) {
      const Box& box = part.box;
      double packed = blocks_;
      for (const Dim& axis : indices_in(matmul->b)) {
        const Span* span = span_of(box, *as_atom(axis));
        packed *= std::min(span != nullptr ? span->width : HUGE_VAL, flow_.estimate(extent_of(axis)));
      }
      lost += transpose_cost(std::max(packed - flow_.estimate(count_of(indices_in(matmul->b))), 0.0));
    }
    return lost;
  }

  const Cluster& cluster_;
  const Dataflow& flow_;
  std::vector<double> counts_;  // Of each cut's blocks.
  double blocks_ = 1;
  double local_bytes_ = 0;   // Of a block's scratch memory,
  double shared_bytes_ = 0;  // and of what each block of the band reads again.
};

}  // namespace

double gain_of(const Cluster& cluster) {
  const double gain = ClusterCost(cluster).gain();
  return std::isnan(gain) ? -impossible : gain;
}

bool needs_fallback(const Cluster& cluster) { return ClusterCost(cluster).needs_fallback(); }

bool shares_b(const Cluster& cluster, const Part& part) {
  const std::optional<Matmul>& matmul = cluster.flow().work(part.draft).matmul;
  if (!matmul || matmul->b_is_packed || matmul->product->op == Op::dot_bytes ||
      cluster.cuts().back().size == 1) {
    return false;
  }
  bool m_follows_band = false;
  for (const auto& [axis, span] : part.box) {
    const bool is_of_m = std::ranges::count(matmul->m, axis) > 0;
    if (span.follows_band && !is_of_m) return false;
    m_follows_band |= span.follows_band;
  }
  return m_follows_band && std::ranges::none_of(loads_in({matmul->b}), [&](const Expr& node) {
           const std::optional<size_t> writer = cluster.flow().writer_of(tensor_of(node));
           return writer && std::ranges::count(cluster.parts(), *writer, &Part::draft) > 0;
         });
}

}  // namespace opsmith::detail
