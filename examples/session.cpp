// A session that is resized between runs, with a callback that stops at the first step to make a NaN.

#include <opsmith/opsmith.h>

#include <cmath>
#include <iostream>

using namespace opsmith;

namespace {

Model geometric_mean() {
  GraphBuilder g;
  const Value logs = g.call("Log", {g.input("x", {Dim("n")})}, {}, {"log"});
  g.output("mean", g.call("Exp", {g.call("ReduceMean", {logs}, {}, {"average"})}, {}, {"exp"}));
  // Without fusion, callbacks see every node's result.
  return compile(g.graph(), {.fusion = false});
}

bool has_no_nan(const StepInfo& step) {
  for (const auto& [name, array] : step.outputs) {
    for (int64_t i = 0; i < array.size(); ++i) {
      if (!std::isnan(array.get(i))) continue;
      std::cout << "stopped: element " << i << " of `" << name << "` is NaN\n";
      return false;
    }
  }
  return true;
}

void run() {
  Session session(geometric_mean(), {.thread_num = 2});
  const SessionTensor x = session.input("x");
  for (const std::vector<float>& values : {std::vector<float>{2, 8}, {1, -3, 9}, {1, 3, 9}}) {
    session.resize({{"x", {std::ssize(values)}}});
    std::ranges::copy(values, x.data<float>());
    if (session.run(/*before=*/{}, /*after=*/has_no_nan)) {
      std::cout << *session.output("mean").data<float>() << "\n";
    }
  }
}

}  // namespace

int main() {
  try {
    run();
    return 0;
  } catch (const std::exception& error) {
    std::cerr << error.what() << "\n";
    return 1;
  }
}
