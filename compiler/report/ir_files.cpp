#include "opsmith/compiler/report/ir_files.h"

#include "opsmith/base/files.h"

namespace opsmith::detail {

namespace fs = std::filesystem;

IrFiles::IrFiles(const CompileOptions& options) : options_(options), folder_(options.save_graphs_path) {
  if (options.save_graphs != 0 && options.save_graphs != 2 && options.save_graphs != 3) {
    fail("save_graphs: got {}, expected 0, 2 for .ir files, or 3 for .dot files too", options.save_graphs);
  }
  if (options.save_graphs != 0 && folder_.empty()) folder_ = ".";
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
  if (!options_.fusion_switch_file.empty()) {
    listing.options.emplace_back("fusion_switch_file", options_.fusion_switch_file);
  }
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
