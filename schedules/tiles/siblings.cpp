#include "opsmith/schedules/tiles/siblings.h"

#include <algorithm>
#include <unordered_set>

#include "opsmith/schedules/analysis/axes.h"
#include "opsmith/schedules/analysis/panels.h"
#include "opsmith/schedules/analysis/patterns.h"

namespace opsmith::detail {
namespace {

constexpr size_t most_siblings = 3;      // Each is a copy of the code.
constexpr size_t farthest_sibling = 24;  // In groups. Moving one keeps its result alive for longer.

/// The group as the matmul rule will get it, if that has weights and nothing else has claimed it.
std::optional<Group> as_product_of_weights(const Group& group) {
  const std::vector<Tensor> inputs = group.inputs();
  const auto is_in_panels = [](const Tensor& input) {
    return input->weight_layout.is_in_panels && input->weight_layout.winograd_m == 0;
  };
  if (group.tile_fusion || !group.loaded_indices.empty() || std::ranges::none_of(inputs, is_in_panels)) {
    return std::nullopt;
  }
  Group product = classified(simplify_axes(group));
  const bool suits =
      product.matmul && product.matmul->b_is_packed && main_load(product.matmul->a)->op == Op::read &&
      std::ranges::none_of(group.outputs(), [](const Tensor& output) { return output->failure.has_value(); });
  return suits ? std::optional(product) : std::nullopt;
}

std::vector<Dim> axes_of(const Matmul& matmul) {
  std::vector<Dim> axes = matmul.batch;
  for (const std::vector<Dim>& more : {matmul.m, {matmul.n}, matmul.k}) {
    axes.insert(axes.end(), more.begin(), more.end());
  }
  return axes;
}

/// Whether the two products differ only in the tensors that they read, so that the rule cuts them alike.
bool are_tiled_alike(const Matmul& a, const Matmul& b) {
  if (a.m.size() != b.m.size() || a.k.size() != b.k.size() ||
      extents_of(axes_of(a)) != extents_of(axes_of(b))) {
    return false;
  }
  const Substitution to_b(axes_of(a), axes_of(b));
  return std::ranges::equal(
      post_order({a.product}), post_order({b.product}), [&](const Expr& x, const Expr& y) {
        return x->op == y->op && x.dtype() == y.dtype() && x->value == y->value && to_b(x->size) == y->size &&
               (x->op != Op::read || tensor_of(x).shape() == tensor_of(y).shape());
      });
}

bool may_follow(const Group& earlier, const Group& later) {
  const Matmul& a = *earlier.matmul;
  const Matmul& b = *later.matmul;
  if (!tensor_of(main_load(a.a)).is(tensor_of(main_load(b.a))) || a.m_extent() != b.m_extent()) return false;
  std::vector<Expr> values = values_of(b.epilogue);
  values.push_back(b.product);
  for (const Expr& load : loads_in(values)) {
    const auto write =
        std::ranges::find_if(a.epilogue, [&](const Write& each) { return each.buffer.is(tensor_of(load)); });
    if (write != a.epilogue.end() &&
        (load->operands.size() > 1 || !are_tiled_alike(a, b) ||
         Substitution(axes_of(a), axes_of(b))(write->offset) != load->operands[0]->size)) {
      return false;
    }
  }
  return true;
}

/// Moves the groups from `first` up to `end` to just before the one at `later`, and those between that need
/// them to after it. Returns where they now start. Nothing, if `later` needs one of those.
std::optional<size_t> try_to_gather(std::vector<Group>& groups, size_t first, size_t end, size_t later) {
  std::unordered_set<const Stage*> waiting;
  const auto waits = [&](const Group& group) {
    const auto is_waiting = [&](const Tensor& buffer) { return waiting.contains(stage_of(buffer)); };
    return std::ranges::any_of(group.inputs(), is_waiting) ||
           std::ranges::any_of(group.outputs(), is_waiting);
  };
  const auto note_outputs = [](const Group& group, auto& buffers) {
    for (const Tensor& output : group.outputs()) buffers.insert(stage_of(output));
  };
  for (size_t i = first; i < end; ++i) note_outputs(groups[i], waiting);
  std::vector<Group> before;
  std::vector<Group> after;
  for (size_t i = end; i < later;) {
    size_t count = 1;  // A tile fusion's groups stay together.
    while (groups[i].tile_fusion && i + count < later &&
           groups[i + count].tile_fusion == groups[i].tile_fusion) {
      ++count;
    }
    const auto run = std::span(groups).subspan(i, count);
    const bool goes_after = std::ranges::any_of(run, waits);
    for (const Group& group : run) {
      if (goes_after) note_outputs(group, waiting);
      (goes_after ? after : before).push_back(group);
    }
    i += count;
  }
  waiting.clear();
  for (const Group& group : after) note_outputs(group, waiting);
  if (waits(groups[later])) return std::nullopt;

  const size_t start = first + before.size();
  std::ranges::copy(std::span(groups).subspan(first, end - first), std::back_inserter(before));
  before.push_back(groups[later]);
  std::ranges::move(after, std::back_inserter(before));
  std::ranges::move(before, groups.begin() + static_cast<ptrdiff_t>(first));
  return start;
}

}  // namespace

std::vector<Group> join_siblings(std::vector<Group> groups) {
  for (size_t i = 0; i < groups.size();) {
    const std::optional<Group> eldest = as_product_of_weights(groups[i]);
    if (!eldest) {
      ++i;
      continue;
    }
    const Tensor input = tensor_of(main_load(eldest->matmul->a));
    std::vector<Group> parts = {*eldest};
    size_t first = i;
    for (size_t later = i + 1;
         later < std::min(groups.size(), i + farthest_sibling) && parts.size() < most_siblings; ++later) {
      const std::optional<Group> other =
          std::ranges::count(groups[later].inputs(), stage_of(input), stage_of) > 0
              ? as_product_of_weights(groups[later])
              : std::nullopt;
      if (!other ||
          !std::ranges::all_of(parts, [&](const Group& part) { return may_follow(part, *other); })) {
        continue;
      }
      if (const std::optional<size_t> start = try_to_gather(groups, first, first + parts.size(), later)) {
        first = *start;
        parts.push_back(*other);
      }
    }
    if (parts.size() == 1) {
      ++i;
      continue;
    }
    const auto fusion = std::make_shared<const TileFusion>(
        TileFusion{.parts = parts, .are_siblings = true, .group_count = parts.size()});
    for (Group& group : std::span(groups).subspan(first, parts.size())) group.tile_fusion = fusion;
  }
  return groups;
}

}  // namespace opsmith::detail
