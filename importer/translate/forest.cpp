#include "opsmith/importer/translate/forest.h"

#include <algorithm>
#include <cmath>
#include <optional>

#include "opsmith/base/text.h"

namespace opsmith::detail {
namespace {

constexpr int64_t no_target = -1;
constexpr int64_t many_targets = -2;
constexpr int64_t most_entries = INT32_MAX;  // A kernel indexes its tables with i32.

/// A test or a leaf, and what is known of all that lies below it.
struct Branch {
  int64_t feature;  // Or a leaf's number.
  bool is_negated = false;
  Number threshold = NAN;
  std::optional<int64_t> children = std::nullopt;
  int64_t depth = 0;
  int64_t target = no_target;
};

int64_t common_target(int64_t a, int64_t b) {
  return a == no_target || a == b ? b : b == no_target ? a : many_targets;
}

class ForestBuilder {
 public:
  ForestBuilder(std::span<const TreeNode> nodes, DType dtype)
      : nodes_(nodes), dtype_(dtype), branches_(nodes.size()), is_open_(nodes.size()) {}

  /// Children first, with a stack of its own, since a tree may be one long chain.
  Branch tree_at(size_t root) {
    for (std::vector<size_t> path = {root}; !path.empty();) {
      const size_t id = path.back();
      const TreeNode& node = nodes_[id];
      is_open_[id] = true;
      const size_t child =
          node.test == TreeTest::LEAF || branches_[node.if_true] ? node.if_false : node.if_true;
      if (node.test != TreeTest::LEAF && !branches_[child]) {
        if (is_open_[child]) fail("got a cycle through entry {} of its nodes, expected trees", child);
        path.push_back(child);
        continue;
      }
      if (!branches_[id]) branches_[id] = node.test == TreeTest::LEAF ? leaf(node) : test(node);
      path.pop_back();
    }
    return branch_at(root);
  }

  /// If each tree feeds one target, as boosted ones do, they are grouped by it, and a leaf is one number.
  Forest finish(const std::vector<Branch>& trees, int64_t targets, Number identity) {
    const bool is_grouped = std::ranges::count(trees, many_targets, &Branch::target) == 0;
    std::vector<std::vector<Number>> groups(is_grouped ? targets : 1);
    int64_t depth = 0;
    size_t longest = 1;
    for (const Branch& tree : trees) {
      std::vector<Number>& group = groups[is_grouped ? std::max<int64_t>(tree.target, 0) : 0];
      group.push_back(place(tree));
      longest = std::max(longest, group.size());
      depth = std::max(depth, tree.depth);
    }
    const TreeNode nothing;
    const Number empty_tree = place(leaf(nothing));
    const int64_t width = is_grouped ? 1 : targets;
    if (std::ssize(leaves_) * width > most_entries ||
        std::ssize(groups) * static_cast<int64_t>(longest) > most_entries) {
      fail("got {} leaves for {} targets, expected at most {} weights", leaves_.size(), targets,
           most_entries);
    }
    std::vector<Number> roots;
    for (std::vector<Number>& group : groups) {
      group.resize(longest, empty_tree);
      roots.insert(roots.end(), group.begin(), group.end());
    }

    const std::vector<int64_t> each_slot = {std::ssize(slots_)};
    Forest forest{Array::of(i32, {std::ssize(groups), static_cast<int64_t>(longest)}, roots),
                  Array(i32, each_slot),
                  Array(dtype_, each_slot),
                  Array(i32, each_slot),
                  leaf_weights(width, identity),
                  depth,
                  feature_count_,
                  std::ranges::any_of(slots_, &Branch::is_negated)};
    for (int64_t i = 0; i < each_slot[0]; ++i) {
      forest.features.set(i, slots_[i].feature + (slots_[i].is_negated ? feature_count_ : 0));
      forest.thresholds.set(i, slots_[i].threshold);
      forest.children.set(i, slots_[i].children.value_or(i - 1));
    }
    return forest;
  }

 private:
  Branch branch_at(size_t id) const { return branches_[id].value_or(Branch()); }

  int64_t place(const Branch& branch) {
    slots_.push_back(branch);
    return std::ssize(slots_) - 1;
  }

  Array leaf_weights(int64_t width, Number identity) const {
    const Array weights(dtype_, {std::ssize(leaves_), width});
    for (int64_t i = 0; identity != 0 && i < weights.size(); ++i) weights.set(i, identity);
    for (int64_t i = 0; i < std::ssize(leaves_); ++i) {
      for (const auto& [target, weight] : leaves_[i]->weights) {
        const int64_t entry = (i * width) + (width > 1 ? target : 0);
        const Number earlier = weights.get(entry);
        weights.set(entry, identity == 0  ? earlier + weight
                           : identity > 0 ? std::min(earlier, weight)
                                          : std::max(earlier, weight));
      }
    }
    return weights;
  }

  Branch leaf(const TreeNode& node) {
    Branch branch{std::ssize(leaves_)};
    leaves_.push_back(&node);
    for (const auto& [target, weight] : node.weights) branch.target = common_target(branch.target, target);
    return branch;
  }

  /// `x < value` is `x <= below(value)`. Nothing is at most a NaN.
  Number below(Number value) const {
    if (value == -INFINITY) return NAN;
    return dtype_ == f64 ? std::nextafter(static_cast<double>(value), -HUGE_VAL)
                         : std::nextafter(static_cast<float>(value), -INFINITY);
  }

  Branch at_most(int64_t feature, bool is_negated, Number threshold, const Branch& first,
                 const Branch& second) {
    const int64_t children = place(first);
    place(second);
    return {feature,
            is_negated,
            threshold,
            children,
            std::max(first.depth, second.depth) + 1,
            common_target(first.target, second.target)};
  }

  /// The intervals between the cuts take turns, from `outside` at both ends.
  Branch search(int64_t feature, std::span<const Number> cuts, size_t first, size_t end,
                const Branch& outside, const Branch& inside) {
    if (first == end) return first % 2 == 0 ? outside : inside;
    const size_t middle = (first + end) / 2;
    const Branch lower = search(feature, cuts, first, middle, outside, inside);
    return at_most(feature, false, cuts[middle], lower,
                   search(feature, cuts, middle + 1, end, outside, inside));
  }

  Branch test(const TreeNode& node) {
    feature_count_ = std::max(feature_count_, node.feature + 1);
    const bool is_opposite = node.test == TreeTest::BRANCH_GT || node.test == TreeTest::BRANCH_GTE ||
                             node.test == TreeTest::BRANCH_NEQ;
    const Branch yes = branch_at(is_opposite ? node.if_false : node.if_true);
    const Branch no = branch_at(is_opposite ? node.if_true : node.if_false);
    const bool nan_says_yes = (node.is_true_of_nan || node.test == TreeTest::BRANCH_NEQ) != is_opposite;
    std::vector<Number> values = node.values;
    for (Number& value : values) value = convert(value, dtype_);
    if (node.test < TreeTest::BRANCH_EQ) {
      const bool is_strict = node.test == TreeTest::BRANCH_LT || node.test == TreeTest::BRANCH_GTE;
      return nan_says_yes ? at_most(node.feature, true, is_strict ? -values[0] : below(-values[0]), no, yes)
                          : at_most(node.feature, false, is_strict ? below(values[0]) : values[0], yes, no);
    }
    std::ranges::sort(values);
    std::vector<Number> cuts;
    for (const Number value : values) {
      if (cuts.empty() || cuts.back() != value) cuts.insert(cuts.end(), {below(value), value});
    }
    const Branch numbers = search(node.feature, cuts, 0, cuts.size(), no, yes);
    return nan_says_yes ? at_most(node.feature, false, INFINITY, numbers, yes) : numbers;
  }

  std::span<const TreeNode> nodes_;
  DType dtype_;
  std::vector<std::optional<Branch>> branches_;  // For each node that is finished.
  std::vector<bool> is_open_;
  std::vector<Branch> slots_;
  std::vector<const TreeNode*> leaves_;
  int64_t feature_count_ = 0;
};

void check_tree_node(const TreeNode& node, int64_t targets) {
  constexpr int64_t most_features = most_entries / 2;
  if (node.feature < 0 || node.feature >= most_features) {
    fail("got the feature {}, expected one of the input's", node.feature);
  }
  if (node.test != TreeTest::LEAF &&
      std::ranges::any_of(node.values, [](Number value) { return std::isnan(value); })) {
    fail("got a threshold that is NaN, expected a number");
  }
  for (const auto& [target, weight] : node.weights) {
    if (target < 0 || target >= targets) {
      fail("got the target or class {}, expected one below {}", target, targets);
    }
  }
}

}  // namespace

Forest lay_out_forest(std::span<const TreeNode> nodes, std::span<const size_t> roots, int64_t targets,
                      DType dtype, Number identity) {
  constexpr int64_t most_targets = 1 << 20;
  if (targets < 1 || targets > most_targets) fail("got {} targets, expected 1 to {}", targets, most_targets);
  for (const TreeNode& node : nodes) check_tree_node(node, targets);
  ForestBuilder builder(nodes, dtype);
  std::vector<Branch> trees;
  for (const size_t root : roots) trees.push_back(builder.tree_at(root));
  return builder.finish(trees, targets, identity);
}

}  // namespace opsmith::detail
