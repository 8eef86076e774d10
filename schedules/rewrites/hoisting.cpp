#include "opsmith/schedules/rewrites/hoisting.h"

#include <algorithm>

#include "opsmith/dsl/ir/steps.h"
#include "opsmith/schedules/analysis/estimates.h"

namespace opsmith::detail {
namespace {

constexpr double fewest_transposed_rows = 8;  // Fewer are as many streams, which the caches can follow.
constexpr double modest_growth = 8;  // Of what all steps store, over the sequences that it comes from.

/// Whether neighbours along `axis` are neighbours in memory, and the other axes have many points.
bool is_across_memory(const Shape& shape, int axis) {
  return product_of({shape.begin() + axis + 1, shape.end()}) == 1 &&
         estimate(product_of({shape.begin(), shape.begin() + axis})) >= fewest_transposed_rows;
}

/// It is shown each stage, producers first.
class Hoister {
 public:
  explicit Hoister(const std::vector<Tensor>& stages) : steps_(stages) {
    for (const Tensor& stage : stages) {
      const auto* loop = stage->as<Recurrence>();
      if (loop != nullptr) lengths_.emplace(stage_of(tensor_of(loop->position)), extent_of(loop->axes[0]));
    }
  }

  Tensor operator()(Stage stage, const Tensor& original) {
    if (stage.as<Component>() != nullptr) stack_first(stage);
    const std::set<const Stage*>& open = steps_.open_in(original);
    const Stage* const position =
        open.size() == 1 && lengths_.contains(*open.begin()) ? *open.begin() : nullptr;
    std::optional<Stage> lifted = position != nullptr ? for_all_steps(stage, position) : std::nullopt;
    std::optional<Tensor> all;
    const Footprint footprint = footprint_of(stage);
    if (lifted) {
      lifted->is_rearranged |= is_slice_across_memory(stage, position);
      const bool hoists = lifted->is_rearranged || pays_to_hoist(stage, footprint);
      all = make_tensor(*std::move(lifted));
      if (hoists) {
        std::vector<Expr> indices = {whole_read(positions_.at(position))};
        indices.insert(indices.end(), stage.indices.begin(), stage.indices.end());
        stage.body = Map{read(*all, indices)};
      }
    }
    Tensor result = make_tensor(std::move(stage));
    if (stage_of(original) == position) positions_.emplace(position, result);
    if (!open.empty()) in_steps_.emplace(stage_of(result), Lifted{result, all, footprint});
    return result;
  }

 private:
  /// In elements for each step, over a stage and those of its step that it reads.
  struct Footprint {
    double largest = 0;
    double largest_slice = 0;
  };

  struct Lifted {
    Tensor stage;
    std::optional<Tensor> for_all_steps;
    Footprint footprint;
  };

  static void stack_first(Stage& stage) {
    const int axis = stage.as<Component>()->axis;
    if (axis == 0 || !is_across_memory(stage.shape, axis)) return;
    Stage stacked = stage;
    std::rotate(stacked.indices.begin(), stacked.indices.begin() + axis, stacked.indices.begin() + axis + 1);
    stacked.shape = extents_of(stacked.indices);
    std::get<Component>(stacked.body).axis = 0;
    stage.body = Map{element(make_tensor(stacked), stacked.indices)};
  }

  bool is_position(const Expr& node, const Stage* position) const {
    return node->op == Op::read && tensor_of(node).is(positions_.at(position));
  }

  /// With the position as its first index.
  std::optional<Stage> for_all_steps(Stage stage, const Stage* position) const {
    if (stage.as<Map>() == nullptr && stage.reduction() == nullptr) return std::nullopt;
    const Dim t = new_index("i", lengths_.at(position));
    bool can_lift = true;
    Rewriter rewrite({}, [&](const Expr& node) -> Expr {
      if (is_position(node, position)) return t;
      const auto source = node->op == Op::read ? in_steps_.find(stage_of(tensor_of(node))) : in_steps_.end();
      if (source == in_steps_.end()) return node;
      const std::optional<Tensor>& all = source->second.for_all_steps;
      can_lift &= all.has_value();
      std::vector<Expr> indices = node->operands;
      indices.insert(indices.begin(), t);
      return all ? read(*all, indices, node->may_be_empty) : node;
    });
    rewrite_body(stage, rewrite);
    stage.indices.insert(stage.indices.begin(), t);
    stage.shape = extents_of(stage.indices);
    return can_lift ? std::optional(stage) : std::nullopt;
  }

  bool is_slice_across_memory(const Stage& stage, const Stage* position) const {
    if (stage.as<Map>() == nullptr || stage.value()->op != Op::read) return false;
    const std::vector<Expr>& indices = stage.value()->operands;
    const auto found =
        std::ranges::find_if(indices, [&](const Expr& each) { return is_position(each, position); });
    return found != indices.end() &&
           is_across_memory(tensor_of(stage.value()).shape(), static_cast<int>(found - indices.begin()));
  }

  Footprint footprint_of(const Stage& stage) const {
    if (stage.as<Map>() == nullptr && stage.reduction() == nullptr) return {};
    Footprint footprint{.largest = estimate(product_of(stage.shape))};
    for (const Expr& node : loads_in({stage.value()})) {
      const auto source = in_steps_.find(stage_of(tensor_of(node)));
      if (source == in_steps_.end()) continue;
      footprint.largest = std::max(footprint.largest, source->second.footprint.largest);
      footprint.largest_slice = std::max(footprint.largest_slice, source->second.footprint.largest_slice);
    }
    if (footprint.largest_slice == 0) footprint.largest_slice = footprint.largest;
    return footprint;
  }

  /// A reduction over weights, which are the same in every step, reads them once if it is hoisted. In return
  /// each step's values are stored, and an outer product of two slices would make those as large as the
  /// state.
  bool pays_to_hoist(const Stage& stage, const Footprint& footprint) const {
    if (stage.reduction() == nullptr) return false;
    return std::ranges::any_of(loads_in({stage.value()}), [&](const Expr& node) {
      const double weights = estimate(product_of(tensor_of(node).shape()));
      return !in_steps_.contains(stage_of(tensor_of(node))) &&
             footprint.largest <= std::max(weights, modest_growth * footprint.largest_slice);
    });
  }

  Steps steps_;
  // By the original stage of each recurrence's position.
  std::unordered_map<const Stage*, Dim> lengths_;
  std::unordered_map<const Stage*, Tensor> positions_;
  std::unordered_map<const Stage*, Lifted> in_steps_;  // By rewritten stage.
};

}  // namespace

std::vector<Tensor> hoist_from_steps(const std::vector<Tensor>& tensors) {
  const std::vector<Tensor> stages = stages_of(tensors);
  if (std::ranges::none_of(stages, [](const Tensor& stage) { return stage->as<Carried>() != nullptr; })) {
    return tensors;
  }
  check_steps_are_closed(tensors);
  Hoister hoister(stages);
  return rewrite_stages(tensors, {}, std::ref(hoister));
}

}  // namespace opsmith::detail
