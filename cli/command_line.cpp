#include "opsmith/cli/command_line.h"

#include <CLI/CLI.hpp>

#include "opsmith/cli/commands.h"
#include "opsmith/cli/exit_status.h"
#include "opsmith/cli/model_commands.h"
#include "opsmith/compiler/plugins/plugin_files.h"
#include "opsmith/runtime/context.h"
#include "opsmith/runtime/kernel.h"

namespace opsmith::cli {
namespace {

constexpr const char* device_help = "cpu (the default), cuda or opencl. The CPU does what a GPU cannot";
constexpr const char* target_help =
    "host (the default), x86-64-v2, x86-64-v3, x86-64-v4, zen4, sapphire-rapids, aarch64 or aarch64-dotprod";

CLI::Option* add_repeated(CLI::App* command, const char* flag, std::vector<std::string>& values,
                          const char* form, const char* help) {
  return command->add_option(flag, values, help)->type_name(form)->allow_extra_args(false);
}

void add_cache_flag(CLI::App* command, std::optional<std::string>& folder) {
  // CLI11 would take an empty text for no value.
  command
      ->add_option_function<std::string>(
          "--cache-dir", [&folder](const std::string& text) { folder = text; },
          "Where compiled code is kept. '' keeps none")
      ->type_name("DIR");
}

void add_ops_flags(CLI::App* command, detail::Settings& settings) {
  add_repeated(command, "--ops", settings.ops, "FILE",
               "Your operators: a .cpp or .py file, or a shared library");
  add_cache_flag(command, settings.cache_dir);
}

CLI::App* add_model_command(CLI::App& app, const std::string& name, const char* help, ModelFlags& flags) {
  detail::Settings& settings = flags.settings;
  CLI::App* command = app.add_subcommand(name, help);
  const bool needs_source = name == "compile" || name == "verify" || name == "tune";
  command->add_option("MODEL", flags.model, needs_source ? "An .onnx file" : "An .onnx or .osm file")
      ->required();
  if (name != "compile") {
    add_repeated(command, "-i,--input", flags.inputs, "[NAME=]FILE",
                 "An input: .npy or .pb, or an .npz of several by name");
  }
  add_repeated(command, "--shape", settings.shapes, "NAME=SIZES",
               "Fixes an input's shape, as in x=1,3,224,224; a name or -1 stays open");
  add_repeated(command, "--value", flags.values, "NAME=VALUES",
               "Makes an input a constant, as in axes=0,2 or axes=FILE.npy");
  add_ops_flags(command, settings);
  add_repeated(
      command, "--replace", settings.replace, "WHAT=OP",
      "Puts an operator in the place of an operator type, a PyTorch module class or a pattern's .onnx file");
  add_repeated(command, "--schedule", settings.schedules, "KERNEL=FILE",
               "Overrides a kernel's knobs, as `explain --show schedule` prints them");
  add_repeated(command, name == "compile" ? "--expose" : "--output,--expose", settings.outputs, "NAME",
               "Makes an output of a tensor, or of the result of a node or a module");
  command->add_option("--impl-mode", settings.impl_mode, "high_performance (the default) or high_precision")
      ->type_name("MODE");
  add_repeated(command, "--op-precision", settings.op_precision, "OP=MODE", "The mode for one operator type");
  add_repeated(command, "--feed-back", settings.feed_back, "OUTPUT=INPUT",
               "Makes an output an input of a decoder's next step. A * in both stands for any text");
  add_repeated(command, "--target", settings.targets, "TARGET,...", target_help)->delimiter(',');
  command->add_option("--device", settings.device, device_help)->type_name("DEVICE");
  command->add_flag("--require-device", settings.require_device,
                    "Fail if none of the model can run on that device");
  command
      ->add_option_function<int>(
          "--threads", [](int count) { set_thread_count(count, Location::unknown()); },
          "By default, one for each CPU")
      ->type_name("N");
  command
      ->add_option_function<uint64_t>("--seed", set_seed, "Makes random operators that have no seed repeat")
      ->type_name("N");
  command->add_flag("--no-fusion", settings.no_fusion, "No kernel spans two nodes");
  command
      ->add_option("--fusion-switch-file", settings.fusion_switch_file, "JSON that turns kinds of fusion off")
      ->type_name("FILE");
  command
      ->add_option("--save-graphs", settings.save_graphs,
                   "2 writes an .ir file after each phase, and 3 a .dot file too")
      ->type_name("2|3");
  command->add_option("--save-graphs-path", settings.save_graphs_path, "The folder for those")
      ->type_name("DIR");
  command->add_option("--ir-source", settings.ir_source, "How much of each node's source they show")
      ->type_name("full|line");
  return command;
}

int run(int argc, char** argv) {
  CLI::App app("Compiles tensor operators and ONNX models into fast CPU kernels.", "opsmith");
  app.set_version_flag("--version", std::string("opsmith ") + version());
  app.add_flag_callback(
         "--prefix",
         [] {
           std::cout << detail::own_prefix().string() << "\n";
           throw CLI::Success();
         },
         "Print the folder that holds include/ and lib/, and exit")
      ->trigger_on_parse();
  app.require_subcommand(1);

  detail::Settings common;  // Of the commands that take no model.
  BuildFlags flags;
  std::optional<int> threads;
  CLI::App* build = app.add_subcommand("build", "Build an operator into DIR/NAME.o, NAME.json and NAME.h");
  build->add_option("OP", flags.op, "An operator that `opsmith ops` lists")->required();
  add_repeated(build, "--input", flags.inputs, "NAME=TYPE",
               "An input, as in 'x=f32[n,768]'; a name or -1 is a run-time size. Add :FORMAT or "
               ":ORI_FORMAT:FORMAT for a format");
  add_repeated(build, "--range", flags.ranges, "SIZE=LOW:HIGH",
               "Bounds a run-time size, as in n=1:512 or n=1:");
  add_repeated(build, "--output-format", flags.output_formats, "FORMAT", "The format of each result in turn");
  add_repeated(build, "--set", flags.knobs, "[LAUNCH.]KNOB=VALUE",
               "Steers the schedule; --print-ir lists the knobs");
  add_repeated(build, "--attr", flags.attributes, "NAME=VALUE", "An attribute, as in alpha=0.1 or axes=0,2");
  build->add_option("--kernel-name", flags.kernel_name, "Names the files and the function NAME_run")
      ->type_name("NAME")
      ->required();
  build->add_option("-o,--output", flags.output_dir, "The folder to write to")->type_name("DIR")->required();
  build->add_flag("--bool-storage-as-1bit", flags.bool_storage_as_1bit,
                  "Pack bool arguments eight to a byte");
  build->add_option("--impl-mode", flags.impl_mode, "high_performance (the default) or high_precision")
      ->type_name("MODE");
  add_repeated(build, "--op-precision", flags.op_precisions, "OP=MODE", "The mode for one operator type");
  build->add_option("--target", flags.target, target_help)->type_name("TARGET");
  build->add_option("--device", flags.device, device_help)->type_name("DEVICE");
  build->add_option("--threads", threads, "Leaves the kernel as it is: threads are chosen when it runs")
      ->type_name("N");
  build->add_flag("--gradient", flags.gradient,
                  "Build the backward kernel, which also takes the results' cotangents");
  build->add_flag("--print-ir", flags.print_ir, "Print the formula, the schedule and the loops");
  add_ops_flags(build, common);

  std::string op;
  CLI::App* ops = app.add_subcommand("ops", "List the operators, or describe one");
  ops->add_option("OP", op, "The operator to describe");
  add_ops_flags(ops, common);

  ModelFlags model;
  CLI::App* compile =
      add_model_command(app, "compile", "Convert a model for the runtime that has no compiler", model);
  compile->add_option("-o,--output", model.output, "The .osm file to write")->type_name("FILE")->required();
  CLI::App* run = add_model_command(app, "run", "Run a model, and write DIR/NAME.npy for each output", model);
  run->add_option("-o,--output-dir", model.output, "The folder to write to")->type_name("DIR")->required();
  CLI::App* bench =
      add_model_command(app, "bench", "Measure a model's compile time, latency and peak memory", model);
  bench->add_flag("--profile", model.profiles, "Also the time, GFLOP/s and GB/s of each kernel");
  bench->add_option("--trace", model.trace_file, "Write a Chrome trace of one run")->type_name("FILE");
  bench->add_option("--report", model.report_file, "Write a page with the graph, the times and a roofline")
      ->type_name("FILE.html");
  bench->add_option("--seconds", model.seconds, "How long to keep running it (2)")->type_name("S");
  bench->add_flag("--json", model.as_json, "Print JSON");
  CLI::App* tune = add_model_command(
      app, "tune", "Search for faster schedules, which later compiles here will use", model);
  tune->add_option("--seconds", model.tuning_seconds, "How long to search (60)")->type_name("S");
  CLI::App* explain =
      add_model_command(app, "explain", "Say what fused in a model, what did not, and why", model);
  CLI::Option* json = explain->add_flag("--json", model.as_json, "Print JSON");
  CLI::Option* kernel =
      explain->add_option("--kernel", model.kernel, "Print one kernel, by its name or a node's")
          ->type_name("NAME")
          ->excludes(json);
  explain->add_option("--show", model.view, "What to print of it (formula)")
      ->type_name("formula|schedule|loops|asm")
      ->needs(kernel);
  CLI::App* verify =
      add_model_command(app, "verify", "Compare fused against unfused against the interpreter", model);
  verify->add_option("--expect", model.expected_file, "Also against these tensors, by name")
      ->type_name("FILE.npz");
  verify->add_option("--rtol", model.rtol, "The share of its expected value that an element may be off by")
      ->type_name("R");
  verify->add_option("--atol", model.atol, "What it may be off by beyond that")->type_name("A");

  bool clear = false;
  CLI::App* cache =
      app.add_subcommand("cache", "Show the place and size of the cache of kernels, models and plugins");
  cache->add_flag("--clear", clear, "Delete them");
  add_cache_flag(cache, common.cache_dir);

  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    // What was not understood says more than what is then missing.
    const bool has_extras = error.get_exit_code() != 0 && app.remaining_size(/*recurse=*/true) > 0;
    return (has_extras ? app.exit(CLI::ExtrasError(app.remaining(/*recurse=*/true))) : app.exit(error)) == 0
               ? 0
               : bad_usage;
  }
  if (threads) set_thread_count(*threads, Location::unknown());
  detail::load_operator_files({common.ops.begin(), common.ops.end()}, common.cache_dir);
  if (build->parsed()) build_command(flags);
  if (ops->parsed()) ops_command(op);
  if (compile->parsed()) compile_command(model);
  if (run->parsed()) run_command(model);
  if (bench->parsed()) bench_command(model);
  if (tune->parsed()) tune_command(model);
  if (explain->parsed()) explain_command(model);
  if (cache->parsed()) cache_command(common.cache_dir, clear);
  return verify->parsed() ? verify_command(model) : 0;
}

}  // namespace

int run_command_line(int argc, char** argv) {
  return exit_status_of("opsmith", [&] { return run(argc, argv); });
}

}  // namespace opsmith::cli
