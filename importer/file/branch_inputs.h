#pragma once

// A merged decoder is one If, and a run gives a dummy for each input that only the other branch reads:
//
//   mask [batch, length]    both branches       [1, 9]
//   keys [batch, length]    only `then_branch`  [1, 0] in a run that takes `else_branch`
//
// So such an input has sizes of its own, which are held to their names only once its branch is taken.

#include "opsmith/importer/file/proto.h"

namespace opsmith::detail {

/// For each name that only one branch of one of the graph's Ifs reads, that branch.
std::map<proto::Text, const proto::Graph*> sole_readers(const proto::Graph& graph);

}  // namespace opsmith::detail
