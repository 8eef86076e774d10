#pragma once

// Fusion itself knows no kinds. They are names for what it does, so that users can count it and switch it
// off.

#include <filesystem>
#include <set>

#include "opsmith/graph/nodes.h"

namespace opsmith::detail {

/// A node's kind is read from its formula. That of a pair of nodes is the later of their two.
enum class FusionKind : uint8_t {
  chain,
  cast,
  view,
  multi_output,
  reduce,
  norm,
  segment,
  matmul,
  convolution
};
inline constexpr std::string_view fusion_kind_names[] = {
    "chain", "cast", "view", "multi_output", "reduce", "norm", "segment", "matmul", "convolution"};
inline std::string to_string(FusionKind kind) {
  return std::string(fusion_kind_names[static_cast<int>(kind)]);
}

FusionKind kind_of(const NodeFormula& formula);

/// The graph passes that a switch file can turn off. The rest are needed.
inline constexpr std::string_view optional_passes[] = {"fold_constants", "merge_common_subexpressions"};

/// The names of the passes and kinds that a fusion switch file turns off.
std::set<std::string> switched_off(const std::filesystem::path& file);

}  // namespace opsmith::detail
