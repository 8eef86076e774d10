// Fusion works backwards from the results. When a stage is reached all of its readers have been placed, so we
// know each *site* where it is needed: a draft, and indices in terms of that draft's axes. The stage is then
// computed at its sites if that repeats little work, and is otherwise stored. For a softmax and a matmul:
//
//   stage               sites         decision
//   y = p @ w           none          stored: a new draft 0, over (i, j) and reducing over k
//   p = e / sum         0 at [i, k]   a matmul would repeat it for each j: a new draft 1, over (a, b)
//   sum                 1 at [a]      inlined: b becomes draft 1's reduction axis
//   e = exp(x - peak)   1 at [a, b]   inlined: both of its readers need it at the one site
//   peak                1 at [a]      inlined: it reduces over b too
//
// Draft 1 then runs before draft 0. Each stage that is stored keeps the reason, for `explain`.

#include "opsmith/schedules/fusion/fusion.h"

#include <algorithm>
#include <ranges>
#include <unordered_set>

#include "opsmith/base/text.h"
#include "opsmith/schedules/analysis/contractions.h"
#include "opsmith/schedules/analysis/locality.h"
#include "opsmith/schedules/analysis/sliding.h"
#include "opsmith/schedules/analysis/stencils.h"
#include "opsmith/schedules/fusion/routine_calls.h"
#include "opsmith/schedules/fusion/step_loop.h"

namespace opsmith::detail {
namespace {

constexpr int cheap_cost = 4;  // Recomputing this much is no worse than a store and a load.
constexpr int cheap_mask_cost =
    24;  // A mask that is stored takes the square of its inputs, and hides its bounds.
constexpr size_t max_cheap_sites = 4;     // Each is a copy of the code.
constexpr size_t max_group_stages = 256;  // LLVM's time grows faster than the code does.
constexpr size_t max_index_text = 400;    // Views of views can double an index each time.

constexpr size_t max_siblings_tried = 64;  // So that a formula of many results is fused in linear time.
constexpr int highest_cost = 1000;  // A cost can double with each stage, and only has to be known to be high.

struct Facts {
  int cost = 0;                      // Of computing an element from placeholders and reductions.
  std::vector<Dim> reduced_extents;  // If it is a reduction, or a map of one with no more elements.
  bool ends_contraction = false;
  bool only_widens = false;  // It is f16 or bf16 as f32, or a view of that.
  bool is_outer = false;     // It is a matrix that is made of vectors, as a mask is of its indices.
  int reads = 0;             // Of it, in all the formulas.
  std::vector<Site> sites;
  std::vector<size_t> gathering_groups;  // These read it at indices that are no site, so from memory.
  std::vector<std::optional<Tensor>> components;  // Those that are needed of a recurrence.
};

ptrdiff_t axis_count(const Tensor& stage) { return stage.rank() - std::ranges::count(stage.shape(), Dim(1)); }

bool moves(const Site& site, const Dim& axis) {
  return std::ranges::any_of(site.indices, [&](const Dim& index) { return depends_on(index, axis); });
}

/// A scan along an axis of extent 1 is only a map.
const Scan* scan_of(const Tensor& stage) {
  const auto* scan = stage->as<Scan>();
  return scan != nullptr && stage.shape()[scan->axis] != 1 ? scan : nullptr;
}

/// The stage whose tuples this is a component of, if it is one.
const Stage* tuple_of(const Tensor& stage) {
  const auto* component = stage->as<Component>();
  const Stage* source = component != nullptr ? stage_of(tensor_of(component->value)) : nullptr;
  return source != nullptr && source->as<GeneralReduce>() != nullptr ? source : nullptr;
}

bool reduces(const Tensor& stage) {
  return stage->reduction() != nullptr || scan_of(stage) != nullptr || tuple_of(stage) != nullptr;
}

/// Whether the stage is a view along whose last axis its source is contiguous.
bool keeps_runs(const Tensor& stage) {
  const Expr& value = stage->value();
  const std::optional<std::vector<Dim>> indices = value->op == Op::read ? site_indices(value) : std::nullopt;
  if (!indices || indices->empty() || stage.rank() == 0) return false;
  return depends_on(indices->back(), stage->indices.back());
}

/// Whether the stage is a view that at most changes the order of its source's axes.
bool only_permutes(const Tensor& stage) {
  const Expr& value = stage->value();
  const std::optional<std::vector<Dim>> indices = value->op == Op::read ? site_indices(value) : std::nullopt;
  return indices &&
         std::ranges::all_of(*indices, [](const Dim& index) { return index == 0 || is_index(index); }) &&
         stage.shape().element_count() == tensor_of(value).shape().element_count();
}

class Fuser {
 public:
  /// `is_in_a_task` says that the results are those of a step that one thread runs.
  Fuser(const std::vector<Tensor>& results, const Separation& separation, bool is_for_gpu,
        bool is_in_a_task = false)
      : separation_(separation), is_for_gpu_(is_for_gpu), is_in_a_task_(is_in_a_task) {
    const std::vector<Tensor> stages = stages_of(results);
    steps_ = Steps(stages);
    for (const Tensor& stage : stages) {
      learn_facts(stage);
      for (const Expr& read : reads_of(stage)) ++facts_.at(stage_of(tensor_of(read))).reads;
    }
    for (const Tensor& end : ends_of_contractions(stages, results)) {
      facts_.at(stage_of(end)).ends_contraction = true;
    }
    std::unordered_set<const Stage*> is_result;
    for (const Tensor& result : results) is_result.insert(stage_of(result));
    for (const Tensor& stage : placing_order(results)) {
      if (!stage->is_given() && stage.shape().element_count() != 0) {
        place(stage, is_result.contains(stage_of(stage)));
      }
    }
  }

  /// A group reads only what later drafts store.
  std::vector<Draft> drafts_in_running_order() const { return {drafts_.rbegin(), drafts_.rend()}; }

 private:
  /// Readers come before what they read. Results that nothing reads go first, largest first, so that they can
  /// share groups. But a statistic of rows goes as late as it can, when the groups that have those rows are
  /// there.
  std::vector<Tensor> placing_order(const std::vector<Tensor>& results) const {
    ptrdiff_t most_axes = 0;
    for (const Tensor& result : results) most_axes = std::max(most_axes, axis_count(result));
    const auto is_statistic = [&](const Tensor& stage) {
      const Facts& facts = facts_.at(stage_of(stage));
      return facts.reads == 0 && !facts.reduced_extents.empty() && !facts.ends_contraction &&
             axis_count(stage) < most_axes;
    };
    std::vector<Tensor> stages = results;
    std::ranges::stable_partition(stages, is_statistic);
    stages = stages_of(stages);
    std::ranges::stable_sort(stages, {}, [&](const Tensor& stage) {
      return facts_.at(stage_of(stage)).reads > 0 || is_statistic(stage) ? -1 : axis_count(stage);
    });
    std::ranges::reverse(stages);
    return stages;
  }

  void learn_facts(const Tensor& stage) {
    Facts& facts = facts_[stage_of(stage)];
    if (const Reduce* reduce = stage->reduction()) {
      facts.reduced_extents = extents_of(without_units(reduce->axes));
    }
    if (const Stage* tuple = tuple_of(stage)) {
      const Substitution to_own(tuple->indices, stage->indices);
      facts.reduced_extents = to_own(extents_of(without_units(tuple->inner_axes())));
    }
    if (stage->as<Map>() == nullptr) return;
    facts.cost = cost_of({stage->value()});
    facts.is_outer = axis_count(stage) > 1;
    for (const Expr& read : reads_of(stage)) {
      const Facts& producer = facts_.at(stage_of(tensor_of(read)));
      facts.cost = std::min(facts.cost + producer.cost, highest_cost);
      facts.is_outer &= producer.is_outer || axis_count(tensor_of(read)) < 2;
      facts.only_widens =
          is_widened_load(stage->value()) || (stage->value()->op == Op::read && producer.only_widens);
      if (facts.reduced_extents.empty() &&
          tensor_of(read).shape().element_count() == stage.shape().element_count()) {
        facts.reduced_extents = producer.reduced_extents;
      }
    }
  }

  void place(const Tensor& stage, bool is_result) {
    const Facts& facts = facts_.at(stage_of(stage));
    const bool is_unread = facts.sites.empty() && facts.gathering_groups.empty();
    if (!facts.components.empty()) place_recurrence(stage, facts.components);
    if (is_unread && !is_result) return;
    if (stage->as<GeneralReduce>() != nullptr) {
      for (const Site& site : facts.sites) add_member(stage, site, Member::Role::inlined);
      return;
    }
    if (const auto* component = stage->as<Component>(); component != nullptr && tuple_of(stage) == nullptr) {
      const Recurrence& loop = *tensor_of(component->value)->as<Recurrence>();
      auto& wanted = facts_.at(stage_of(tensor_of(component->value))).components;
      wanted.resize(loop.current.size() + loop.emitted.size());
      wanted[component->number] = stage;
      return;
    }
    reason_ = is_result ? "it is stored for the model's outputs, or for control flow" : "";
    if (stage->is_routine() || is_joined_by_routine(stage)) {
      reason_ = "it comes from a routine of the runtime's";
      drafts_.push_back({.is_sealed = true});
      add_member({.stage = stage, .role = Member::Role::routine}, drafts_.size() - 1, {});
      for (const Expr& read : reads_of(stage)) {
        facts_.at(stage_of(tensor_of(read))).gathering_groups.push_back(drafts_.size() - 1);
      }
      return;
    }
    if (const auto* scatter = stage->as<Scatter>()) {
      reason_ = "no element of a scatter is known until its last update";
      place_scatter(stage, *scatter);
      return;
    }
    if (stage->kept != 0) {
      reason_ = "it grows in place";
      place_new_part(stage, stage->value());
      return;
    }
    if (const auto* join = stage->as<Join>()) {
      reason_ = "each of its pieces is written by a loop of its own";
      place_pieces(stage, *join);
      return;
    }
    if (stage->is_fence) {
      reason_ = "its formula asks for it to be stored";
    } else if (stage->is_rearranged) {
      reason_ = "it is there for the order of its elements";
    } else {
      if (!facts.gathering_groups.empty()) {
        refuse("it is read at indices that depend on data, or that may be out of range");
      }
      if (!is_result && facts.gathering_groups.empty() && try_to_inline(stage, facts)) return;
      if (try_to_join_its_tuple(stage, facts)) return;
      if (is_unread ? try_to_join_sibling(stage) : try_to_join_first_reader(stage, facts)) return;
    }
    drafts_.push_back({.parallel_axes = new_indices(extents_of(without_units(stage->indices)))});
    if (!try_to_store_at(stage, {drafts_.size() - 1, paired(stage->indices, drafts_.back().parallel_axes)})) {
      throw InternalError(formatted("{} does not fit a group of its own", stage.name()));
    }
    // A reduction would store its results across their rows.
    drafts_.back().is_sealed |= stage->is_rearranged && stage->as<Map>() != nullptr;
  }

  /// The stages of its step get no sites here. They are fused by themselves, for one block of the state.
  void place_recurrence(const Tensor& stage, const std::vector<std::optional<Tensor>>& components) {
    std::vector<bool> is_wanted(components.size());
    for (size_t i = 0; i < components.size(); ++i) is_wanted[i] = components[i].has_value();
    const StepBlocks blocks = choose_step_blocks(stage, is_wanted, steps_, is_in_a_task_, is_for_gpu_);
    const StepContext context{steps_, separation_,
                              [&](const Tensor& map) { return facts_.at(stage_of(map)).reads == 1; }};
    const auto fuse = [&](const std::vector<Tensor>& results) {
      return groups_of(
          Fuser(results, separation_, is_for_gpu_, !blocks.is_launched).drafts_in_running_order());
    };
    const auto group =
        std::make_shared<const Group>(step_loop_group(stage, components, blocks, context, fuse));
    drafts_.push_back({.is_sealed = true, .finished = group});
    for (const Tensor& input : group->inputs()) {
      facts_.at(stage_of(input)).gathering_groups.push_back(drafts_.size() - 1);
    }
  }

  /// A loop for each piece could compute it in place. That gains nothing for pieces that are stored anyway.
  bool is_joined_by_routine(const Tensor& stage) const {
    constexpr ptrdiff_t most_copying_loops = 8;
    return !is_for_gpu_ && !is_in_a_task_ && is_plain_join(stage) &&
           std::ranges::count_if(reads_of(stage), [&](const Expr& read) {
             return tensor_of(read)->is_given() || facts_.at(stage_of(tensor_of(read))).reads > 1;
           }) >= most_copying_loops;
  }

  /// The last reason why the stage in hand stays out of a reader's group is the one that is reported.
  bool refuse(std::string reason) {
    reason_ = std::move(reason);
    return false;
  }

  /// Two groups: the updates, and before them a map that writes what they start from.
  void place_scatter(const Tensor& stage, const Scatter& scatter) {
    const std::vector<Dim> slice(stage->indices.begin() + std::ssize(scatter.positions),
                                 stage->indices.end());
    const Draft updates{.parallel_axes = new_indices(extents_of(without_units(slice))),
                        .reduction_axes = new_indices(extents_of(without_units(scatter.axes)), "k"),
                        .is_sealed = true};
    Substitution to_group(slice, paired(slice, updates.parallel_axes));
    const std::vector<Dim> axes = paired(scatter.axes, updates.reduction_axes);
    for (size_t i = 0; i < axes.size(); ++i) to_group.set(scatter.axes[i], axes[i]);
    std::vector<Expr> formulas = scatter.positions;
    formulas.push_back(scatter.value);
    drafts_.push_back(updates);
    add_member({stage, to_group(slice), Member::Role::update, formulas}, drafts_.size() - 1, to_group);

    place_new_part(stage, scatter.initial);
  }

  /// A group that writes `value` to all of the stage but what it has kept.
  void place_new_part(const Tensor& stage, const Expr& value) {
    std::vector<Dim> own = stage->indices;
    if (stage->kept != 0) own[0] = new_index("i", stage.shape()[0] - stage->kept);
    drafts_.push_back({.parallel_axes = new_indices(extents_of(without_units(own))), .is_sealed = true});
    std::vector<Dim> indices = paired(own, drafts_.back().parallel_axes);
    if (stage->kept != 0) indices[0] = indices[0] + stage->kept;
    add_member({stage, indices, Member::Role::stored, {value}}, drafts_.size() - 1,
               {stage->indices, indices});
  }

  /// A group for each piece.
  void place_pieces(const Tensor& stage, const Join& join) {
    Dim start = 0;
    for (size_t piece = 0; piece < join.pieces.size(); ++piece) {
      std::vector<Dim> own = stage->indices;
      own[join.axis] = join.axes[piece];
      if (extent_of(own[join.axis]) == 0) continue;
      drafts_.push_back({.parallel_axes = new_indices(extents_of(without_units(own)))});
      const Substitution to_group(own, paired(own, drafts_.back().parallel_axes));
      std::vector<Dim> place = to_group(own);
      place[join.axis] = start + place[join.axis];
      add_member({stage, place, Member::Role::stored, {join.pieces[piece]}}, drafts_.size() - 1, to_group);
      start = start + extent_of(own[join.axis]);
    }
  }

  bool try_to_inline(const Tensor& stage, const Facts& facts) {
    if (!std::ranges::all_of(facts.sites, [&](const Site& site) { return may_enter(stage, site); })) {
      return false;
    }
    // What looks like padding after a contraction, and adds no elements, is a mask, and belongs in its
    // epilogue.
    if (facts.sites.size() == 1 && is_padding(stage) && !facts.ends_contraction &&
        can_pad(drafts_[facts.sites[0].group])) {
      add_member(stage, facts.sites[0], Member::Role::inlined);
      return true;
    }
    // A contraction reads each element many times, and has no instruction to spare.
    const auto feeds_contraction = [&](const Site& site) {
      const Draft& draft = drafts_[site.group];
      const bool widens_blocks = facts.only_widens && draft.reduction_axes.size() == 1 && !is_for_gpu_;
      return draft.has_contraction && !is_copied(site) && !widens_blocks &&
             std::ranges::any_of(draft.reduction_axes, [&](const Dim& axis) { return moves(site, axis); });
    };
    // A view of what is stored anyway costs nothing, whatever that took to compute.
    const bool is_free = stage->as<Map>() != nullptr && only_permutes(stage) &&
                         facts_.at(stage_of(tensor_of(stage->value()))).reads > 1;
    if (facts.cost > 0 && !is_free && std::ranges::any_of(facts.sites, feeds_contraction)) {
      return refuse("a contraction reads each of its elements many times");
    }
    const bool has_one_site = facts.sites.size() == 1;
    // A contraction's stores take any strides at no cost, and the next one's loads then need none.
    if (facts.ends_contraction && has_one_site && stage->as<Map>() != nullptr &&
        feeds_contraction(facts.sites[0]) && keeps_runs(stage)) {
      return refuse("it lies between two contractions");
    }
    if (reduces(stage)) {
      if (!has_one_site) return refuse("it is a reduction that is read at several places");
      split_to_fit(facts.sites[0]);
      if (!try_to_reduce_at(stage, facts.sites[0])) return false;
    } else if (facts.ends_contraction && cost_of({stage->value()}) > 0 &&
               !(has_one_site && could_take_contraction(stage, facts.sites[0]))) {
      return refuse("it is the epilogue of a contraction, which cannot share its reader's loop");
    } else if (has_one_site) {
      // What follows a reduction is worked out once per row, however many points read it.
      const int most_cost = facts.is_outer && stage.dtype() == boolean ? cheap_mask_cost : cheap_cost;
      if (facts.cost > most_cost && !is_free && facts.reduced_extents.empty() &&
          is_repeated(stage, facts.sites[0])) {
        return refuse("it is costly, and its reader would compute each element several times");
      }
    } else if (facts.cost > cheap_cost || (facts.cost > 0 && facts.sites.size() > max_cheap_sites)) {
      return refuse("it is read at too many places to compute it at each");
    }
    for (const Site& site : facts.sites) add_member(stage, site, Member::Role::inlined);
    return true;
  }

  /// The rules for windows, stencils and Winograd's method read each element of the image about once.
  static bool can_pad(const Draft& draft) {
    return draft.has_contraction ? draft.is_winograd || !draft.pixel_axes.empty()
                                 : !draft.reduction_axes.empty() && !draft.is_sealed;
  }

  /// Whether the site is in a stencil's image, which a task copies, and not in its weights.
  bool is_copied(const Site& site) const {
    const Draft& draft = drafts_[site.group];
    return std::ranges::any_of(draft.pixel_axes, [&](const Dim& axis) { return moves(site, axis); });
  }

  bool could_take_contraction(const Tensor& stage, const Site& site) {
    split_to_fit(site);
    const Draft& draft = drafts_[site.group];
    const std::optional<std::vector<Dim>> parallel_axes = plain_axes(draft, stage, site.indices);
    return parallel_axes && parallel_axes->size() == draft.parallel_axes.size() &&
           draft.reduction_axes.empty() && !draft.is_sealed && !draft.has_contraction;
  }

  /// Whether the site needs some elements more than once, as a broadcast or a window does.
  bool is_repeated(const Tensor& stage, const Site& site) const {
    const Draft& draft = drafts_[site.group];
    const Dim elements = stage.shape().element_count();
    if (proves_at_most(product_of(extents_of(draft.axes())), elements)) return false;
    // Symbolic sizes may leave that open. Then count the axes: each has to move some index.
    const auto moves_an_index = [&](const Dim& axis) { return moves(site, axis); };
    const bool is_tiled = std::ranges::any_of(extents_of(draft.reduction_axes), has_index);
    if (!std::ranges::all_of(draft.axes(), moves_an_index)) return true;
    return !is_tiled && proves_at_most(2 * elements, product_of(extents_of(draft.axes())));
  }

  bool try_to_join_first_reader(const Tensor& stage, const Facts& facts) {
    if (facts.sites.empty()) return false;
    const Site& first = *std::ranges::max_element(facts.sites, {}, &Site::group);
    if (std::ranges::count(facts.sites, first.group, &Site::group) > 1 ||
        std::ranges::any_of(facts.gathering_groups, [&](size_t group) { return group >= first.group; }) ||
        !may_enter(stage, first) || (facts.ends_contraction && !could_take_contraction(stage, first))) {
      return false;
    }
    split_to_fit(first);
    return try_to_store_at(stage, first);
  }

  /// A group that works a tuple out may store any of its components, for the groups that run later.
  bool try_to_join_its_tuple(const Tensor& stage, const Facts& facts) {
    const Stage* const tuple = tuple_of(stage);
    if (tuple == nullptr || facts_.at(tuple).sites.empty()) return false;
    const Site site = facts_.at(tuple).sites.back();
    const auto runs_later = [&](size_t group) { return group < site.group; };
    return std::ranges::all_of(facts.sites, runs_later, &Site::group) &&
           std::ranges::all_of(facts.gathering_groups, runs_later) && try_to_store_at(stage, site);
  }

  /// Splits the group's axes until the site's indices no longer divide them.
  void split_to_fit(const Site& site) {
    while (const std::optional<Substitution> split = try_to_split(drafts_[site.group], site.indices)) {
      for (Facts* facts : needed_by_[site.group]) {
        for (Site& other : facts->sites) {
          if (other.group == site.group) other.indices = (*split)(other.indices);
        }
      }
    }
  }

  /// Looks for a group whose first or last axes have the stage's extents.
  bool try_to_join_sibling(const Tensor& stage) {
    const std::vector<Dim> extents = extents_of(without_units(stage->indices));
    const size_t oldest = drafts_.size() - std::min(drafts_.size(), max_siblings_tried);
    for (size_t group = drafts_.size(); group-- > oldest;) {
      const std::vector<Dim> all = drafts_[group].axes();
      if (extents.size() > all.size()) continue;
      for (const std::vector<Dim>& axes : {std::vector(all.begin(), all.begin() + std::ssize(extents)),
                                           std::vector(all.end() - std::ssize(extents), all.end())}) {
        if (extents_of(axes) != extents) continue;
        const Site site{group, paired(stage->indices, axes)};
        if (may_enter(stage, site) && try_to_store_at(stage, site)) return true;
      }
    }
    return false;
  }

  bool may_enter(const Tensor& stage, const Site& site) {
    const Draft& draft = drafts_[site.group];
    if (separation_ && stage->node >= 0 && !draft.nodes.contains(stage->node)) {
      for (const int other : draft.nodes) {
        if (const std::optional<std::string> reason = separation_(stage->node, other)) {
          return refuse(*reason);
        }
      }
    }
    if (draft.members.size() >= max_group_stages) {
      return refuse(formatted("its reader's kernel has {} stages already", max_group_stages));
    }
    return joined(site.indices).size() < max_index_text ||
           refuse("its reader's indices have grown too intricate");
  }

  bool try_to_store_at(const Tensor& stage, const Site& site) {
    if (drafts_[site.group].is_sealed) return false;
    if (reduces(stage)) {
      if (!try_to_reduce_at(stage, site)) return false;
    } else {
      const std::optional<std::vector<Dim>> axes = plain_axes(drafts_[site.group], stage, site.indices);
      Draft& draft = drafts_[site.group];
      if (!axes || (draft.has_contraction && axes->size() > draft.parallel_axes.size())) return false;
      // A statistic that is returned beside the normalised rows, such as their mean, is written once per row.
      const std::vector<Dim>& reduced = facts_.at(stage_of(stage)).reduced_extents;
      if (!std::ranges::is_permutation(*axes, draft.parallel_axes) &&
          !std::ranges::is_permutation(*axes, draft.axes()) && !try_to_reduce_over(draft, *axes, reduced)) {
        return false;
      }
    }
    add_member(stage, site, Member::Role::stored);
    return true;
  }

  /// Those of the draft's axes that move a stencil's pixels.
  std::vector<Dim> pixel_axes_at(const Tensor& stage, const Site& site) const {
    const std::optional<Stencil> stencil = as_stencil(*stage->reduction(), without_units(stage->indices));
    const Substitution at_site(stage->indices, site.indices);
    std::vector<Dim> axes = drafts_[site.group].parallel_axes;
    std::erase_if(axes, [&](const Dim& axis) {
      return !stencil || std::ranges::none_of(stencil->pixels, [&](const Slide& pixel) {
        return depends_on(at_site(pixel.output), axis);
      });
    });
    return axes;
  }

  /// A reduction fits where its indices are the group's parallel axes, and its axes the group's reduction
  /// axes. A scan makes a reduction axis of a parallel one.
  bool try_to_reduce_at(const Tensor& stage, const Site& site) {
    Draft& draft = drafts_[site.group];
    const std::optional<std::vector<Dim>> parallel_axes = plain_axes(draft, stage, site.indices);
    if (draft.has_contraction) {
      return refuse("its reader's kernel has a contraction, which takes the whole loop");
    }
    if (draft.is_sealed) {
      return refuse("its reader is a scatter, a scan or a transpose, which takes only maps");
    }
    if (!parallel_axes) {
      return refuse("it is a reduction, and its reader does not take each result exactly once");
    }
    const bool spans_the_group =
        draft.reduction_axes.empty() && parallel_axes->size() == draft.parallel_axes.size();
    if (const Scan* scan = scan_of(stage)) {
      if (!spans_the_group || !is_index(site.indices[scan->axis])) {
        return refuse("it is a scan, and its reader has other axes");
      }
      draft.reduction_axes = {site.indices[scan->axis]};
      std::erase(draft.parallel_axes, draft.reduction_axes[0]);
      return draft.is_sealed = true;
    }
    const bool is_ragged = tuple_of(stage) != nullptr && has_index(count_of(tuple_of(stage)->inner_axes()));
    if (is_ragged && !spans_the_group && std::ranges::count(facts_.at(tuple_of(stage)).sites, site) == 0) {
      return refuse("its range differs from row to row, and its reader has other axes");
    }
    const bool is_contraction = facts_.at(stage_of(stage)).ends_contraction;
    if (is_contraction && !spans_the_group) {
      return refuse("it is a contraction, and its reader reduces or repeats its results");
    }
    const Substitution at_site(stage->indices, site.indices);
    const std::vector<Dim> pixel_axes = stage->is_stencil ? pixel_axes_at(stage, site) : std::vector<Dim>();
    if (!pixel_axes.empty() && !draft.members.empty() &&
        std::ranges::count(pixel_axes, draft.parallel_axes.back()) == 0 &&
        is_too_short_for_lanes(extent_of(draft.parallel_axes.back()))) {
      return refuse("it is a stencil, and its reader interleaves its filters");
    }
    if (!try_to_reduce_over(draft, *parallel_axes, at_site(facts_.at(stage_of(stage)).reduced_extents))) {
      return refuse("it reduces over other axes than its reader's kernel does");
    }
    // Its one term would be repeated, if another reduction brought axes.
    draft.is_sealed = draft.reduction_axes.empty();
    draft.has_contraction = is_contraction;
    draft.pixel_axes = pixel_axes;
    draft.is_winograd = std::ranges::any_of(
        reads_of(stage), [&](const Expr& read) { return tensor_of(read)->weight_layout.winograd_m > 0; });
    return true;
  }

  void add_member(const Tensor& stage, const Site& site, Member::Role role) {
    Substitution to_group(stage->indices, site.indices);
    const bool is_tuple = stage->as<GeneralReduce>() != nullptr;
    if (is_tuple || stage->reduction() != nullptr) {
      const std::vector<Dim> own = stage->inner_axes();
      const std::vector<Dim> axes = reduction_point(drafts_[site.group], own);
      for (size_t i = 0; i < axes.size(); ++i) to_group.set(own[i], axes[i]);
    }
    add_member({stage, site.indices, role, is_tuple ? stage->formulas() : std::vector{stage->value()}},
               site.group, to_group);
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
        if (!tensor_of(node)->is_given() && std::ranges::count(producer.sites, needed) == 0) {
          producer.sites.push_back(needed);
          needed_by_[group].insert(&producer);
        }
      } else {
        producer.gathering_groups.push_back(group);
      }
    }
    if (member.role != Member::Role::inlined) member.reason = reason_;
    if (member.stage->node >= 0) drafts_[group].nodes.insert(member.stage->node);
    drafts_[group].members.push_back(std::move(member));
  }

  const Separation& separation_;
  bool is_for_gpu_;
  bool is_in_a_task_;
  Steps steps_;
  std::unordered_map<const Stage*, Facts> facts_;
  std::vector<Draft> drafts_;
  std::unordered_map<size_t, std::unordered_set<Facts*>> needed_by_;  // Those with a site in each draft.
  std::string reason_;
};

/// A node that does its work in one group is no member of another that only reads the result through its
/// views.
void drop_passing_nodes(const std::vector<Draft>& drafts, std::vector<Group>& groups) {
  std::unordered_set<int> have_stored;
  for (size_t i = 0; i < drafts.size(); ++i) {
    std::unordered_set<int> working;
    if (drafts[i].finished) working.insert(groups[i].nodes.begin(), groups[i].nodes.end());
    for (const Member& member : drafts[i].members) {
      const bool is_view = member.role == Member::Role::inlined && member.stage->as<Map>() != nullptr &&
                           member.formulas[0]->op == Op::read;
      if (!is_view) working.insert(member.stage->node);
    }
    std::erase_if(groups[i].nodes,
                  [&](int node) { return have_stored.contains(node) && !working.contains(node); });
    for (const Tensor& output : groups[i].outputs()) have_stored.insert(output->node);
  }
}

}  // namespace

std::vector<Draft> fuse_stages(const std::vector<Tensor>& results, const Separation& separation,
                               bool is_for_gpu) {
  return Fuser(results, separation, is_for_gpu).drafts_in_running_order();
}

std::vector<Group> groups_of(const std::vector<Draft>& drafts) {
  std::vector<Group> groups(drafts.size());
  std::ranges::transform(drafts, groups.begin(), finish);
  drop_passing_nodes(drafts, groups);
  return groups;
}

}  // namespace opsmith::detail
