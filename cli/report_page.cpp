#include "opsmith/cli/report_page.h"

#include <algorithm>
#include <charconv>
#include <fstream>

#include "opsmith/base/text.h"
#include "opsmith/cli/report_charts.h"

namespace opsmith::cli {

using namespace detail;
namespace fs = std::filesystem;

namespace {

constexpr const char* head = R"(<!doctype html>
<html lang='en'>
<meta charset='utf-8'>
<meta http-equiv='Content-Security-Policy' content="default-src 'none'; style-src 'unsafe-inline'">
<meta name='viewport' content='width=device-width, initial-scale=1'>
<style>
:root { color-scheme: light dark; --faint: #8884; }
body { font: 15px/1.45 system-ui, sans-serif; max-width: 960px; margin: 2em auto; padding: 0 1em; overflow-wrap: anywhere; }
h2 { margin-top: 2em; } h3 { font-size: 1em; margin: 0; } nav a { margin-right: 1em; }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums; }
th, td { padding: 2px 8px; text-align: right; white-space: nowrap; border-bottom: 1px solid var(--faint); }
th:first-child, td:first-child { text-align: left; white-space: normal; width: 55%; }
td:last-child { width: 15%; } td div { height: 12px; }
.scroll { max-height: 34em; overflow: auto; } th { position: sticky; top: 0; background: Canvas; }
.arithmetic { background: #d9730d; fill: #d9730d; } .memory { background: #2b7bd6; fill: #2b7bd6; }
.module { background: #888; } span.arithmetic, span.memory { color: white; padding: 0 0.4em; border-radius: 3px; }
svg { width: 100%; font-size: 12px; } text { fill: CanvasText; } circle { fill-opacity: 0.65; }
path { fill: none; } .grid { stroke: var(--faint); } .roof { stroke: CanvasText; } .arc { stroke: #888a; }
section { padding: 0.6em; border-bottom: 1px solid var(--faint); } section:target { background: #fc03; }
section p { margin: 0.2em 0; } pre { margin: 0.2em 0 0.2em 1em; white-space: pre-wrap; font-size: 13px; }
</style>
)";

/// The text of "net.py:12". A model chooses the file, so only source files are quoted.
std::string quoted_line(const std::string& place) {
  const size_t colon = std::min(place.rfind(':'), place.size() - 1);
  const fs::path file = place.substr(0, colon);
  constexpr std::string_view kinds[] = {".py", ".cpp", ".cc", ".h"};
  int number = 0;
  std::from_chars(place.data() + colon + 1, place.data() + place.size(), number);
  if (std::error_code ignored;
      std::ranges::count(kinds, file.extension().string()) == 0 || !fs::is_regular_file(file, ignored)) {
    return "";
  }
  std::ifstream source(file);
  std::string text;
  for (int i = 0; i < number; ++i) {
    if (!std::getline(source, text)) return "";
  }
  return text.substr(std::min(text.find_first_not_of(" \t"), text.size()), 200);
}

std::string row(const std::string& label, const std::vector<std::string>& cells, const char* style,
                double length) {
  return formatted("<tr><td>{}<td>{}<td><div class='{}' style='width: {:.1f}%'></div>\n", label,
                   joined(cells, "<td>"), style, 100 * length);
}

std::string table(const char* columns, const std::string& rows) {
  return formatted("<div class='scroll'><table>\n<tr><th>{}<th>\n{}</table></div>\n", columns, rows);
}

std::string percent(double share) { return formatted("{:.1f}%", 100 * share); }

double total_milliseconds(const Report& report) {
  double total = 0;
  for (const KernelProfile& kernel : report.kernels) total += kernel.share.milliseconds;
  return total;
}

std::string time_by_kernel(const Report& report) {
  const std::vector<KernelProfile> kernels = slowest_first(report.kernels);
  const double total = total_milliseconds(report);
  std::string rows;
  for (const KernelProfile& kernel : kernels) {
    const double time = kernel.share.milliseconds;
    const double of_the_roof =
        std::max(kernel.gflops() / report.roofs.gflops, kernel.gb_per_s() / report.roofs.memory_gb_per_s);
    rows += row(formatted("<a href='#{}'>{}</a>", anchor_of(kernel), escaped(kernel.launch.name)),
                {three_digits(time), percent(time / total), three_digits(kernel.gflops()),
                 three_digits(kernel.gb_per_s()), percent(of_the_roof)},
                bound_of(kernel, report.roofs), time / kernels[0].share.milliseconds);
  }
  return table("Kernel<th>ms<th>Share<th>GFLOP/s<th>GB/s<th>Of its roof", rows);
}

/// "layers.3.mlp: net.Mlp (net.py:12)" gives "layers.*.mlp: net.Mlp", so that a stack's layers add up. With
/// no record from PyTorch, a node's name such as "/layers.3/mlp/MatMul" may tell.
std::string module_of(const Explanation::Launch& launch) {
  std::string name = launch.module.substr(0, launch.module.find(" ("));
  if (name.empty() && !launch.nodes.empty()) {
    const size_t slash = launch.nodes[0].rfind('/');
    if (slash != std::string::npos) name = launch.nodes[0].substr(0, slash);
  }
  std::string general;
  for (const char c : name) {
    const bool is_index = std::isdigit(static_cast<unsigned char>(c)) != 0 &&
                          (general.ends_with('.') || general.ends_with('*'));
    if (!is_index || general.ends_with('.')) general += is_index ? '*' : c;
  }
  return general.empty() ? "No module is recorded" : general;
}

std::string time_by_module(const Report& report) {
  std::map<std::string, std::pair<double, int>> totals;
  for (const KernelProfile& kernel : report.kernels) {
    auto& [time, count] = totals[module_of(kernel.launch)];
    time += kernel.share.milliseconds;
    ++count;
  }
  std::multimap<double, std::string, std::greater<>> by_time;
  for (const auto& [name, total] : totals) by_time.emplace(total.first, name);
  const double total = total_milliseconds(report);
  std::string rows;
  for (const auto& [time, name] : by_time) {
    rows +=
        row(escaped(name), {std::to_string(totals[name].second), three_digits(time), percent(time / total)},
            "module", time / by_time.begin()->first);
  }
  return table("Module<th>Kernels<th>ms<th>Share", rows);
}

std::string sources(const Report& report) {
  std::map<std::string, std::string> quotes;
  std::string html;
  for (const KernelProfile& kernel : report.kernels) {
    const Explanation::Launch& launch = kernel.launch;
    html += formatted(
        "<section id='{}'><h3>{}</h3>\n<p>{} ms, by the rule <i>{}</i>, for {}</p>\n<p>{}</p>\n",
        anchor_of(kernel), escaped(launch.name), three_digits(kernel.share.milliseconds),
        escaped(launch.schedule), escaped(joined(launch.nodes)),
        escaped(launch.module.empty() ? launch.source : launch.module.substr(0, launch.module.find(" ("))));
    for (const std::string& place : launch.lines) {
      if (!quotes.contains(place)) quotes[place] = place.empty() ? "" : quoted_line(place);
      html += formatted("<pre>{}\n  <b>{}</b></pre>\n", escaped(place), escaped(quotes[place]));
    }
    html += "</section>\n";
  }
  return html;
}

}  // namespace

std::string report_page(const Report& report) {
  struct Part {
    const char* id;
    const char* title;
    const char* note;
    std::string body;
  };
  const Part parts[] = {
      {"kernels", "Time by kernel",
       "A kernel is bound by <span class='arithmetic'>arithmetic</span> or by <span "
       "class='memory'>memory</span>, whichever "
       "roof is lower for it. It can pass the roof of memory where its arguments are in a cache, and that of "
       "arithmetic by Winograd's method.",
       time_by_kernel(report)},
      {"modules", "Time by module",
       "A kernel counts for the module of its first node. A * stands for every index.",
       time_by_module(report)},
      {"roofline", "Roofline",
       "The roofs were measured with this run. A larger dot takes more time. A math function counts as one "
       "operation, so "
       "kernels with many lie low, and one that only moves data has no dot.",
       roofline(report)},
      {"graph", "The fused graph",
       "Kernels run from the top. An arc leads to each from those whose results it reads.",
       "<div class='scroll'>" + fused_graph(report) + "</div>\n"},
      {"sources", "Sources", "Lines are quoted from the files as they are now.", sources(report)}};

  std::vector<std::string> inputs;
  for (const auto& [name, array] : report.inputs) inputs.push_back(formatted("{} = {}", name, array));
  std::string page =
      head + formatted(
                 "<title>{0}</title>\n<h1>{0}</h1>\n<p><b>{1} ms</b> for a run of {2} kernels, on {3} "
                 "threads of {4}.<br>{5}</p>\n<nav>",
                 escaped(report.model.filename().string()), three_digits(report.milliseconds),
                 report.kernels.size(), report.roofs.threads, host_target(), escaped(joined(inputs)));
  for (const Part& part : parts) page += formatted("<a href='#{}'>{}</a> ", part.id, part.title);
  page += "</nav>\n";
  for (const Part& part : parts) {
    page += formatted("<h2 id='{}'>{}</h2>\n<p>{}</p>\n{}", part.id, part.title, part.note, part.body);
  }
  return page + "</html>\n";
}

}  // namespace opsmith::cli
