#include <algorithm>
#include <fstream>
#include <iostream>

#include "opsmith/base/files.h"
#include "opsmith/base/text.h"
#include "opsmith/cli/model_commands.h"
#include "opsmith/cli/report_page.h"
#include "opsmith/compiler/session/sample_feeds.h"
#include "opsmith/runtime/plan/plan_json.h"

namespace opsmith::cli {

using namespace detail;

namespace {

/// `getrusage` would count what the parent held when it started this process.
double peak_megabytes() {
  std::ifstream status("/proc/self/status");
  std::string word;
  while (status >> word && word != "VmHWM:") {
  }
  double kilobytes = 0;
  status >> kilobytes;
  return kilobytes / 1024;
}

Json to_json(const std::vector<KernelProfile>& profile) {
  Json kernels = Json::array();
  for (const KernelProfile& kernel : slowest_first(profile)) {
    kernels.push_back({{"name", kernel.launch.name},
                       {"nodes", kernel.launch.nodes},
                       {"source", kernel.launch.source},
                       {"module", kernel.launch.module},
                       {"ms", kernel.share.milliseconds},
                       {"gflops", kernel.gflops()},
                       {"gb_per_s", kernel.gb_per_s()}});
  }
  return kernels;
}

void write_file(const std::filesystem::path& file, const std::string& contents) {
  write_files(file.has_parent_path() ? file.parent_path() : ".", {{file.filename(), contents}});
}

void write_trace(const std::filesystem::path& file, const std::vector<Event>& events) {
  Json trace = {{"traceEvents", Json::array()}};
  for (const Event& event : events) {
    trace["traceEvents"].push_back({{"name", event.name},
                                    {"ph", "X"},
                                    {"ts", event.start * 1e3},
                                    {"dur", event.milliseconds * 1e3},
                                    {"pid", 0},
                                    {"tid", 0},
                                    {"args", {{"nodes", event.nodes}, {"source", event.source}}}});
  }
  write_file(file, dump(trace) + "\n");
}

void print_report(const Json& report) {
  for (const auto& [name, type] : report["inputs"].items()) {
    std::cout << formatted("Input        {} = {}\n", name, type.get<std::string>());
  }
  const auto number = [](const Json& json, const char* key) { return json[key].get<double>(); };
  const Json& latency = report["latency_ms"];
  std::cout << formatted("Compile      {:.0f} ms, for {} kernels\n", number(report, "compile_ms"),
                         number(report, "kernel_count"))
            << formatted(
                   "Latency      {:.3f} ms median, {:.3f} least, {:.3f} at 90%, over {} runs on {} threads\n",
                   number(latency, "median"), number(latency, "min"), number(latency, "p90"),
                   number(report, "runs"), number(report, "threads"))
            << formatted("Peak memory  {:.0f} MB\n", number(report, "peak_memory_mb"));
  if (!report.contains("kernels")) return;
  std::cout << "\n       ms  GFLOP/s     GB/s  Kernel\n";
  for (const Json& kernel : report["kernels"]) {
    std::cout << formatted("{:9.3f}{:9.1f}{:9.1f}  {}: {}\n", number(kernel, "ms"), number(kernel, "gflops"),
                           number(kernel, "gb_per_s"), kernel["name"].get<std::string>(),
                           joined(kernel["nodes"].get<std::vector<std::string>>()));
    if (const std::string module = kernel["module"]; !module.empty()) {
      std::cout << formatted("{:33}from {}\n", "", module);
    }
  }
}

}  // namespace

void bench_command(const ModelFlags& flags) {
  for (const std::string& file : {flags.report_file, flags.trace_file}) {
    if (std::error_code ignored; std::filesystem::equivalent(flags.model, file, ignored)) {
      fail("got the model's own file to write to, expected another");
    }
  }
  const Clock::time_point start = Clock::now();
  const OpenModel open(flags);
  const Feeds feeds = completed(open.session, open.feeds);
  const Model model = open.session.model(feeds, Location::unknown());
  Json report = {{"inputs", Json::object()},
                 {"compile_ms", milliseconds_since(start)},
                 {"kernel_count", model.kernel_count()}};
  for (const auto& [name, array] : feeds) report["inputs"][name] = to_string(array);

  open.session.run(feeds, {}, {}, Location::unknown());
  std::vector<double> times;
  for (const Clock::time_point first = Clock::now();
       times.size() < 3 || milliseconds_since(first) < flags.seconds * 1e3;) {
    const Clock::time_point before = Clock::now();
    open.session.run(feeds, {}, {}, Location::unknown());
    times.push_back(milliseconds_since(before));
    if (times.size() == 100000) break;
  }
  std::ranges::sort(times);
  report["latency_ms"] = {
      {"median", times[times.size() / 2]}, {"min", times[0]}, {"p90", times[times.size() * 9 / 10]}};
  report["runs"] = times.size();
  report["threads"] = thread_count();
  report["peak_memory_mb"] = peak_megabytes();
  if (flags.profiles || !flags.report_file.empty()) {
    const std::vector<KernelProfile> profile =
        profile_of(open.session, feeds, std::min<size_t>(times.size(), 20));
    if (flags.profiles) report["kernels"] = to_json(profile);
    if (!flags.report_file.empty()) {
      write_file(flags.report_file, report_page({flags.model, feeds, times[times.size() / 2], profile,
                                                 measure_roofs(thread_count())}));
    }
  }
  if (!flags.trace_file.empty()) write_trace(flags.trace_file, observed_run(open.session, feeds));
  if (flags.as_json) {
    std::cout << dump(report, 2) << "\n";
  } else {
    print_report(report);
  }
}

}  // namespace opsmith::cli
