#include "opsmith/compiler/ir_files.h"

#include <algorithm>

#include "opsmith/base/files.h"

namespace opsmith::detail {

namespace fs = std::filesystem;

namespace {

/// Whether the name is like `01_type_inference_0002.ir`, with one of our own phases.
bool is_phase_file(const fs::path& path) {
  constexpr std::string_view phases[] = {"bootstrap", "type_inference", "opt_pass_",     "optimize",
                                         "validate",  "hwopt_",         "kernel_select", "graph_build",
                                         "task_emit", "execute"};
  const std::string stem = path.stem();
  if ((path.extension() != ".ir" && path.extension() != ".dot") || stem.size() < 9) return false;
  const std::string digits = stem.substr(0, 2) + stem.substr(stem.size() - 4);
  return digits.find_first_not_of("0123456789") == std::string::npos &&
         std::ranges::any_of(phases,
                             [&](std::string_view phase) { return stem.substr(3).starts_with(phase); });
}

}  // namespace

IrFiles::IrFiles(const CompileOptions& options) : options_(options), folder_(options.save_graphs_path) {
  if (options.save_graphs != 0 && options.save_graphs != 2 && options.save_graphs != 3) {
    fail("save_graphs: got {}, expected 0, 2 for .ir files, or 3 for .dot files too", options.save_graphs);
  }
  if (options.save_graphs == 0) return;
  if (folder_.empty()) folder_ = ".";
  std::error_code ignored;
  for (const fs::path& file : fs::directory_iterator(folder_, ignored)) {
    if (is_phase_file(file) || file.filename() == "analyze_fail.ir") fs::remove(file, ignored);
  }
}

fs::path IrFiles::reserve(const std::string& name) {
  if (options_.save_graphs == 0) return {};
  const int phase = phase_count_++;
  return fs::absolute(folder_) / formatted("{:02}_{}_{:04}.ir", phase, name, phase + 1);
}

void IrFiles::save(const std::string& name, const std::function<Listing()>& list,
                   const std::function<std::string()>& appendix) {
  if (options_.save_graphs == 0) return;
  Listing listing = list();
  listing.options = {{"targets", joined(options_.targets)},
                     {"impl_mode", to_string(options_.impl_mode)},
                     {"fusion", options_.fusion ? "on" : "off"}};
  if (!options_.fusion_switch_file.empty())
    listing.options.emplace_back("fusion_switch_file", options_.fusion_switch_file);
  fs::path file = reserve(name).filename();
  std::vector<File> files = {
      {file, to_ir(listing, options_.ir_source == IrSource::full ? SourceMode::full : SourceMode::line) +
                 (appendix ? appendix() : "")}};
  if (options_.save_graphs == 3) files.push_back({file.replace_extension(".dot"), to_dot(listing)});
  write_files(folder_, files);
}

void IrFiles::save(const std::string& name, const Graph& graph) {
  save(name, [&] { return list_graph(graph); });
}

}  // namespace opsmith::detail
