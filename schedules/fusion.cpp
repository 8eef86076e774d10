// Fusion works backwards from the results. When a stage's turn comes all of its readers have been placed, so
// we know each *site* where it is needed: a group, and indices in terms of that group's axes. The stage is
// then computed at its sites if that repeats little work, and is otherwise stored.

#include <algorithm>
#include <ranges>
#include <unordered_set>

#include "opsmith/base/text.h"
#include "opsmith/schedules/draft.h"
#include "opsmith/schedules/factors.h"
#include "opsmith/schedules/group.h"

namespace opsmith::detail {
namespace {

constexpr int cheap_cost = 4;  // Recomputing this much is no worse than a store and a load.
constexpr size_t max_cheap_sites = 4;
constexpr size_t max_group_stages = 256;  // LLVM's time grows faster than the code does.
constexpr size_t max_index_text = 400;    // Views of views can double an index each time.

struct Site {
  size_t group;
  std::vector<Dim> indices;

  bool operator==(const Site&) const = default;
};

struct Facts {
  int cost = 0;                      // Of computing an element from placeholders and reductions.
  std::vector<Dim> reduced_extents;  // If it is a reduction, or a map of one with no more elements.
  std::vector<Site> sites;
  std::vector<size_t> gathering_groups;  // These read it at indices that are no site, so from memory.
};

bool contains(const std::vector<Dim>& list, const Dim& item) { return std::ranges::count(list, item) > 0; }

std::vector<Dim> without_units(std::vector<Dim> axes) {
  std::erase_if(axes, [](const Dim& axis) { return extent_of(axis) == 1; });
  return axes;
}

/// Pairs `own` with `axes` in order, giving 0 to those of extent 1.
std::vector<Dim> paired(std::vector<Dim> own, const std::vector<Dim>& axes) {
  auto next = axes.begin();
  for (Dim& index : own) index = extent_of(index) == 1 ? 0 : *next++;
  return own;
}

/// The group's axes in a site that visits each element of the stage exactly once.
std::optional<std::vector<Dim>> plain_axes(const Tensor& stage, const Site& site) {
  std::vector<Dim> axes;
  for (int i = 0; i < stage.rank(); ++i) {
    const Dim& index = site.indices[i];
    if (stage.shape()[i] == 1) continue;
    if (!is_index(index) || extent_of(index) != stage.shape()[i] || contains(axes, index)) {
      return std::nullopt;
    }
    axes.push_back(index);
  }
  return axes;
}

std::vector<Dim> all_axes(const Draft& draft) {
  std::vector<Dim> axes = draft.rows;
  axes.insert(axes.end(), draft.sweep.begin(), draft.sweep.end());
  return axes;
}

/// Whether the draft can have these rows, and a sweep of these extents. The first to ask decides.
bool try_to_sweep(Draft& draft, const std::vector<Dim>& rows, const std::vector<Dim>& extents) {
  if (!draft.sweep.empty()) {
    return std::ranges::is_permutation(rows, draft.rows) && extents_of(draft.sweep) == extents;
  }
  std::vector<Dim> rest = draft.rows;
  std::erase_if(rest, [&](const Dim& axis) { return contains(rows, axis); });
  if (!rest.empty() && extents_of(rest) != extents) return false;
  std::erase_if(draft.rows, [&](const Dim& axis) { return contains(rest, axis); });
  draft.sweep = rest.empty() ? new_indices(extents, "k") : rest;
  return true;
}

bool moves(const Site& site, const Dim& axis) {
  return std::ranges::any_of(site.indices, [&](const Dim& index) { return depends_on(index, axis); });
}

/// A scan along an axis of extent 1 is only a map.
const Scan* scan_of(const Tensor& stage) {
  const auto* scan = stage->as<Scan>();
  return scan != nullptr && stage.shape()[scan->axis] != 1 ? scan : nullptr;
}

class Fuser {
 public:
  explicit Fuser(const std::vector<Tensor>& results) {
    std::vector<Tensor> stages = stages_of(results);
    std::unordered_set<const Stage*> is_read;
    for (const Tensor& stage : stages) {
      learn_facts(stage);
      for (const Expr& read : reads_of(stage)) is_read.insert(stage_of(tensor_of(read)));
    }
    // Results that nothing reads go first, largest first, so that they can share groups.
    const auto turn = [&](const Tensor& stage) {
      return is_read.contains(stage_of(stage)) ? -1 : std::ssize(without_units(stage->indices));
    };
    std::ranges::stable_sort(stages, {}, turn);
    std::unordered_set<const Stage*> is_result;
    for (const Tensor& result : results) is_result.insert(stage_of(result));
    for (const Tensor& stage : stages | std::views::reverse) {
      if (!stage->is_placeholder() && stage.shape().element_count() != 0) {
        place(stage, is_result.contains(stage_of(stage)));
      }
    }
  }

  /// A group reads only what later drafts store.
  std::vector<Draft> drafts_in_running_order() const { return {drafts_.rbegin(), drafts_.rend()}; }

 private:
  void learn_facts(const Tensor& stage) {
    Facts& facts = facts_[stage_of(stage)];
    if (const Reduce* reduce = stage->reduction()) {
      facts.reduced_extents = extents_of(without_units(reduce->axes));
    }
    if (stage->as<Map>() == nullptr) return;
    facts.cost = cost_of({stage->value()});
    for (const Expr& read : reads_of(stage)) {
      const Facts& producer = facts_.at(stage_of(tensor_of(read)));
      facts.cost = std::min(facts.cost + producer.cost, 1000);
      if (facts.reduced_extents.empty() &&
          tensor_of(read).shape().element_count() == stage.shape().element_count()) {
        facts.reduced_extents = producer.reduced_extents;
      }
    }
  }

  void place(const Tensor& stage, bool is_result) {
    const Facts& facts = facts_.at(stage_of(stage));
    const bool is_unread = facts.sites.empty() && facts.gathering_groups.empty();
    if (is_unread && !is_result) return;
    if (stage->as<Sort>() != nullptr) {
      drafts_.push_back({.members = {{.stage = stage, .role = Member::Role::sort}}, .is_sealed = true});
      facts_.at(stage_of(tensor_of(stage->value()))).gathering_groups.push_back(drafts_.size() - 1);
      return;
    }
    if (const auto* scatter = stage->as<Scatter>()) {
      place_scatter(stage, *scatter);
      return;
    }
    if (const auto* join = stage->as<Join>()) {
      place_pieces(stage, *join);
      return;
    }
    if (!stage->is_fence) {
      if (!is_result && facts.gathering_groups.empty() && try_to_inline(stage, facts)) return;
      if (is_unread ? try_to_join_sibling(stage) : try_to_join_first_reader(stage, facts)) return;
    }
    drafts_.push_back({.rows = new_indices(extents_of(without_units(stage->indices)))});
    if (!try_to_store_at(stage, {drafts_.size() - 1, paired(stage->indices, drafts_.back().rows)})) {
      throw InternalError(formatted("{} does not fit a group of its own", stage.name()));
    }
  }

  /// Two groups: the updates, and before them a map that writes what they start from.
  void place_scatter(const Tensor& stage, const Scatter& scatter) {
    const std::vector<Dim> slice(stage->indices.begin() + std::ssize(scatter.positions),
                                 stage->indices.end());
    const Draft updates{.rows = new_indices(extents_of(without_units(slice))),
                        .sweep = new_indices(extents_of(without_units(scatter.axes)), "k"),
                        .is_sealed = true};
    Substitution to_group(slice, paired(slice, updates.rows));
    const std::vector<Dim> axes = paired(scatter.axes, updates.sweep);
    for (size_t i = 0; i < axes.size(); ++i) to_group.set(scatter.axes[i], axes[i]);
    std::vector<Expr> formulas = scatter.positions;
    formulas.push_back(scatter.value);
    drafts_.push_back(updates);
    add_member({stage, to_group(slice), Member::Role::update, formulas}, drafts_.size() - 1, to_group);

    drafts_.push_back({.rows = new_indices(extents_of(without_units(stage->indices))), .is_sealed = true});
    const std::vector<Dim> indices = paired(stage->indices, drafts_.back().rows);
    add_member({stage, indices, Member::Role::stored, {scatter.initial}}, drafts_.size() - 1,
               {stage->indices, indices});
  }

  /// A group for each piece.
  void place_pieces(const Tensor& stage, const Join& join) {
    Dim start = 0;
    for (size_t piece = 0; piece < join.pieces.size(); ++piece) {
      std::vector<Dim> own = stage->indices;
      own[join.axis] = join.axes[piece];
      if (extent_of(own[join.axis]) == 0) continue;
      drafts_.push_back({.rows = new_indices(extents_of(without_units(own))), .is_sealed = true});
      const Substitution to_group(own, paired(own, drafts_.back().rows));
      std::vector<Dim> place = to_group(own);
      place[join.axis] = start + place[join.axis];
      add_member({stage, place, Member::Role::stored, {join.pieces[piece]}}, drafts_.size() - 1, to_group);
      start = start + extent_of(own[join.axis]);
    }
  }

  bool try_to_inline(const Tensor& stage, const Facts& facts) {
    if (!std::ranges::all_of(facts.sites, [&](const Site& site) { return has_room(site); })) return false;
    // A contraction reads each element many times, and has no instruction to spare.
    const auto feeds_contraction = [&](const Site& site) {
      const Draft& draft = drafts_[site.group];
      return draft.has_contraction &&
             std::ranges::any_of(draft.sweep, [&](const Dim& axis) { return moves(site, axis); });
    };
    if (facts.cost > 0 && std::ranges::any_of(facts.sites, feeds_contraction)) return false;
    const bool has_one_site = facts.sites.size() == 1;
    if (stage->reduction() != nullptr || scan_of(stage) != nullptr) {
      if (!has_one_site || !try_to_fold_at(stage, facts.sites[0])) return false;
    } else if (has_one_site) {
      // What follows a reduction is worked out once per row, however many points read it.
      if (facts.cost > cheap_cost && facts.reduced_extents.empty() && is_repeated(stage, facts.sites[0])) {
        return false;
      }
    } else if (facts.cost > cheap_cost || (facts.cost > 0 && facts.sites.size() > max_cheap_sites)) {
      return false;
    }
    for (const Site& site : facts.sites) add_member(stage, site, Member::Role::inlined);
    return true;
  }

  /// Whether the site needs some elements more than once, as a broadcast or a window does.
  bool is_repeated(const Tensor& stage, const Site& site) const {
    const Draft& draft = drafts_[site.group];
    const Dim elements = stage.shape().element_count();
    if (proves_at_most(product_of(extents_of(all_axes(draft))), elements)) return false;
    // Symbolic sizes may leave that open. Then count the axes: each has to move some index.
    const auto moves_an_index = [&](const Dim& axis) { return moves(site, axis); };
    const bool is_tiled = std::ranges::any_of(extents_of(draft.sweep), has_index);
    if (!std::ranges::all_of(all_axes(draft), moves_an_index)) return true;
    return !is_tiled && proves_at_most(2 * elements, product_of(extents_of(all_axes(draft))));
  }

  bool try_to_join_first_reader(const Tensor& stage, const Facts& facts) {
    if (facts.sites.empty()) return false;
    const Site first = std::ranges::max(facts.sites, {}, &Site::group);
    return std::ranges::count(facts.sites, first.group, &Site::group) == 1 &&
           std::ranges::all_of(facts.gathering_groups, [&](size_t group) { return group < first.group; }) &&
           has_room(first) && try_to_store_at(stage, first);
  }

  /// Looks for a group whose first or last axes have the stage's extents.
  bool try_to_join_sibling(const Tensor& stage) {
    const std::vector<Dim> extents = extents_of(without_units(stage->indices));
    for (size_t group = drafts_.size(); group-- > 0;) {
      const std::vector<Dim> all = all_axes(drafts_[group]);
      if (extents.size() > all.size()) continue;
      for (const std::vector<Dim>& axes : {std::vector(all.begin(), all.begin() + std::ssize(extents)),
                                           std::vector(all.end() - std::ssize(extents), all.end())}) {
        if (extents_of(axes) != extents) continue;
        const Site site{group, paired(stage->indices, axes)};
        if (has_room(site) && try_to_store_at(stage, site)) return true;
      }
    }
    return false;
  }

  bool has_room(const Site& site) const {
    const Draft& draft = drafts_[site.group];
    return draft.members.size() < max_group_stages && joined(site.indices).size() < max_index_text;
  }

  bool try_to_store_at(const Tensor& stage, const Site& site) {
    if (drafts_[site.group].is_sealed) return false;
    if (stage->reduction() != nullptr || scan_of(stage) != nullptr) {
      if (!try_to_fold_at(stage, site)) return false;
    } else {
      const std::optional<std::vector<Dim>> axes = plain_axes(stage, site);
      Draft& draft = drafts_[site.group];
      if (!axes || (draft.has_contraction && axes->size() > draft.rows.size())) return false;
      // A statistic that is returned beside the normalised rows, such as their mean, is written once per row.
      const std::vector<Dim>& reduced = facts_.at(stage_of(stage)).reduced_extents;
      if (!std::ranges::is_permutation(*axes, draft.rows) &&
          !std::ranges::is_permutation(*axes, all_axes(draft)) && !try_to_sweep(draft, *axes, reduced)) {
        return false;
      }
    }
    add_member(stage, site, Member::Role::stored);
    return true;
  }

  /// A reduction fits where its indices are the group's rows and its axes the group's sweep. A scan makes one
  /// of the rows the sweep.
  bool try_to_fold_at(const Tensor& stage, const Site& site) {
    const std::optional<std::vector<Dim>> rows = plain_axes(stage, site);
    Draft& draft = drafts_[site.group];
    if (!rows || draft.has_contraction || draft.is_sealed) return false;
    const bool spans_the_group = draft.sweep.empty() && rows->size() == draft.rows.size();
    if (const Scan* scan = scan_of(stage)) {
      if (!spans_the_group) return false;
      draft.sweep = {site.indices[scan->axis]};
      std::erase(draft.rows, draft.sweep[0]);
      return draft.is_sealed = true;
    }
    const bool is_contraction =
        contraction_factors(stage->reduction()->combine, stage->value(), without_units(stage->indices))
            .has_value();
    if (is_contraction && !spans_the_group) return false;
    const Substitution at_site(stage->indices, site.indices);
    if (!try_to_sweep(draft, *rows, at_site(facts_.at(stage_of(stage)).reduced_extents))) return false;
    draft.has_contraction = is_contraction;
    return true;
  }

  void add_member(const Tensor& stage, const Site& site, Member::Role role) {
    Substitution to_group(stage->indices, site.indices);
    if (const Reduce* reduce = stage->reduction()) {
      const std::vector<Dim> axes = paired(reduce->axes, drafts_[site.group].sweep);
      for (size_t i = 0; i < axes.size(); ++i) to_group.set(reduce->axes[i], axes[i]);
    }
    add_member({stage, site.indices, role, {stage->value()}}, site.group, to_group);
  }

  /// Puts the member's formulas in terms of the group's axes, and notes where they need other stages.
  void add_member(Member member, size_t group, const Substitution& to_group) {
    Rewriter rewrite(to_group);
    for (Expr& formula : member.formulas) formula = rewrite(formula);
    for (const Expr& node : post_order(member.formulas)) {
      if (node->op != Op::read) continue;
      Facts& producer = facts_.at(stage_of(tensor_of(node)));
      if (const std::optional<std::vector<Dim>> indices = site_indices(node)) {
        const Site needed{group, *indices};
        if (!tensor_of(node)->is_placeholder() && std::ranges::count(producer.sites, needed) == 0) {
          producer.sites.push_back(needed);
        }
      } else {
        producer.gathering_groups.push_back(group);
      }
    }
    drafts_[group].members.push_back(std::move(member));
  }

  std::unordered_map<const Stage*, Facts> facts_;
  std::vector<Draft> drafts_;
};

}  // namespace

std::vector<Group> fuse_stages(const std::vector<Tensor>& results) {
  std::vector<Group> groups;
  for (const Draft& draft : Fuser(results).drafts_in_running_order()) groups.push_back(finish(draft));
  return groups;
}

}  // namespace opsmith::detail
