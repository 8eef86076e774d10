// The middle of the compiler is the list of passes in this file. None of them runs a later one, and none
// knows the target.
//
//   stages --rewrite--> stages --fuse--> groups --> kernels --classify-->  then cpu/ and gpu/ make loop nests
//
// `OPSMITH_PRINT_AFTER=all` prints what each leaves, and `OPSMITH_VERIFY=1` checks it.

#include "opsmith/schedules/pipeline.h"

#include "opsmith/base/text.h"
#include "opsmith/dsl/ir/packing.h"
#include "opsmith/schedules/analysis/axes.h"
#include "opsmith/schedules/analysis/patterns.h"
#include "opsmith/schedules/fusion/assertions.h"
#include "opsmith/schedules/fusion/fusion.h"
#include "opsmith/schedules/fusion/in_place.h"
#include "opsmith/schedules/fusion/step_loop.h"
#include "opsmith/schedules/pass_log.h"
#include "opsmith/schedules/rewrites/arguments.h"
#include "opsmith/schedules/rewrites/concatenations.h"
#include "opsmith/schedules/rewrites/dot_products.h"
#include "opsmith/schedules/rewrites/gathers.h"
#include "opsmith/schedules/rewrites/grouped_products.h"
#include "opsmith/schedules/rewrites/hoisting.h"
#include "opsmith/schedules/rewrites/layouts.h"
#include "opsmith/schedules/rewrites/long_reductions.h"
#include "opsmith/schedules/rewrites/matmul_operands.h"
#include "opsmith/schedules/rewrites/phases.h"
#include "opsmith/schedules/rewrites/precision.h"
#include "opsmith/schedules/rewrites/scale_folding.h"
#include "opsmith/schedules/rewrites/shared_reductions.h"
#include "opsmith/schedules/rewrites/sizes.h"
#include "opsmith/schedules/rewrites/wide_windows.h"
#include "opsmith/schedules/tiles/recomputation.h"
#include "opsmith/schedules/tiles/siblings.h"
#include "opsmith/schedules/tiles/streaming.h"
#include "opsmith/schedules/tiles/tile_fusion.h"
#include "opsmith/schedules/tiles/winograd.h"

namespace opsmith::detail {

namespace {

using Kernels = std::vector<FusedKernel>;

/// `t` is the inputs, and then the results.
std::vector<Tensor> rewrite_formula(std::vector<Tensor> t, size_t inputs,
                                    const std::vector<SizeCheck>& checks, const PipelineOptions& options,
                                    PassLog& log) {
  // The kernel's edges.
  t = log.after("apply_formats", apply_layouts(t, inputs));
  t = log.after("normalise_copies", normalise_copies(t, inputs));
  t = log.after("pack_bools", options.packs_bools ? pack_bools(t, inputs) : t);
  t = log.after("store_tables", options.is_for_gpu ? store_tables(t) : t);
  t = log.after("unify_sizes", unify_sizes(t, checks));
  t = log.after("append_kv_caches", append_in_place(t, options.kv_caches));

  t = log.after("share_reductions", options.separation ? t : share_reductions(t));
  t = log.after("fold_scales",
                options.separation ? t : fold_scales(t, options.constant_inputs, options.impl_mode));

  const bool recomputes = options.fuses_tiles && !options.separation && !options.is_for_gpu;
  t = log.after("recompute_wide_factors", recomputes ? recompute_wide_factors(t) : t);

  // Arithmetic. The first three let each later pass see the whole of a contraction.
  t = log.after("hoist_from_steps", hoist_from_steps(t));
  t = log.after("group_rows_by_matrix", group_rows_by_matrix(t));
  t = log.after("split_grouped_contractions", split_grouped_contractions(t));
  t = log.after("split_into_phases", split_into_phases(t, options.separation));
  t = log.after("split_wide_windows", split_wide_windows(t));
  t = log.after("apply_impl_modes", apply_impl_modes(t, options.impl_mode));
  t = log.after("store_computed_operands", store_computed_operands(t));
  t = log.after("use_dot_products", use_dot_products(t, options.constant_inputs, options.separation));
  t = log.after("split_long_reductions", split_long_reductions(t));

  // Memory. It comes last, since weights are packed for their readers as those now are.
  t = log.after("transpose_gathers", options.is_for_gpu ? t : transpose_gathers(t));
  const LayoutOptions layouts{options.constant_inputs, options.separation, options.is_for_gpu};
  t = log.after("choose_layouts", choose_layouts(t, layouts));
  return log.after("write_into_concatenations", write_into_concatenations(t, options.separation));
}

Kernels fuse(const std::vector<Tensor>& stored, const std::vector<Tensor>& constants,
             const std::vector<Update>& updates, const PipelineOptions& options, PassLog& log) {
  // Tile fusion pairs each group with its draft, so nothing that moves only the groups comes before it.
  std::vector<Draft> drafts = fuse_stages(stored, options.separation, options.is_for_gpu);
  std::vector<Group> g = log.after("fuse_loops", groups_of(drafts));
  read_wide_factors_at_once(drafts, g);
  g = log.after("fuse_tiles", options.fuses_tiles ? fuse_tiles(drafts, g, stored, constants,
                                                               options.separation, options.is_for_gpu)
                                                  : g);
  const bool streams = options.fuses_tiles && !options.separation && !options.is_for_gpu;
  g = log.after("stream_products", streams ? stream_products(std::move(g), stored) : g);
  g = log.after("join_siblings", streams ? join_siblings(std::move(g)) : g);
  g = log.after("hoist_assertions", hoist_assertions(std::move(g)));
  g = log.after("use_winograd", use_winograd(std::move(g)));
  g = log.after("update_in_place", update_in_place(std::move(g), updates));
  const Kernels k = log.after("gather_kernels", gather_kernels(std::move(g)));
  return log.after("launch_steps", launch_steps(k));
}

/// The knob counts the axes as the user wrote them, so this comes before they are merged.
Kernels choose_threaded_axes(Kernels kernels, std::vector<Knobs>& knobs) {
  for (size_t i = 0; i < knobs.size(); ++i) {
    Group& group = kernels[i].groups[0];
    const std::vector<Dim>& axes = group.parallel_axes;
    if (kernels[i].tile_fusion || group.step_loop || axes.empty()) continue;
    const std::string meaning = formatted("which of the axes {} the threads share", Shape(extents_of(axes)));
    const std::optional<Dim> axis = knobs[i].choose({"parallel_axis", 0, std::ssize(axes) - 1, meaning});
    if (axis) group.threaded_axis = axes[axis->evaluate()];
  }
  return kernels;
}

/// Loops count in 32 bits. Parallel axes are tiled and offsets take 64, so only a reduction axis needs a
/// check.
Kernels simplify_all_axes(Kernels kernels, std::vector<SizeCheck>& checks) {
  for (FusedKernel& kernel : kernels) {
    for (Group& group : kernel.groups) {
      group = simplify_axes(std::move(group));
      for (const Dim& extent : extents_of(group.reduction_axes)) {
        const SizeCheck check{extent, Relation::at_most, INT32_MAX, "the length of a reduced axis"};
        if (!has_index(extent) && !is_proved(check)) checks.push_back(check);
      }
    }
  }
  return kernels;
}

}  // namespace

Program run_pipeline(const std::vector<Tensor>& inputs, const std::vector<Tensor>& results,
                     const PipelineOptions& options) {
  PassLog log;
  std::vector<Tensor> arguments = inputs;
  arguments.insert(arguments.end(), results.begin(), results.end());
  std::vector<SizeCheck> checks = size_checks_of(arguments);
  arguments = rewrite_formula(arguments, inputs.size(), checks, options, log);

  const std::vector<Tensor> stored =
      with_assertions({arguments.begin() + std::ssize(inputs), arguments.end()});
  const std::vector<Update> updates = updates_among(arguments, updated_inputs(inputs, results));
  log.expect(stored, updates);
  std::vector<Tensor> constants;
  for (size_t i = 0; i < options.constant_inputs.size(); ++i) {
    if (options.constant_inputs[i]) constants.push_back(arguments[i]);
  }
  Kernels k = fuse(stored, constants, updates, options, log);

  // What the rules go by.
  std::vector<Knobs> knobs;
  for (int i = 0; options.knobs && i < std::ssize(k); ++i) knobs.emplace_back(*options.knobs, i);
  k = log.after("choose_threaded_axes", choose_threaded_axes(std::move(k), knobs));
  k = log.after("simplify_axes", simplify_all_axes(std::move(k), checks));
  k = log.after("classify", classify(std::move(k)));
  log.finish();
  return {std::move(arguments), std::move(checks), std::move(k), std::move(knobs)};
}

}  // namespace opsmith::detail
