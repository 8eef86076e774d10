#include "opsmith/schedules/program.h"

#include <algorithm>
#include <unordered_set>

#include "opsmith/dsl/call.h"
#include "opsmith/schedules/rewrites.h"
#include "opsmith/schedules/rules.h"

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

/// Loops count in 32 bits. Rows are tiled and offsets take 64, so only a sweep can be too long.
void check_sweep(const Group& group, std::vector<SizeCheck>& checks) {
  for (const Dim& extent : extents_of(group.sweep)) {
    const SizeCheck check{extent, Relation::at_most, INT32_MAX, "the length of a reduced axis"};
    if (!has_index(extent) && !is_proved(check)) checks.push_back(check);
  }
}

}  // namespace

Program schedule_program(const std::vector<Tensor>& inputs, const std::vector<Tensor>& results,
                         const ProgramOptions& options) {
  std::vector<Tensor> tensors = inputs;
  tensors.insert(tensors.end(), results.begin(), results.end());
  Program program{.checks = checks_of(tensors)};

  copy_shared_results(tensors, inputs.size());
  if (options.packs_bools) tensors = pack_bools(tensors, inputs.size());
  tensors = unify_sizes(tensors, program.checks);
  tensors = apply_impl_modes(tensors, options.impl_mode);
  tensors = split_long_reductions(tensors);

  program.buffers = tensors;
  for (const Group& fused : fuse_stages({tensors.begin() + std::ssize(inputs), tensors.end()})) {
    const Group group = simplify_axes(fused);
    check_sweep(group, program.checks);
    program.nests.push_back(schedule_group(group, machine_for(options.target)));
  }
  // Whatever else is read or written is a temporary. One with no elements has readers but no writer.
  std::unordered_set<const Stage*> known;
  for (const Tensor& tensor : tensors) known.insert(stage_of(tensor));
  for (const LoopNest& nest : program.nests) {
    for (const Tensor& buffer : shared_buffers(nest)) {
      if (known.insert(stage_of(buffer)).second) program.buffers.push_back(buffer);
    }
  }
  return program;
}

std::string describe(const Program& program) {
  std::unordered_map<const Stage*, std::string> names;
  std::unordered_map<std::string, int> uses;
  const auto name_of = [&](const Tensor& buffer) {
    const auto [found, is_new] = names.try_emplace(stage_of(buffer), buffer.name());
    if (is_new && uses[buffer.name()]++ > 0) found->second += formatted("#{}", uses[buffer.name()]);
    return found->second;
  };
  std::string text;
  for (const Tensor& buffer : program.buffers) text += formatted("buffer {}: {}\n", name_of(buffer), buffer);
  for (size_t i = 0; i < program.nests.size(); ++i) {
    text += formatted("\nlaunch {}, {}", i, describe(program.nests[i], name_of));
  }
  return text;
}

}  // namespace opsmith::detail
