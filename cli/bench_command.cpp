#include <algorithm>
#include <chrono>
#include <fstream>
#include <iostream>

#include "opsmith/base/files.h"
#include "opsmith/base/text.h"
#include "opsmith/cli/model_commands.h"
#include "opsmith/compiler/explain.h"
#include "opsmith/runtime/plan_json.h"

namespace opsmith::cli {

using namespace detail;

namespace {

using Clock = std::chrono::steady_clock;

double milliseconds_since(Clock::time_point start) {
  return std::chrono::duration<double, std::milli>(Clock::now() - start).count();
}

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

/// One launch of one run.
struct Event {
  std::string name;
  std::vector<std::string> nodes;
  std::string source;
  double start;
  double milliseconds;
  int64_t operations;
  size_t bytes;  // Of all its arguments, each counted once.
};

std::vector<Event> observed_run(const InferenceSession& session, const Feeds& feeds) {
  std::vector<Event> events;
  const Clock::time_point origin = Clock::now();
  const auto before = [&](const StepInfo& step) {
    size_t bytes = 0;
    for (const auto* list : {&step.inputs, &step.outputs}) {
      for (const NamedArray& argument : *list) bytes += argument.array.byte_size();
    }
    events.push_back({step.name, step.nodes, step.source, 0, 0, step.operations, bytes});
    events.back().start = milliseconds_since(origin);
    return true;
  };
  const auto after = [&](const StepInfo&) {
    events.back().milliseconds = milliseconds_since(origin) - events.back().start;
    return true;
  };
  session.run(feeds, before, after, Location::unknown());
  return events;
}

/// Each kernel's share of one run, the slowest first. A loop's turns are added up.
Json profile_of(const InferenceSession& session, const Feeds& feeds, size_t runs) {
  std::map<std::string, Event> totals;
  for (size_t run = 0; run < runs; ++run) {
    for (const Event& event : observed_run(session, feeds)) {
      const auto [total, is_new] = totals.try_emplace(event.name, event);
      if (is_new) continue;
      total->second.milliseconds += event.milliseconds;
      total->second.operations += event.operations;
      total->second.bytes += event.bytes;
    }
  }
  std::multimap<double, const Event*> by_time;
  for (const auto& [name, total] : totals) by_time.emplace(-total.milliseconds, &total);
  std::map<std::string, std::string> modules;
  for (const auto& kernel : explain(session.model(feeds)).kernels) modules[kernel.name] = kernel.module;
  Json kernels = Json::array();
  for (const auto& [key, total] : by_time) {
    const double nanoseconds = total->milliseconds * 1e6;
    kernels.push_back({{"name", total->name},
                       {"nodes", total->nodes},
                       {"source", total->source},
                       {"module", modules[total->name]},
                       {"ms", total->milliseconds / static_cast<double>(runs)},
                       {"gflops", static_cast<double>(total->operations) / nanoseconds},
                       {"gb_per_s", static_cast<double>(total->bytes) / nanoseconds}});
  }
  return kernels;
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
  write_files(file.has_parent_path() ? file.parent_path() : ".", {{file.filename(), dump(trace) + "\n"}});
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
  if (flags.profiles) report["kernels"] = profile_of(open.session, feeds, std::min<size_t>(times.size(), 20));
  if (!flags.trace_file.empty()) write_trace(flags.trace_file, observed_run(open.session, feeds));
  if (flags.as_json) {
    std::cout << dump(report, 2) << "\n";
  } else {
    print_report(report);
  }
}

}  // namespace opsmith::cli
