// Reverse mode from stage to stage, readers first:
//
//   a stage's cotangent  --stage_rules-->  its formulas' adjoints  --derivatives-->  its reads' adjoints
//                        --transposing-->  contributions to the cotangents of what it reads

#include "opsmith/dsl/gradients/backward.h"

#include <ranges>

#include "opsmith/base/text.h"
#include "opsmith/dsl/gradients/as_scans.h"
#include "opsmith/dsl/gradients/overrides.h"
#include "opsmith/dsl/gradients/recurrences.h"
#include "opsmith/dsl/gradients/stage_rules.h"
#include "opsmith/dsl/gradients/transposing.h"

namespace opsmith::detail {
namespace {

/// The gradient of a pad crops. Where that is all, a sum need only be worked out over the crop.
Tensor with_crop_folded(const StageWriter& writer, const Tensor& crop) {
  if (crop->as<Map>() == nullptr || crop->value()->op != Op::read) return crop;
  const Tensor& whole = tensor_of(crop->value());
  const std::optional<std::vector<Dim>> at = static_indices(crop->value());
  const auto is_shifted = [](const Dim& position, const Dim& index) {
    return !has_index(position - index) || (position == 0 && extent_of(index) == 1);
  };
  if (whole->reduction() == nullptr || !at || !std::ranges::equal(*at, crop->indices, is_shifted)) {
    return crop;
  }
  Reduce reduce = *whole->reduction();
  reduce.value = Rewriter({whole->indices, *at})(reduce.value);
  Stage cropped = *stage_of(writer.stage(crop.dtype(), crop->indices, reduce));
  std::ranges::copy(whole->checks, std::back_inserter(cropped.checks));
  return make_tensor(std::move(cropped));
}

class BackwardPass {
 public:
  BackwardPass(const std::vector<Tensor>& outputs, const std::vector<Tensor>& inputs)
      : stages_(stages_of(outputs)), activity_(stages_, inputs) {}

  void send(const Tensor& target, const Cotangent& cotangent) {
    if (activity_.flows(target)) waiting_[stage_of(target)].push_back(cotangent);
  }

  void run(const std::unordered_set<const Stage*>& ends) {
    for (const Tensor& stage : stages_ | std::views::reverse) {
      if (ends.contains(stage_of(stage)) || stage->stops_gradient) continue;
      for (const auto& [target, cotangent] : contributions_of(stage)) send(target, cotangent);
    }
  }

  /// Once all of its readers have had their turn.
  std::optional<Cotangent> cotangent_of(const Tensor& stage) {
    const auto found = waiting_.find(stage_of(stage));
    if (found == waiting_.end()) return std::nullopt;
    std::vector<Cotangent>& parts = found->second;
    const Tensor total = StageWriter(stage).map(stage.shape(), [&](const std::vector<Dim>& i) {
      Expr sum = element(parts[0].tensor, i);
      for (const Cotangent& part : std::span(parts).subspan(1)) sum = sum + element(part.tensor, i);
      return sum;
    });
    parts = {{total, std::ranges::any_of(parts, &Cotangent::is_masked)}};
    return parts[0];
  }

 private:
  Contributions contributions_of(const Tensor& stage) {
    const StageWriter writer(stage);
    if (const auto results = results_.find(stage_of(stage)); results != results_.end()) {
      if (stage->as<Recurrence>() != nullptr) {
        return through_recurrence(writer, stage, results->second, activity_);
      }
      const std::vector<Tensor> equal = reducer_as_a_scan(writer, stage);
      std::vector<Tensor> outputs;
      Cotangents cotangents;
      for (const auto& [component, cotangent] : results->second) {
        outputs.push_back(equal[component->as<Component>()->number]);
        cotangents.emplace_back(cotangent);
      }
      return by_way_of(outputs, cotangents, stage);
    }
    const std::optional<Cotangent> cotangent = cotangent_of(stage);
    if (!cotangent || stage->formulas().empty()) return {};
    if (stage->given_gradient && stage->given_gradient->is_result) {
      return by_given_gradient(writer, stage, *cotangent);
    }
    if (stage->as<Component>() != nullptr) {
      const Tensor& source = tensor_of(stage->value());
      if (const auto* reduce = source->as<GeneralReduce>(); reduce == nullptr || reduce->combiner) {
        if (activity_.flows(source)) results_[stage_of(source)].push_back({stage, *cotangent});
        return {};
      }
    }
    if (const auto* scan = stage->as<Scan>(); scan != nullptr && scan->combine != Op::add) {
      return by_way_of({running_fold_as_a_scan(writer, stage)}, {cotangent}, stage);
    }
    return by_the_rules(writer, stage, *cotangent);
  }

  Contributions by_the_rules(const StageWriter& writer, const Tensor& stage,
                             const Cotangent& cotangent) const {
    Contributions all;
    for (const Differentiand& term : differentiands_of(writer, stage, cotangent)) {
      for (const auto& [read, adjoint] : adjoints_of_reads(writer, term, activity_)) {
        const Tensor share = transposed_read(writer, term.domain, read, adjoint);
        // The select of a pad has no part in its gradient.
        const bool is_view =
            share.is(cotangent.tensor) || (share->as<Map>() != nullptr && share->value()->op == Op::read &&
                                           tensor_of(share->value()).is(cotangent.tensor));
        all.push_back({tensor_of(read), {share, is_view ? cotangent.is_masked : adjoint.is_masked}});
      }
    }
    if (all.size() == 1 && !all[0].cotangent.tensor.is(cotangent.tensor)) {
      all[0].cotangent.tensor = with_crop_folded(writer, all[0].cotangent.tensor);
    }
    return all;
  }

  /// `equal` are another formula for the stage's results.
  Contributions by_way_of(const std::vector<Tensor>& equal, const Cotangents& cotangents,
                          const Tensor& stage) const {
    std::vector<Tensor> sources;
    for (const Expr& read : reads_of(stage)) {
      const Tensor& source = tensor_of(read);
      if (activity_.flows(source) && std::ranges::count(sources, stage_of(source), stage_of) == 0) {
        sources.push_back(source);
      }
    }
    const Cotangents found = backward(equal, cotangents, sources, /*stops_at_inputs=*/true);
    Contributions all;
    for (size_t i = 0; i < sources.size(); ++i) {
      if (const std::optional<Cotangent>& own = found[i]) all.push_back({sources[i], *own});
    }
    return all;
  }

  std::vector<Tensor> stages_;
  Activity activity_;
  std::unordered_map<const Stage*, std::vector<Cotangent>> waiting_;
  std::unordered_map<const Stage*, Contributions> results_;  // By a stage that has several: its components'.
};

}  // namespace

Cotangents backward(const std::vector<Tensor>& outputs, const Cotangents& cotangents,
                    const std::vector<Tensor>& inputs, bool stops_at_inputs) {
  BackwardPass pass(outputs, inputs);
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (const std::optional<Cotangent>& own = cotangents[i]) pass.send(outputs[i], *own);
  }
  std::unordered_set<const Stage*> ends;
  for (const Tensor& input : stops_at_inputs ? inputs : std::vector<Tensor>()) ends.insert(stage_of(input));
  pass.run(ends);
  Cotangents found;
  for (const Tensor& input : inputs) found.push_back(pass.cotangent_of(input));
  return found;
}

}  // namespace opsmith::detail
