#include "opsmith/schedules/pipeline.h"

#include <algorithm>
#include <unordered_set>

#include "opsmith/dsl/ir/packing.h"
#include "opsmith/schedules/ir/buffer_names.h"
#include "opsmith/schedules/rewrites/dot_products.h"
#include "opsmith/schedules/analysis/contractions.h"
#include "opsmith/schedules/gpu/rules.h"
#include "opsmith/schedules/rewrites/layouts.h"
#include "opsmith/schedules/fusion/ordering.h"
#include "opsmith/schedules/rewrites/rewrites.h"
#include "opsmith/schedules/cpu/rules.h"
#include "opsmith/schedules/cpu/variants.h"
#include "opsmith/schedules/fusion/winograd.h"

namespace opsmith::detail {
namespace {

/// Each condition once, under the earliest call that needs it.
std::vector<SizeCheck> checks_of(const std::vector<Tensor>& tensors) {
  std::vector<SizeCheck> checks;
  std::unordered_set<std::string> seen;
  for (const Tensor& stage : stages_of(tensors)) {
    for (const SizeCheck& check : stage->checks) {
      if (seen.insert(describe_failure(check)).second) checks.push_back(check);
    }
  }
  return checks;
}

/// A result that is an input, or is listed twice, still needs a stage of its own to be written by.
void copy_shared_results(std::vector<Tensor>& tensors, size_t input_count) {
  std::unordered_set<const Stage*> seen;
  for (Tensor& result : std::span(tensors).subspan(input_count)) {
    if (!result->is_placeholder() && seen.insert(stage_of(result)).second) continue;
    result = Call("copy", result.location()).map(result.shape(), [&](const std::vector<Dim>& i) {
      return element(result, i);
    });
  }
}

std::vector<Group> with_weights_prepared(std::vector<Group> groups, const Arrangement& arrangement) {
  if (arrangement.weights.empty()) return groups;
  std::vector<Group> prepared;
  for (Group& group : groups) {
    group.lays_out_weights = std::ranges::any_of(group.outputs(), [&](const Tensor& output) {
      return arrangement.weights.contains(stage_of(output));
    });
    for (const Tensor& input : group.inputs()) {
      const auto side = arrangement.winograd.find(stage_of(input));
      if (side == arrangement.winograd.end()) continue;
      std::ranges::copy(use_winograd(group, input, side->second), std::back_inserter(prepared));
    }
    prepared.push_back(std::move(group));
  }
  return prepared;
}

ProgramStep schedule_step(Group group, int launch, const ProgramOptions& options,
                          std::vector<SizeCheck>& checks) {
  Knobs knobs(options.knobs, launch);
  if (!group.rows.empty()) {
    const std::string meaning =
        formatted("which of the axes {} the threads share", Shape(extents_of(group.rows)));
    if (const std::optional<Dim> axis =
            knobs.choose({"parallel_axis", 0, std::ssize(group.rows) - 1, meaning})) {
      group.parallel = group.rows[axis->evaluate()];
    }
  }
  group = simplify_axes(std::move(group));
  check_sweep(group, checks);
  const std::vector<LoopNest> variants = variants_of(group, checks, options.target, knobs);
  ProgramStep step{variants, knobs.offers(), assertion_of(group), std::nullopt, group.outputs()};
  if (options.is_for_gpu) {
    const std::variant<LoopNest, std::string> scheduled = schedule_for_gpu(group);
    if (const auto* nest = std::get_if<LoopNest>(&scheduled)) step.on_gpu = *nest;
  }
  return step;
}

/// Whatever is read or written but is no argument. One with no elements has readers but no writer.
void add_temporaries(Program& program) {
  std::unordered_set<const Stage*> known;
  for (const Tensor& tensor : program.buffers) known.insert(stage_of(tensor));
  for (const ProgramStep& step : program.steps) {
    std::vector<LoopNest> nests = step.variants;
    if (step.on_gpu) nests.push_back(*step.on_gpu);
    for (const LoopNest& nest : nests) {
      for (const Tensor& buffer : shared_buffers(nest)) {
        if (known.insert(stage_of(buffer)).second) program.buffers.push_back(buffer);
      }
    }
  }
}

}  // namespace

/// Loops count in 32 bits. Rows are tiled and offsets take 64, so only a sweep can be too long.
void check_sweep(const Group& group, std::vector<SizeCheck>& checks) {
  for (const Dim& extent : extents_of(group.sweep)) {
    const SizeCheck check{extent, Relation::at_most, INT32_MAX, "the length of a reduced axis"};
    if (!has_index(extent) && !is_proved(check)) checks.push_back(check);
  }
}

std::vector<LoopNest> variants_of(const Group& group, const std::vector<SizeCheck>& checks, Target target,
                                  Knobs& knobs) {
  const Machine machine = machine_for(target);
  const LoopNest general = schedule_group(group, machine, knobs);
  // What a user has steered is what runs, whatever the sizes.
  std::vector<LoopNest> variants =
      knobs.is_steered() ? std::vector<LoopNest>() : special_cases(group, checks, machine);
  variants.push_back(general);
  return variants;
}

FusedProgram fuse_program(const std::vector<Tensor>& inputs, const std::vector<Tensor>& results,
                          const ProgramOptions& options) {
  std::vector<Tensor> tensors = inputs;
  tensors.insert(tensors.end(), results.begin(), results.end());
  const std::vector<SizeCheck> checks = checks_of(tensors);

  tensors = skip_copies(apply_layouts(tensors, inputs.size()));
  copy_shared_results(tensors, inputs.size());
  if (options.packs_bools) tensors = pack_bools(tensors, inputs.size());
  tensors = unify_sizes(tensors, checks);
  tensors = grow_in_place(tensors, options.growths);
  tensors = split_grouped_contractions(tensors);
  tensors = apply_impl_modes(tensors, options.impl_mode);
  tensors = store_direct_factors(tensors);
  tensors = use_dot_products(tensors, options.constant_inputs, options.fusion.separation);
  tensors = split_long_reductions(tensors);
  Arrangement arrangement = choose_layouts(tensors, options.constant_inputs, options.fusion.separation);
  if (options.is_for_gpu) arrangement.winograd.clear();
  tensors = arrangement.tensors;

  std::vector<Tensor> stored(tensors.begin() + std::ssize(inputs), tensors.end());
  for (const Tensor& stage : stages_of(tensors)) {
    if (stage->failure) stored.push_back(stage);
  }
  FusionOptions fusion = options.fusion;
  for (const auto& [filters, side] : arrangement.winograd) fusion.padding_filters.insert(filters);
  std::vector<Group> groups = fuse_stages(stored, fusion);
  hoist_assertions(groups);
  groups = with_weights_prepared(std::move(groups), arrangement);
  const std::vector<std::optional<int>> updates = updated_inputs(inputs, results);
  for (size_t i = 0; i < results.size(); ++i) {
    if (const std::optional<int>& input = updates[i]) update_in_place(groups, tensors[*input], stored[i]);
  }

  return {tensors, checks, groups};
}

Program schedule_program(const std::vector<Tensor>& inputs, const std::vector<Tensor>& results,
                         const ProgramOptions& options) {
  const FusedProgram fused = fuse_program(inputs, results, options);
  Program program{fused.arguments, fused.checks};
  std::vector<std::vector<Offer>> offers;
  for (const Group& group : fused.groups) {
    program.steps.push_back(schedule_step(group, static_cast<int>(offers.size()), options, program.checks));
    offers.push_back(program.steps.back().knobs);
  }
  check_all_taken(options.knobs, offers);
  add_temporaries(program);
  return program;
}

std::vector<std::optional<int>> updated_inputs(const std::vector<Tensor>& inputs,
                                               const std::vector<Tensor>& results) {
  std::vector<std::optional<int>> updates(results.size());
  for (size_t r = 0; r < results.size(); ++r) {
    const std::optional<Tensor>& updated = results[r]->updates;
    for (int i = 0; updated && i < std::ssize(inputs); ++i) {
      if (inputs[i].is(*updated) && std::ranges::count(updates, i) == 0) updates[r] = i;
    }
  }
  return updates;
}

std::string describe(const Program& program, bool with_loops) {
  BufferNames name_of;
  std::string text;
  for (const Tensor& buffer : with_loops ? program.buffers : std::vector<Tensor>()) {
    text += formatted("buffer {}: {}\n", name_of(buffer), buffer);
  }
  for (size_t i = 0; i < program.steps.size(); ++i) {
    const ProgramStep& step = program.steps[i];
    for (const LoopNest& nest : step.variants) {
      const bool is_general = &nest == &step.variants.back();
      text += formatted("{}launch {}{}, rule: {}\n", with_loops ? "\n" : "", i,
                        is_general ? "" : formatted(" where {} >= 0", nest.when), nest.rule);
      if (is_general && !step.knobs.empty()) text += formatted("  {}\n", joined(step.knobs, "\n  "));
      if (with_loops) text += describe(nest, std::ref(name_of));
    }
    if (step.on_gpu) {
      text += formatted("\nlaunch {} on the GPU, rule: {}\n{}", i, step.on_gpu->rule,
                        describe(*step.on_gpu, std::ref(name_of)));
    }
  }
  return text;
}

}  // namespace opsmith::detail
