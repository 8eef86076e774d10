#include "opsmith/schedules/launches.h"

#include <algorithm>
#include <unordered_set>

#include "opsmith/base/text.h"
#include "opsmith/schedules/cpu/kernel.h"
#include "opsmith/schedules/ir/printing.h"

namespace opsmith::detail {

namespace {

/// Whatever is read or written but is no argument. One with no elements has readers but no writer.
void add_temporaries(ScheduledProgram& program) {
  std::unordered_set<const Stage*> known;
  for (const Tensor& tensor : program.buffers) known.insert(stage_of(tensor));
  for (const KernelLaunch& launch : program.launches) {
    for (const std::vector<LoopNest>* nests : {&launch.variants, &launch.on_gpu.nests}) {
      for (const LoopNest& nest : *nests) {
        for (const Tensor& buffer : shared_buffers(nest)) {
          if (known.insert(stage_of(buffer)).second) program.buffers.push_back(buffer);
        }
      }
    }
  }
}

std::string describe_temporaries(const ScheduledProgram& program, BufferNames& name_of) {
  std::unordered_map<const Stage*, std::string> reasons;
  for (const KernelLaunch& launch : program.launches) {
    for (const Group& group : launch.kernel.groups) {
      for (const auto& [stage, reason] : group.reasons) reasons[stage_of(stage)] = reason;
    }
  }
  std::string text;
  for (const Tensor& buffer : std::span(program.buffers).subspan(program.argument_count)) {
    const Dim bytes = buffer.shape().element_count() * size_of(buffer.dtype());
    text += formatted("temporary {}: {}, {}\n", name_of(buffer), buffer,
                      bytes.is_constant() ? size_text(bytes.evaluate()) : formatted("{} bytes", bytes));
    if (const std::string& reason = reasons[stage_of(buffer)]; !reason.empty()) {
      text += formatted("  since {}\n", reason);
    }
  }
  return text;
}

std::string describe_launch(const KernelLaunch& launch, size_t number, bool with_loops,
                            BufferNames& name_of) {
  std::string text;
  for (const LoopNest& nest : launch.variants) {
    const bool is_general = proves_nonnegative(nest.when);
    text += formatted("{}launch {}{}, rule: {}\n", with_loops ? "\n" : "", number,
                      !is_general ? formatted(" where {} >= 0", nest.when) : "", nest.rule);
    if (&nest == &launch.variants.back() && !launch.offers.empty()) {
      text += formatted("  {}\n", joined(launch.offers, "\n  "));
    }
    if (with_loops) text += describe(nest, name_of);
  }
  for (const LoopNest& nest : launch.on_gpu.nests) {
    text += formatted("\nlaunch {} on the GPU, rule: {}\n{}", number, nest.rule, describe(nest, name_of));
  }
  return text;
}

}  // namespace

ScheduledProgram schedule_program(const std::vector<Tensor>& inputs, const std::vector<Tensor>& results,
                                  PipelineOptions options, Target target) {
  const std::vector<Knob> wanted = options.knobs.value_or(std::vector<Knob>());
  options.knobs = wanted;
  options.fuses_tiles &= wanted.empty();
  Program fused = run_pipeline(inputs, results, options);
  ScheduledProgram program{fused.arguments, fused.arguments.size(), fused.checks};
  std::vector<std::vector<Offer>> offers;
  for (size_t i = 0; i < fused.kernels.size(); ++i) {
    const FusedKernel& kernel = fused.kernels[i];
    Knobs& knobs = fused.knobs[i];
    std::vector<LoopNest> variants = schedule_for_cpu(kernel, program.checks, target, knobs);
    // What a user has steered is what runs, whatever the sizes.
    if (knobs.is_steered()) variants.erase(variants.begin(), variants.end() - 1);
    offers.push_back(kernel.tile_fusion ? std::vector<Offer>() : knobs.offers());
    program.launches.push_back(
        {kernel, variants, offers.back(), options.is_for_gpu ? schedule_for_gpu(kernel) : Placement()});
  }
  check_all_taken(wanted, offers);
  add_temporaries(program);
  return program;
}

std::string describe(const ScheduledProgram& program, bool with_loops) {
  BufferNames name_of;
  std::string text;
  for (const Tensor& buffer : std::span(program.buffers).first(with_loops ? program.argument_count : 0)) {
    text += formatted("buffer {}: {}\n", name_of(buffer), buffer);
  }
  text += describe_temporaries(program, name_of);
  for (size_t i = 0; i < program.launches.size(); ++i) {
    text += describe_launch(program.launches[i], i, with_loops, name_of);
  }
  return text;
}

}  // namespace opsmith::detail
