#include "opsmith/schedules/tiles/tile_fusion.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <ranges>
#include <utility>

#include "opsmith/schedules/analysis/estimates.h"
#include "opsmith/schedules/tiles/cluster_cost.h"
#include "opsmith/schedules/tiles/cluster_loops.h"
#include "opsmith/schedules/tiles/scatter_blocks.h"

namespace opsmith::detail {
namespace {

constexpr size_t most_parts = 8;  // LLVM's time grows faster than the code does.
constexpr int most_producers_tried = 16;
constexpr size_t most_attempts = 3;  // Of a root's best plans, whose exact places are worked out.
// Divisors of the usual sides of images, and multiples of the usual register tiles.
constexpr int64_t band_sizes[] = {1, 2, 3, 4, 7, 8, 14, 16, 24, 32, 48, 64, 96, 192, 256, 512, 1024};

struct Proposal {
  std::vector<Cut> cuts;
  std::vector<size_t> members;
  double gain = 0;
};

/// The axes that go one position at a time, when `band` is cut too: those before it, only the first, or all
/// but the lanes'.
std::set<std::vector<size_t>> outer_axes_for(size_t band, size_t rank) {
  std::vector<size_t> others;
  for (size_t axis = 0; axis + 1 < rank; ++axis) {
    if (axis != band) others.push_back(axis);
  }
  const auto first = [&](size_t count) {
    return std::vector(others.begin(), others.begin() + static_cast<ptrdiff_t>(count));
  };
  return {first(band), first(std::min<size_t>(band, 1)), others};
}

class TileFuser {
 public:
  TileFuser(const Dataflow& flow, std::vector<Group>& groups)
      : flow_(flow), groups_(groups), places_(groups.size()) {
    std::iota(places_.begin(), places_.end(), 0);
  }

  /// Returns for each group the one that it has to run just before, or else itself.
  std::vector<size_t> run() {
    for (size_t i = 0; i + 1 < groups_.size(); ++i) {
      std::vector<size_t> members = {i};
      if (const std::optional<TileFusion> fusion = is_free(i) ? fuse_scatter(flow_, members) : std::nullopt) {
        adopt(*fusion, members);
      }
    }
    // The greatest gain goes first. A root that has lost a producer to it is then looked at again.
    std::multimap<double, std::vector<Proposal>, std::greater<>> queue;
    const auto look_at = [&](size_t root) {
      if (std::vector<Proposal> best = proposals_for(root); !best.empty()) {
        queue.emplace(best[0].gain, std::move(best));
      }
    };
    for (size_t root = 0; root < groups_.size(); ++root) look_at(root);
    while (!queue.empty()) {
      std::vector<Proposal> best = std::move(queue.extract(queue.begin()).mapped());
      if (!std::ranges::all_of(best[0].members, [&](size_t member) { return is_free(member); })) {
        look_at(best[0].members[0]);
      } else if (const std::optional<TileFusion> fusion = loops_for(flow_, best[0].members, best[0].cuts)) {
        adopt(*fusion, best[0].members);
      } else if (best.erase(best.begin()); !best.empty()) {
        queue.emplace(best[0].gain, std::move(best));
      }
    }
    return places_;
  }

 private:
  bool is_free(size_t draft) const { return groups_[draft].tile_fusion == nullptr; }

  void adopt(const TileFusion& fusion, const std::vector<size_t>& members) {
    const auto shared = std::make_shared<const TileFusion>(fusion);
    for (const size_t member : members) {
      groups_[member].tile_fusion = shared;
      places_[member] = std::ranges::max(members);
    }
  }

  void add_producers(size_t draft, std::set<size_t>& producers) const {
    for (const Expr& read : flow_.work(draft).reads) {
      const std::optional<size_t> writer = flow_.writer_of(tensor_of(read));
      if (writer && is_free(*writer) && flow_.work(*writer).may_be_part) producers.insert(*writer);
    }
  }

  /// Takes in each producer that adds to the gain, the latest first.
  Proposal grown(size_t root, const std::vector<Cut>& cuts, std::set<size_t> producers) const {
    Cluster cluster(flow_, root, cuts, /*has_places=*/false);
    Proposal proposal{cuts, {root}, gain_of(cluster)};
    for (int tried = 0; tried < most_producers_tried && !producers.empty() &&
                        proposal.members.size() < most_parts && std::isfinite(proposal.gain);
         ++tried) {
      const size_t producer = producers.extract(std::prev(producers.end())).value();
      if (!cluster.try_to_add(producer)) continue;
      // What feeds a product of activations may gain only once its own producer has joined.
      const bool may_lead_on = proposal.members.size() == 1 && flow_.work(root).multiplies_activations;
      if (const double gain = gain_of(cluster); gain > proposal.gain || may_lead_on) {
        proposal.gain = gain;
        proposal.members.push_back(producer);
        add_producers(producer, producers);
      } else {
        cluster.drop_last();
      }
    }
    return proposal;
  }

  /// The best first.
  std::vector<Proposal> proposals_for(size_t root) const {
    std::set<size_t> producers;
    if (is_free(root) && flow_.work(root).may_be_part) add_producers(root, producers);
    const std::vector<Dim>& axes = flow_.draft(root).parallel_axes;
    std::vector<Proposal> proposals;
    for (size_t band = 0; band < axes.size() && !producers.empty(); ++band) {
      for (const std::vector<size_t>& outer : outer_axes_for(band, axes.size())) {
        for (const int64_t size : band_sizes) {
          if (static_cast<double>(size) >= flow_.estimate(extent_of(axes[band]))) break;
          std::vector<Cut> cuts(outer.size() + 1, {band, size});
          for (size_t i = 0; i < outer.size(); ++i) cuts[i] = {outer[i], 1};
          Proposal proposal = grown(root, cuts, producers);
          if (proposal.members.size() > 1 && proposal.gain > 0) proposals.push_back(std::move(proposal));
        }
      }
    }
    std::ranges::stable_sort(proposals, std::greater(), &Proposal::gain);
    proposals.resize(std::min(proposals.size(), most_attempts));
    return proposals;
  }

  const Dataflow& flow_;
  std::vector<Group>& groups_;
  std::vector<size_t> places_;
};

}  // namespace

std::vector<Group> fuse_tiles(const std::vector<Draft>& drafts, std::vector<Group> groups,
                              const std::vector<Tensor>& results, const std::vector<Tensor>& constants,
                              const Separation& separation, bool is_for_gpu) {
  const std::vector<size_t> places =
      TileFuser({drafts, groups, results, constants, separation, is_for_gpu}, groups).run();
  std::multimap<size_t, Group> ordered;
  for (size_t i = 0; i < groups.size(); ++i) ordered.emplace(places[i], std::move(groups[i]));
  std::ranges::move(ordered | std::views::values, groups.begin());
  return groups;
}

std::vector<FusedKernel> gather_kernels(std::vector<Group> groups) {
  std::vector<FusedKernel> kernels;
  for (auto first = groups.begin(); first != groups.end(); first += std::ssize(kernels.back().groups)) {
    const std::shared_ptr<const TileFusion> fusion = first->tile_fusion;
    // An assertion may have been put among them.
    const auto end = std::find_if(first, groups.end(),
                                  [&](const Group& next) { return !fusion || next.tile_fusion != fusion; });
    const bool is_whole = fusion && std::cmp_equal(end - first, fusion->group_count);
    if (is_whole && fusion->prologue) kernels.push_back({{*fusion->prologue}});
    FusedKernel& kernel = kernels.emplace_back(FusedKernel{{first, is_whole ? end : first + 1}});
    if (is_whole) kernel.tile_fusion = *fusion;
    for (Group& group : kernel.groups) group.tile_fusion = nullptr;
  }
  return kernels;
}

}  // namespace opsmith::detail
