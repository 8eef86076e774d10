#include "opsmith/schedules/rewrites/concatenations.h"

#include <algorithm>
#include <unordered_set>

#include "opsmith/schedules/analysis/axes.h"
#include "opsmith/schedules/analysis/contractions.h"
#include "opsmith/schedules/analysis/estimates.h"

namespace opsmith::detail {
namespace {

/// The map as pieces, if it is `select(i < a, _, select(i < b, _, _))` along one axis.
std::optional<Join> as_pieces(const Stage& map) {
  std::vector<Dim> ends;
  std::vector<Expr> values;
  Expr rest = map.value();
  std::optional<Dim> axis;
  for (; rest->op == Op::select; rest = rest->operands[2]) {
    const Dim difference = compared_sizes(rest->operands[0]).value_or(0);
    const std::vector<Dim> used = used_by(difference, map.indices);
    if (used.size() != 1 || axis.value_or(used[0]) != used[0] || stride_of(difference, used[0]) != Dim(1)) {
      return std::nullopt;
    }
    axis = used[0];
    ends.push_back(used[0] - difference);
    values.push_back(rest->operands[1]);
  }
  if (!axis) return std::nullopt;
  ends.push_back(extent_of(*axis));
  values.push_back(rest);
  Join join{static_cast<int>(std::ranges::find(map.indices, *axis) - map.indices.begin())};
  for (size_t i = 0; i < ends.size(); ++i) {
    const Dim start = i == 0 ? 0 : ends[i - 1];
    if (!proves_at_most(start + 1, ends[i])) return std::nullopt;
    const Dim& within = join.axes.emplace_back(new_index("i", ends[i] - start));
    join.pieces.push_back(Rewriter({{*axis}, {start + within}})(values[i]));
  }
  return join;
}

class Joiner {
 public:
  Joiner(const std::vector<Tensor>& tensors, const Separation& separation) : separation_(separation) {
    const std::vector<Tensor> stages = stages_of(tensors);
    for (const Tensor& tensor : tensors) ++reads_[stage_of(tensor)];
    for (const Tensor& stage : stages) {
      std::unordered_set<const Stage*> sources;
      for (const Expr& read : reads_of(stage)) {
        const Stage* source = stage_of(tensor_of(read));
        if (sources.insert(source).second) ++reads_[source];
      }
    }
    for (const Tensor& end : ends_of_contractions(stages, tensors)) ends_.insert(stage_of(end));
  }

  Tensor operator()(Stage stage, const Tensor& original) {
    const bool may_join = stage.as<Map>() != nullptr && !separation_ && !stage.updates && stage.kept == 0 &&
                          stage.requirements.empty();
    std::optional<Join> join = may_join ? pushed_into_pieces(stage) : std::nullopt;
    if (may_join && !join) join = as_pieces(stage);
    const bool joins = join && is_mostly_contractions(*join, stage);
    if (joins) stage.body = *join;
    const Tensor result = kept_.emplace_back(make_tensor(std::move(stage)));
    if (reads_[stage_of(original)] == 1 && !original->is_fence) {
      if (joins) joins_.insert(stage_of(result));
      if (ends_.contains(stage_of(original))) free_ends_.insert(stage_of(result));
    }
    return result;
  }

 private:
  bool is_mostly_contractions(const Join& join, const Stage& stage) const {
    double share = 0;
    for (size_t i = 0; i < join.pieces.size(); ++i) {
      const auto is_free = [&](const Expr& node) { return free_ends_.contains(stage_of(tensor_of(node))); };
      if (std::ranges::any_of(loads_in({join.pieces[i]}), is_free)) {
        share += estimate(extent_of(join.axes[i]));
      }
    }
    return 2 * share >= estimate(stage.shape[join.axis]);
  }

  /// If the map is the one reader of such a join, element by element.
  std::optional<Join> pushed_into_pieces(const Stage& map) const {
    std::vector<Expr> reads = loads_in({map.value()});
    std::erase_if(reads, [&](const Expr& node) { return !joins_.contains(stage_of(tensor_of(node))); });
    const auto is_plain = [&](const Expr& node) {
      const std::optional<std::vector<Dim>> indices = static_indices(node);
      return tensor_of(node).is(tensor_of(reads[0])) && tensor_of(node).shape() == map.shape && indices &&
             std::ranges::equal(*indices, map.indices, [](const Dim& index, const Dim& axis) {
               return index == axis || extent_of(axis) == 1;
             });
    };
    if (reads.empty() || !std::ranges::all_of(reads, is_plain)) return std::nullopt;
    const Tensor& source = tensor_of(reads[0]);
    Join join = *source->as<Join>();
    Dim start = 0;
    for (size_t i = 0; i < join.pieces.size(); ++i) {
      Rewriter rewrite({{map.indices[join.axis]}, {start + join.axes[i]}});
      const Expr piece = Rewriter({source->indices, map.indices})(join.pieces[i]);
      for (const Expr& node : reads) rewrite.replace(node, piece);
      join.pieces[i] = rewrite(map.value());
      start = start + extent_of(join.axes[i]);
    }
    return join;
  }

  const Separation& separation_;
  std::unordered_map<const Stage*, int> reads_;  // By original stage: the stages that read it.
  std::unordered_set<const Stage*> ends_;
  // These are rewritten stages with one reader, which `kept_` keeps alive.
  std::vector<Tensor> kept_;
  std::unordered_set<const Stage*> joins_;
  std::unordered_set<const Stage*> free_ends_;  // Of contractions.
};

}  // namespace

std::vector<Tensor> write_into_concatenations(const std::vector<Tensor>& tensors,
                                              const Separation& separation) {
  Joiner joiner(tensors, separation);
  return rewrite_stages(tensors, {}, std::ref(joiner));
}

}  // namespace opsmith::detail
