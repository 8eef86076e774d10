#pragma once

// Decision trees, laid out so that one step serves every kind of node. A *slot* holds a test, whose two
// outcomes lie side by side:
//
//   next = children[slot] + !(x[features[slot]] <= thresholds[slot])
//
//         x0 <= 5             slot        0     1     2     3     4
//         /     \             features    0     leaf  1     leaf  leaf       A leaf's threshold is NaN, so it
//       leaf   x1 <= 2        thresholds  5     NaN   2     NaN   NaN        leads to itself. Its feature is
//              /     \        children    1     0     3     2     3          its number.
//            leaf    leaf
//
// A NaN always takes the second outcome. Where it should take the first, the test is turned round, on a
// negated copy of the feature. A test for membership is a binary search.

#include <span>

#include "opsmith/base/array.h"

namespace opsmith::detail {

/// In the order of `TreeEnsemble`'s modes.
enum class TreeTest : uint8_t {
  BRANCH_LEQ,
  BRANCH_LT,
  BRANCH_GTE,
  BRANCH_GT,
  BRANCH_EQ,
  BRANCH_NEQ,
  BRANCH_MEMBER,
  LEAF
};

struct TreeNode {
  TreeTest test = TreeTest::LEAF;
  int64_t feature = 0;
  std::vector<Number> values = {};  // A threshold, or the members of a set.
  bool is_true_of_nan = false;
  size_t if_true = 0;
  size_t if_false = 0;
  std::vector<std::pair<int64_t, Number>> weights = {};  // A leaf's, by target.
};

/// The arguments of the step `ForestScores`.
struct Forest {
  Array roots;
  Array features;
  Array thresholds;
  Array children;
  Array leaves;
  int64_t depth;
  int64_t feature_count;
  bool has_negated;
};

/// `identity` is the weight of a target that a leaf does not name. Throws if a tree has a cycle.
Forest lay_out_forest(std::span<const TreeNode> nodes, std::span<const size_t> roots, int64_t targets,
                      DType dtype, Number identity);

}  // namespace opsmith::detail
