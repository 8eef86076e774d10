#include "opsmith/schedules/analysis/reduction_passes.h"

#include <algorithm>
#include <unordered_set>

namespace opsmith::detail {
namespace {

/// Whether loading `value` back is cheaper than computing it again.
bool is_worth_keeping(const Expr& value, const Dim& axis) {
  constexpr int store_and_load_cost = 8;
  const auto streams = std::ranges::count_if(post_order({value}), [&](const Expr& node) {
    return node->op == Op::read && !node->operands.empty() && depends_on(node->operands[0]->size, axis);
  });
  return cost_of({value}) >= store_and_load_cost || streams >= 2;
}

class Planner {
 public:
  Planner(const Group& group, const ReductionPassOptions& options, std::vector<Tensor>& scratch)
      : reduction_axes_(group.reduction_axes), options_(options), scratch_(scratch) {
    const std::vector<int> levels = reduction_levels(group.reductions);
    for (size_t i = 0; i < levels.size(); ++i) {
      const Reduction& reduction = group.reductions[i];
      const int level = levels[i];
      analyse(reduction.value);
      facts_[node_of(reduction.total)] = {.level = level};
      pass(level).reductions.push_back(reduction);
      keep_if_per_row(reduction.value);
    }
    const int last_level = std::max<int>(static_cast<int>(passes_.size()), 1);
    for (const Write& write : group.outer_writes) pass(analyse(write.value)).outer_writes.push_back(write);
    for (const Write& write : group.inner_writes) {
      const int earliest = analyse(write.value) + 1;
      pass(options.reductions_can_write ? earliest : last_level).inner_writes.push_back(write);
      keep_if_per_row(write.value);
    }
  }

  std::vector<ReductionPass> run() {
    std::vector<ReductionPass> planned;
    for (size_t level = 0; level < passes_.size(); ++level) {
      ReductionPass current = passes_[level];
      ReductionPass before;
      const std::vector<Write> points = kept_points(level);
      if (options_.reductions_can_write) {
        std::ranges::copy(points, std::back_inserter(current.inner_writes));
      } else {
        before.inner_writes = points;
        planned.push_back(reading_what_is_kept(before));
        note_kept(points);
      }
      const std::vector<Write> rows = kept_rows(level);
      std::ranges::copy(rows, std::back_inserter(current.outer_writes));
      planned.push_back(reading_what_is_kept(current));
      note_kept(points);
      note_kept(rows);
    }
    std::erase_if(planned, [](const ReductionPass& pass) {
      return pass.inner_writes.empty() && pass.outer_writes.empty();
    });
    return planned;
  }

 private:
  struct Facts {
    int level = 0;  // How many passes have to finish before it is known.
    bool per_point = false;
  };

  ReductionPass& pass(int level) {
    if (level >= std::ssize(passes_)) passes_.resize(level + 1);
    return passes_[level];
  }

  /// Returns the level of `value`, and notes the per-row values that have to outlive their pass.
  int analyse(const Expr& value) {
    const auto is_known = [&](const Expr& node) { return facts_.contains(node_of(node)); };
    for (const Expr& node : post_order({value}, is_known)) {
      if (is_known(node)) continue;
      Facts facts{.per_point = std::ranges::any_of(
                      reduction_axes_, [&](const Dim& axis) { return depends_on(node->size, axis); })};
      for (const Expr& operand : node->operands) {
        facts.level = std::max(facts.level, facts_of(operand).level);
        facts.per_point |= facts_of(operand).per_point;
      }
      for (const Expr& operand : node->operands) {
        if (facts.per_point || facts.level > facts_of(operand).level) keep_if_per_row(operand);
      }
      facts_[node_of(node)] = facts;
    }
    return facts_of(value).level;
  }

  const Facts& facts_of(const Expr& node) const { return facts_.at(node_of(node)); }

  void keep_if_per_row(const Expr& node) {
    const bool needs_keeping = !facts_of(node).per_point && facts_of(node).level > 0;
    if (needs_keeping && std::ranges::count(row_values_, node_of(node), node_of) == 0) {
      row_values_.push_back(node);
    }
  }

  std::vector<Write> kept_rows(size_t level) {
    std::vector<Write> writes;
    for (const Expr& node : row_values_) {
      if (std::cmp_equal(facts_of(node).level, level)) writes.push_back(keep("row", node, options_.rows));
    }
    return writes;
  }

  /// The costly values of this pass that a later one needs too, such as the exponentials of a softmax.
  std::vector<Write> kept_points(size_t level) {
    if (!options_.points) return {};
    const auto is_kept = [&](const Expr& node) { return kept_.contains(node_of(node)); };
    std::unordered_set<const ExprNode*> computed;
    for (const Expr& node : post_order(point_values(level, level + 1), is_kept)) {
      computed.insert(node_of(node));
    }
    const auto is_computed = [&](const Expr& node) { return computed.contains(node_of(node)); };
    std::vector<Write> writes;
    for (const Expr& node : post_order(point_values(level + 1, passes_.size()), is_computed)) {
      if (is_computed(node) && facts_of(node).per_point &&
          is_worth_keeping(rewriter()(node), reduction_axes_.back())) {
        writes.push_back(keep("point", node, *options_.points));
      }
    }
    return writes;
  }

  std::vector<Expr> point_values(size_t first_level, size_t end_level) const {
    std::vector<Expr> values;
    for (size_t level = first_level; level < end_level; ++level) {
      for (const Reduction& reduction : passes_[level].reductions) values.push_back(reduction.value);
      for (const Write& write : passes_[level].inner_writes) values.push_back(write.value);
    }
    return values;
  }

  Write keep(const std::string& name, const Expr& value, const Slots& slots) {
    scratch_.push_back(new_buffer(name, value.dtype(), slots.count));
    return {scratch_.back(), slots.offset, value};
  }

  void note_kept(const std::vector<Write>& writes) {
    for (const Write& write : writes) kept_.emplace(node_of(write.value), write);
  }

  Rewriter rewriter() const {
    Rewriter rewrite;
    for (const auto& [node, write] : kept_) rewrite.replace(write.value, load(write.buffer, write.offset));
    return rewrite;
  }

  ReductionPass reading_what_is_kept(ReductionPass pass) const {
    Rewriter rewrite = rewriter();
    for (Reduction& reduction : pass.reductions) reduction.value = rewrite(reduction.value);
    return {pass.reductions, rewritten(pass.inner_writes, rewrite), rewritten(pass.outer_writes, rewrite)};
  }

  const std::vector<Dim>& reduction_axes_;
  const ReductionPassOptions& options_;
  std::vector<Tensor>& scratch_;
  std::unordered_map<const ExprNode*, Facts> facts_;
  std::vector<ReductionPass> passes_;  // By the level of their outer writes.
  std::vector<Expr> row_values_;
  std::unordered_map<const ExprNode*, Write> kept_;
};

}  // namespace

std::vector<int> reduction_levels(const std::vector<Reduction>& reductions) {
  std::unordered_map<const ExprNode*, int> known_after;  // By node: the passes that have to finish first.
  const auto is_known = [&](const Expr& node) { return known_after.contains(node_of(node)); };
  std::vector<int> levels;
  while (levels.size() < reductions.size()) {
    const Reduction& first = reductions[levels.size()];
    const auto tuple =
        std::span(reductions).subspan(levels.size(), first.combiner ? first.combiner->results.size() : 1);
    int latest = 0;
    for (const Reduction& reduction : tuple) {
      for (const Expr& node : post_order({reduction.value}, is_known)) {
        if (is_known(node)) continue;
        int level = 0;
        for (const Expr& operand : node->operands) level = std::max(level, known_after.at(node_of(operand)));
        known_after[node_of(node)] = level;
      }
      latest = std::max(latest, known_after.at(node_of(reduction.value)));
    }
    for (const Reduction& reduction : tuple) {
      known_after[node_of(reduction.total)] = levels.emplace_back(latest + 1);
    }
  }
  return levels;
}

std::vector<ReductionPass> plan_reduction_passes(const Group& group, const ReductionPassOptions& options,
                                                 std::vector<Tensor>& scratch) {
  return Planner(group, options, scratch).run();
}

}  // namespace opsmith::detail
