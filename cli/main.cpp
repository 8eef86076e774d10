#include <CLI/CLI.hpp>

#include <iostream>

#include "opsmith/base/error.h"
#include "opsmith/cli/commands.h"
#include "opsmith/cli/plugins.h"
#include "opsmith/runtime/context.h"
#include "opsmith/runtime/kernel.h"

namespace {

using namespace opsmith;

constexpr int bad_input = 1;
constexpr int bad_usage = 2;
constexpr int our_bug = 70;

int run(int argc, char** argv) {
  CLI::App app("Compiles tensor operators into fast CPU kernels.", "opsmith");
  app.set_version_flag("--version", std::string("opsmith ") + version());
  app.require_subcommand(1);

  std::vector<std::string> plugins;
  const auto add_repeated = [](CLI::App* command, const char* flag, std::vector<std::string>& values,
                               const char* form, const char* help) {
    command->add_option(flag, values, help)->type_name(form)->allow_extra_args(false);
  };
  const auto add_ops_flag = [&](CLI::App* command) {
    add_repeated(command, "--ops", plugins, "FILE", "Your operators: a .cpp file or a shared library");
  };

  cli::BuildFlags flags;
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
  build
      ->add_option("--target", flags.target, "host (the default), x86-64-v2, x86-64-v3, x86-64-v4 or aarch64")
      ->type_name("TARGET");
  build->add_option("--threads", threads, "Leaves the kernel as it is: threads are chosen when it runs")
      ->type_name("N");
  build->add_flag("--print-ir", flags.print_ir, "Print the formula, the schedule and the loops");
  add_ops_flag(build);

  std::string op;
  CLI::App* ops = app.add_subcommand("ops", "List the operators, or describe one");
  ops->add_option("OP", op, "The operator to describe");
  add_ops_flag(ops);

  std::string model;
  bool as_json = false;
  CLI::App* explain = app.add_subcommand("explain", "Say what fused in a model, what did not, and why");
  explain->add_option("MODEL", model, "An .osm file")->required();
  explain->add_flag("--json", as_json, "Print JSON");

  bool clear = false;
  CLI::App* cache = app.add_subcommand("cache", "Show the place and size of the cache of compiled kernels");
  cache->add_flag("--clear", clear, "Delete them");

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
  for (const std::string& plugin : plugins) cli::load_operators(plugin);
  if (build->parsed()) cli::build_command(flags);
  if (ops->parsed()) cli::ops_command(op);
  if (explain->parsed()) cli::explain_command(model, as_json);
  if (cache->parsed()) cli::cache_command(clear);
  return 0;
}

}  // namespace

int main(int argc, char** argv) {
  try {
    return run(argc, argv);
  } catch (const Error& error) {
    std::cerr << (error.location().known() ? "" : "opsmith: ") << error.what() << "\n";
    return bad_input;
  } catch (const std::filesystem::filesystem_error& error) {
    std::cerr << "opsmith: " << error.what() << "\n";
    return bad_input;
  } catch (const std::exception& error) {
    std::cerr << "opsmith: " << error.what() << "\n";
    return our_bug;
  }
}
