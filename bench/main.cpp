// bench [WORKLOAD]...: times opsmith against its peers, by the method in docs/internals/kernel-benchmarks.md.

#include <algorithm>
#include <cstdio>

#include "measure.h"

namespace opsmith::bench {
namespace {

/// Prints a row of the table, and returns the targets that it misses.
std::string measure(const Workload& workload) {
  const Compiled fixed = compile(workload, Symbols::none);
  const Compiled symbolic = compile(workload, Symbols::all);
  const Compiled outer = compile(workload, Symbols::all_but_last_axis);
  const Arrays inputs = random_inputs(workload);
  const Arrays outputs = fixed.kernel.run(inputs);
  Arrays arguments = inputs;
  arguments.insert(arguments.end(), outputs.begin(), outputs.end());

  std::vector<Run> contenders = {
      [&] { fixed.kernel(arguments); }, [&] { outer.kernel(arguments); }, [&] { symbolic.kernel(arguments); },
      plain_loop(workload.name, inputs, outputs), adams2019(workload.name, inputs, outputs)};
  const Arrays expected = interpreted(workload, inputs);
  const char* const names[] = {"fixed", "outer sizes symbolic", "all sizes symbolic", "plain loop",
                               "Adams2019"};
  for (size_t i = 0; i < contenders.size(); ++i) {
    check_answer(workload.name + ", " + names[i], contenders[i], outputs, expected);
  }

  // The copy reads and writes as many bytes in all as the arguments have.
  int64_t elements = 0;
  for (const Array& argument : arguments) elements += argument.size();
  const Array source(f32, {elements / 2});
  const Array destination(f32, {elements / 2});
  contenders.push_back(copy_loop(source, destination));
  contenders.push_back(copy_in_blocks(source, destination));

  const std::vector<double> results = race(contenders);
  const auto [ours, outer_ratio, symbolic_ratio, plain, adams, copy, block_copy] =
      std::tie(results[0], results[1], results[2], results[3], results[4], results[5], results[6]);
  std::printf(
      "| %-15s | %5.3f | %9.2fx | %8.2fx | %8.0f%% | %5.0f%% | %4.2fx, %4.2fx | %3.0f, %3.0f, %3.0f |\n",
      (workload.name + (workload.is_cheap_map ? "*" : "")).c_str(), ours, plain, adams, 100 * copy,
      100 * block_copy, outer_ratio, symbolic_ratio, fixed.milliseconds, outer.milliseconds,
      symbolic.milliseconds);
  std::fflush(stdout);

  std::string misses;
  const auto expect = [&](bool holds, const char* target) {
    misses += holds ? "" : "Missed: " + workload.name + ", " + target + "\n";
  };
  expect(plain > 1, "ahead of the plain loop");
  expect(adams > 1, "ahead of Adams2019");
  expect(!workload.is_cheap_map || copy >= 0.9, "90% of a copy loop's bandwidth");
  expect(outer_ratio <= 1.1, "within 10% of fixed with symbolic outer sizes");
  expect(symbolic_ratio <= 1.1, "within 10% of fixed with all sizes symbolic");
  expect(std::max({fixed.milliseconds, outer.milliseconds, symbolic.milliseconds}) <= 150,
         "150 ms to compile");
  return misses;
}

void run_benchmarks(const std::vector<std::string>& chosen) {
  const std::vector<std::pair<std::string, std::string (*)()>> tables = {{"products", measure_products},
                                                                         {"movement", measure_movement},
                                                                         {"chains", measure_chains},
                                                                         {"graphs", measure_graphs}};
  std::vector<Workload> all = workloads();
  for (const std::string& name : chosen) {
    if (std::ranges::none_of(tables, [&](const auto& table) { return table.first == name; }) &&
        std::ranges::count(all, name, &Workload::name) == 0) {
      throw Error("there is no workload called " + name);
    }
  }
  std::erase_if(all, [&](const Workload& workload) {
    return !chosen.empty() && std::ranges::count(chosen, workload.name) == 0;
  });
  std::printf("%s, %d threads. A peer's column is its time over ours. * marks a cheap map.\n\n",
              to_string(host_target()).c_str(), thread_count());
  if (!all.empty()) {
    std::puts(
        "| Workload        |    ms | Plain loop | Adams2019 | Copy loop | memcpy |     Symbolic |    Compile "
        "ms |\n"
        "|-----------------|------:|-----------:|----------:|----------:|-------:|-------------:|------------"
        "--:|");
  }
  std::string misses;
  for (const Workload& workload : all) misses += measure(workload);
  for (const auto& [name, measure_table] : tables) {
    if (chosen.empty() || std::ranges::count(chosen, name) > 0) misses += measure_table();
  }
  std::printf("\n%s", misses.empty() ? "Every target is met.\n" : misses.c_str());
}

}  // namespace
}  // namespace opsmith::bench

int main(int argc, char** argv) {
  try {
    opsmith::bench::run_benchmarks({argv + 1, argv + argc});
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
