#include "opsmith/importer/translate/strings.h"

#include <algorithm>
#include <utility>

namespace opsmith::detail {
namespace {

constexpr proto::Text moving_operators[] = {"ArrayFeatureExtractor",
                                            "Compress",
                                            "Concat",
                                            "Expand",
                                            "Flatten",
                                            "Gather",
                                            "GatherElements",
                                            "GatherND",
                                            "Reshape",
                                            "Slice",
                                            "Split",
                                            "Squeeze",
                                            "Tile",
                                            "Transpose",
                                            "Unsqueeze",
                                            "Where"};
constexpr proto::Text comparing_operators[] = {"Equal", "OneHotEncoder", "Shape", "Size"};
constexpr proto::Text knowing_operators[] = {"CategoryMapper", "Identity",
                                             "LabelEncoder"};  // They mark their own.

}  // namespace

Items with_strings_as_numbers(NodeInHand& node, const std::function<Items()>& translate) {
  const auto is_among = [&](std::span<const proto::Text> names) {
    return std::ranges::count(names, node.op) > 0;
  };
  if (is_among(knowing_operators)) return translate();
  bool reads_strings = false;
  for (Item& input : node.inputs) reads_strings |= std::exchange(input.is_text, false);
  if (reads_strings && node.op == "Cast" && node.attribute<int>("to") == proto::string_type) {
    node.inputs[0].is_text = true;
    return {node.inputs[0]};
  }
  if (reads_strings && !is_among(moving_operators) && !is_among(comparing_operators)) {
    fail(
        "got the unsupported element type string, expected numbers; strings can only be moved, compared and "
        "looked up");
  }
  Items results = translate();
  for (Item& result : results) result.is_text |= reads_strings && is_among(moving_operators);
  if (node.has_strings("classlabels_strings") && node.op.ends_with("Classifier")) results[0].is_text = true;
  return results;
}

}  // namespace opsmith::detail
