#include "opsmith/cli/model_commands.h"

#include <algorithm>
#include <iostream>

#include "opsmith/base/text.h"
#include "opsmith/cli/array_files.h"
#include "opsmith/cli/exit_status.h"
#include "opsmith/cli/run/output_files.h"
#include "opsmith/codegen/cache/cache.h"
#include "opsmith/compiler/explain.h"
#include "opsmith/compiler/report/kernel_views.h"
#include "opsmith/compiler/session/edits.h"
#include "opsmith/compiler/session/model_cache.h"
#include "opsmith/compiler/session/sample_feeds.h"
#include "opsmith/compiler/tune/autotuner.h"
#include "opsmith/compiler/verify.h"
#include "opsmith/runtime/state/model_state.h"

namespace opsmith::cli {

using namespace detail;

namespace {

/// From a file, or from numbers in a row. Those fill the input's one open size, if it has one.
Array value_for(const ValueInfo& input, const std::string& text) {
  if (text.ends_with(".npy") || text.ends_with(".pb")) return read_inputs({text}, {input}).at(input.name);
  const auto numbers = Attribute(text).as<std::vector<Number>>();
  std::vector<int64_t> shape;
  for (const DeclaredSize& size : input.shape.value_or(std::vector<DeclaredSize>(1))) {
    shape.push_back(size.value >= 0 ? size.value : std::ssize(numbers));
  }
  const DType dtype = input.dtype.value_or(f32);
  for (const Number number : numbers) {
    if (!is_float(dtype) && convert(number, dtype) != number) {
      fail("got {}, expected values that {} holds", Attribute(number), dtype);
    }
  }
  return Array::of(dtype, shape, numbers, Location::unknown());
}

InferenceOptions options_of(const ModelFlags& flags) {
  InferenceOptions options = options_from(flags.settings);
  if (flags.values.empty()) return options;
  const OnnxModel model = OnnxModel::load(flags.model, Location::unknown());
  std::vector<ValueInfo> inputs = model.inputs();
  std::ranges::copy(model.overridable_initializers(), std::back_inserter(inputs));
  for (const std::string& text : flags.values) {
    const std::pair given = name_and_value("--value", text, "axes=0,2 or axes=FILE.npy");
    const auto input = std::ranges::find(inputs, given.first, &ValueInfo::name);
    if (input == inputs.end()) fail("--value: got `{}`, expected one of the model's inputs", given.first);
    options.import.values.insert_or_assign(input->name, blaming(Location::unknown(), "--value " + text, [&] {
                                             return value_for(*input, given.second);
                                           }));
  }
  return options;
}

void report_replacements(const std::vector<ReplacedNode>& nodes, std::ostream& out) {
  std::map<std::pair<std::string, std::string>, int> counts;
  for (const ReplacedNode& node : nodes) ++counts[{node.what, node.op}];
  for (const auto& [names, count] : counts) {
    out << formatted("Replaced {} of {} with {}\n", count, names.first, names.second);
  }
}

/// A session would refuse a file that is only for other CPUs.
Model model_to_read(const ModelFlags& flags) {
  if (is_model_file(flags.model)) {
    refuse_edits(options_of(flags));
    return Model::load(flags.model, Location::unknown());
  }
  const OpenModel open(flags);
  return open.session.model(open.feeds, Location::unknown());
}

}  // namespace

OpenModel::OpenModel(const ModelFlags& flags)
    : options(options_of(flags)),
      session(flags.model, options, Location::unknown()),
      feeds(read_inputs(flags.inputs, session.inputs())) {
  report_replacements(session.replaced_nodes(), flags.as_json || flags.kernel ? std::cerr : std::cout);
}

void compile_command(const ModelFlags& flags) {
  if (std::error_code ignored; std::filesystem::equivalent(flags.model, flags.output, ignored)) {
    fail("-o: got the model's own file, expected another");
  }
  const InferenceOptions options = options_of(flags);
  const OnnxModel model = edited(OnnxModel::load(flags.model, Location::unknown()), options);
  compile_onnx(model, options.import, options.compile).save(flags.output, Location::unknown());
  report_replacements(model.replaced_nodes(), std::cout);
  std::cout << flags.output << "\n";
}

void run_command(const ModelFlags& flags) {
  if (flags.output.empty()) fail("-o: got an empty name, expected a folder");
  const OpenModel open(flags);
  Feeds results = open.session.run(open.feeds, {}, {}, Location::unknown());
  std::vector<NamedArray> outputs;
  for (const ValueInfo& output : open.session.outputs()) {
    if (const auto result = results.extract(output.name)) outputs.push_back({output.name, result.mapped()});
  }
  for (const std::filesystem::path& path : write_outputs(flags.output, outputs)) {
    std::cout << path.string() << "\n";
  }
}

void tune_command(const ModelFlags& flags) {
  if (!(flags.tuning_seconds > 0)) fail("--seconds: got {}, expected more than 0", flags.tuning_seconds);
  const OpenModel open(flags);
  const Feeds feeds = completed(open.session, open.feeds);
  const TuningReport report =
      tune(open.session.graph(feeds, Location::unknown()), open.options.compile, feeds, flags.tuning_seconds);
  double before = 0;
  double after = 0;
  for (const TunedKernel& kernel : report.kernels) {
    before += kernel.milliseconds;
    after += kernel.milliseconds * kernel.ratio;
    if (kernel.knobs.empty()) continue;
    std::cout << formatted("{:9.3f} ms to {:.3f}  {}, {} launches:", kernel.milliseconds,
                           kernel.milliseconds * kernel.ratio, kernel.name, kernel.launches);
    for (const auto& [name, value] : kernel.knobs) std::cout << formatted(" {}={}", name, value);
    std::cout << "\n";
  }
  std::cout << formatted("{:9.3f} ms to {:.3f}  in all, after {} rounds\n{}\n", before, after, report.rounds,
                         tuning_file(cache_directory(open.options.compile.cache_dir)).string());
}

void explain_command(const ModelFlags& flags) {
  if (flags.kernel) {
    const KernelView view = parse_kernel_view(flags.view);
    const OpenModel open(flags);
    std::cout << explain_kernel(open.session.graph(open.feeds, Location::unknown()), *flags.kernel, view,
                                open.options.compile, Location::unknown());
    return;
  }
  const Explanation explanation = explain(model_to_read(flags));
  std::cout << (flags.as_json ? to_json(explanation) : to_string(explanation));
}

int verify_command(const ModelFlags& flags) {
  const Expectation expectation{flags.expected_file ? read_named_arrays(*flags.expected_file) : Feeds(),
                                flags.rtol, flags.atol};
  const OpenModel open(flags);
  const Verification verification = verify(open.session, open.feeds, expectation, Location::unknown());
  std::cout << to_string(verification);
  return verification ? 0 : verification.difference ? our_bug : bad_input;
}

}  // namespace opsmith::cli
