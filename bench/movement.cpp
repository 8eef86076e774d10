// Transposing against a copy, sorting against the standard library, and compile time against a formula's
// length.

#include <cstdio>
#include <cstring>

#include "measure.h"

namespace opsmith::bench {
namespace {

/// Times the workload with fixed and with symbolic sizes against `peer`, which `expected` has to agree with.
std::string compare(const Workload& workload, const Arrays& inputs, const Array& expected, const Run& peer,
                    const char* peer_name, double target) {
  const Compiled fixed = compile(workload, Symbols::none);
  const Compiled symbolic = compile(workload, Symbols::all);
  Arrays arguments = inputs;
  for (const Kernel& kernel : {fixed.kernel, symbolic.kernel}) {
    arguments = {inputs[0], kernel.run(inputs)[0]};
    if (std::memcmp(arguments[1].bytes(), expected.bytes(), expected.byte_size()) != 0) {
      throw Error(workload.name + " gives a wrong answer");
    }
  }
  const std::vector<double> times =
      race({[&] { fixed.kernel(arguments); }, [&] { symbolic.kernel(arguments); }, peer});
  std::printf("| %-22s | %7.3f | %-16s | %8.2fx | %7.2fx |\n", workload.name.c_str(), times[0], peer_name,
              times[2], times[1]);
  std::fflush(stdout);
  return times[2] >= target ? "" : "Missed: " + workload.name + ", against " + peer_name + "\n";
}

Workload on_a_matrix(const std::string& name, int64_t rows, int64_t columns,
                     Tensors (*formula)(const Tensors&)) {
  return {name + " " + std::to_string(rows) + "x" + std::to_string(columns),
          {{Dim("m"), Dim("n")}},
          {{"m", rows}, {"n", columns}},
          formula};
}

std::string measure_transpose(int64_t side) {
  const Workload workload = on_a_matrix(
      "transpose", side, side, [](const Tensors& in) -> Tensors { return {transpose(in[0], {1, 0})}; });
  const Arrays inputs = random_inputs(workload);
  const Array copy(f32, {side, side});
  return compare(workload, inputs, interpreted(workload, inputs)[0], copy_loop(inputs[0], copy), "copy loop",
                 0.4);
}

std::string measure_sort(int64_t rows, int64_t length) {
  const Workload workload = on_a_matrix("sort", rows, length, [](const Tensors& in) { return sort(in[0]); });
  const Arrays inputs = random_inputs(workload);
  const Array sorted(f32, {rows, length});
  const Run peer = stable_sort_rows(inputs[0], sorted);
  peer();
  return compare(workload, inputs, sorted, peer, "std::stable_sort", 1);
}

/// Each step uses the last one's result three times, so written out as a tree it would be astronomical.
double milliseconds_to_compile(int calls) {
  const auto chain = [calls](const Tensors& in) -> Tensors {
    Tensor x = in[0];
    for (int made = 0; made < calls; made += 4) x = vadd(vmul(x, vmuls(x, 0.25)), vmaxs(x, -1));
    return {x};
  };
  return compile({"chain", {{4096}}, {}, chain}, Symbols::none).milliseconds;
}

}  // namespace

std::string measure_movement() {
  std::puts(
      "\n| Workload               |      ms | Peer             | Its time  | Symbolic |\n"
      "|------------------------|--------:|------------------|----------:|---------:|");
  std::string misses = measure_transpose(3000);
  for (const auto& [rows, length] : {std::pair{32768, 8}, {8192, 40}, {4096, 64}, {256, 1000}, {1, 250000}}) {
    misses += measure_sort(rows, length);
  }
  return misses;
}

std::string measure_chains() {
  std::puts("\n| Calls in a chain | Compile ms | Per call |\n|-----------------:|-----------:|---------:|");
  std::vector<double> per_call;
  for (const int calls : {250, 1000, 4000}) {
    per_call.push_back(milliseconds_to_compile(calls) / calls);
    std::printf("| %16d | %10.0f | %8.2f |\n", calls, per_call.back() * calls, per_call.back());
  }
  return per_call.back() <= 2 * per_call.front() ? ""
                                                 : "Missed: chains, compile time that grows about linearly\n";
}

}  // namespace opsmith::bench
