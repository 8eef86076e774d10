#include "opsmith/compiler/lower/families.h"

#include <algorithm>
#include <map>
#include <ranges>
#include <utility>

#include "opsmith/base/text.h"
#include "opsmith/codegen/cache/kernel_key.h"
#include "opsmith/schedules/analysis/estimates.h"
#include "opsmith/schedules/analysis/patterns.h"
#include "opsmith/schedules/fusion/in_place.h"

namespace opsmith::detail {
namespace {

constexpr size_t fewest_members = 8;

std::vector<Dim> axes_of(const Group& group) {
  std::vector<Dim> axes = group.parallel_axes;
  std::ranges::copy(group.reduction_axes, std::back_inserter(axes));
  return axes;
}

std::vector<Tensor> buffers_of(const Group& group) {
  std::vector<Tensor> buffers = group.inputs();
  std::ranges::copy(group.outputs(), std::back_inserter(buffers));
  return buffers;
}

std::vector<Expr> size_nodes_of(const Group& group) {
  std::vector<Expr> nodes = post_order(group.values());
  std::erase_if(nodes, [](const Expr& node) { return node->op != Op::size; });
  return nodes;
}

/// Groups that differ in this are in no one family.
std::string outline_of(const Group& group) {
  std::string text = formatted("{} {}", static_cast<int>(group.pattern), axes_of(group).size());
  for (const Expr& node : post_order(group.values())) text += formatted(" {}", static_cast<int>(node->op));
  for (const Tensor& buffer : buffers_of(group)) text += formatted(" {}", buffer.rank());
  return text + formatted(" {}", group.writes().size());
}

/// Every size and offset of a group, in terms of `axes` in place of its own. The extents come first.
std::vector<Dim> sizes_of(const Group& group, const std::vector<Dim>& axes) {
  std::vector<Dim> sizes = extents_of(axes_of(group));
  for (const Expr& node : size_nodes_of(group)) sizes.push_back(node->size);
  for (const Write& write : group.writes()) sizes.push_back(write.offset);
  for (const Tensor& buffer : buffers_of(group)) std::ranges::copy(buffer.shape(), std::back_inserter(sizes));
  return Substitution(axes_of(group), axes)(sizes);
}

/// The inverse of that.
Group with_sizes(Group group, const std::vector<Dim>& sizes) {
  auto next = sizes.begin();
  const std::vector<Expr> nodes = size_nodes_of(group);
  const std::vector<Tensor> buffers = buffers_of(group);
  Substitution to_new;
  for (std::vector<Dim>* axes : {&group.parallel_axes, &group.reduction_axes}) {
    for (Dim& axis : *axes) {
      const Dim old = std::exchange(axis, new_index("i", *next++));
      to_new.set(old, axis);
    }
  }
  Rewriter rewrite;
  for (const Expr& node : nodes) rewrite.replace(node, to_new(*next++));
  group = rewritten(std::move(group), rewrite);
  for (std::vector<Write>* writes : {&group.outer_writes, &group.inner_writes}) {
    for (Write& write : *writes) write.offset = to_new(*next++);
  }
  std::vector<Group> groups = {group};
  for (const Tensor& buffer : buffers) {
    Stage stage = *stage_of(buffer);
    for (Dim& size : stage.shape) size = *next++;
    redirect(groups, buffer, make_tensor(std::move(stage)));
  }
  return groups[0];
}

KernelKey key_for(const Group& group) { return key_of({{group}}, {}, Target::host); }

/// Launches that share their code as it is.
struct Design {
  const Group* group;
  std::vector<PendingLaunch*> launches;
  std::string identity;
};

/// The line through two groups.
class Line {
 public:
  Line(const Group& first, const Group& second)
      : first_(first), start_(sizes_of(first, axes_of(first))), step_(sizes_of(second, axes_of(first))) {
    std::ranges::transform(step_, start_, step_.begin(), std::minus());
  }

  Group at(const Dim& place) const {
    std::vector<Dim> sizes = start_;
    for (size_t i = 0; i < sizes.size(); ++i) sizes[i] = sizes[i] + (place * step_[i]);
    return with_sizes(first_, sizes);
  }

  /// The extents suggest one, and the key proves it.
  std::optional<int64_t> place_of(const Design& design) const {
    const std::vector<Dim> extents = extents_of(axes_of(*design.group));
    const auto axis = std::ranges::find_if(step_, [](const Dim& step) { return step != 0; }) - step_.begin();
    if (axis >= std::ssize(extents) || !(step_[axis].constant() > 0)) return std::nullopt;
    const int64_t place = ((extents[axis] - start_[axis]) / step_[axis]).constant().value_or(-1);
    if (place < 0) return std::nullopt;
    for (size_t i = 0; i < extents.size(); ++i) {
      if (!proves_nonnegative(step_[i]) || extents[i] != start_[i] + (place * step_[i])) return std::nullopt;
    }
    return key_for(at(place)).identity == design.identity ? std::optional(place) : std::nullopt;
  }

 private:
  const Group& first_;
  std::vector<Dim> start_;
  std::vector<Dim> step_;
};

/// Neighbours in the order of their extents are the ones that are tried as a line.
void find_among(std::vector<Design> designs) {
  std::ranges::sort(designs, {}, [](const Design& design) {
    std::vector<double> extents;
    for (const Dim& axis : axes_of(*design.group)) extents.push_back(estimate(extent_of(axis)));
    return extents;
  });
  for (std::span<const Design> rest = designs; rest.size() >= fewest_members;) {
    const Group& first = *rest[0].group;
    const Line line(first, *rest[1].group);
    std::vector<int64_t> places;
    for (const Design& design : rest) {
      const std::optional<int64_t> place = line.place_of(design);
      if (!place) break;
      places.push_back(*place);
    }
    const Group general = places.size() >= fewest_members ? classified(line.at(Dim(member_symbol))) : Group();
    const bool is_family = general.pattern == first.pattern &&
                           (!first.matmul || general.matmul->b_is_packed == first.matmul->b_is_packed) &&
                           key_for(general).buffers.size() == key_for(first).buffers.size();
    const auto kernel = std::make_shared<const FusedKernel>(FusedKernel{{general}});
    for (size_t i = 0; is_family && i < places.size(); ++i) {
      for (PendingLaunch* launch : rest[i].launches) launch->family = {kernel, places[i]};
    }
    rest = rest.subspan(places.size() >= fewest_members ? places.size() : 1);
  }
}

}  // namespace

void find_families(std::vector<PendingLaunch>& launches) {
  std::map<std::string, std::vector<PendingLaunch*>> by_outline;
  for (PendingLaunch& launch : launches) {
    const Group& group = launch.kernel.groups[0];
    if (!launch.kernel.tile_fusion && !group.routine && !group.scatter_indices && !group.step_loop &&
        group.loaded_indices.empty() && !has_index(count_of(axes_of(group)))) {
      by_outline[outline_of(group)].push_back(&launch);
    }
  }
  for (const std::vector<PendingLaunch*>& alike : by_outline | std::views::values) {
    if (alike.size() < fewest_members) continue;
    std::map<std::string, Design> designs;
    for (PendingLaunch* launch : alike) {
      const Group& group = launch->kernel.groups[0];
      const std::string identity = key_for(group).identity;
      designs.try_emplace(identity, Design{&group, {}, identity}).first->second.launches.push_back(launch);
    }
    const auto distinct = designs | std::views::values;
    find_among({distinct.begin(), distinct.end()});
  }
}

}  // namespace opsmith::detail
