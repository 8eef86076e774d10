// A small network whose custom operator fuses like a built-in one.
//
// fused_network [--no-fusion] [--fusion-switch-file FILE] [--save-graphs-path DIR]

#include <opsmith/opsmith.h>

#include <cmath>
#include <iostream>
#include <random>

using namespace opsmith;

namespace {

Tensor snake(const Tensor& x, float frequency) {
  const Tensor wave = vsin(x * frequency);
  return x + (wave * wave / frequency);
}
const auto snake_op = register_op_compute("Snake", snake, {"x", {"frequency", 1.0f}});

Array random_array(const std::vector<int64_t>& shape) {
  static std::mt19937 random(std::random_device{}());
  Array array(f32, shape);
  std::generate_n(array.data<float>(), array.size(),
                  [] { return std::normal_distribution(0.0f, 0.2f)(random); });
  return array;
}

Value dense(GraphBuilder& g, Value x, int64_t inputs, int64_t outputs) {
  const Value product =
      g.call("MatMul", {x, g.weight("weight", random_array({inputs, outputs}))}, {}, {"product"});
  return g.call("BiasAdd", {product, g.weight("bias", random_array({outputs}))}, {}, {"biased"});
}

Graph network() {
  GraphBuilder g;
  Value x = g.input("x", {Dim("batch"), 64});
  {
    const GraphBuilder::Scope scope(g, "hidden");
    x = g.call("Snake", {dense(g, x, 64, 128)}, {{"frequency", 2}}, {"snake"});
    x = g.call("Tanh", {x}, {}, {"tanh"});
  }
  const GraphBuilder::Scope scope(g, "head");
  g.output("probabilities", g.call("Softmax", {dense(g, x, 128, 10)}, {}, {"softmax"}));
  return g.graph();
}

CompileOptions options_from(const std::vector<std::string>& words) {
  CompileOptions options;
  for (size_t i = 0; i < words.size(); ++i) {
    if (words[i] == "--no-fusion") {
      options.fusion = false;
    } else if (words[i] == "--fusion-switch-file" && i + 1 < words.size()) {
      options.fusion_switch_file = words[++i];
    } else if (words[i] == "--save-graphs-path" && i + 1 < words.size()) {
      options.save_graphs = 3;
      options.save_graphs_path = words[++i];
    } else {
      throw Error("usage: fused_network [--no-fusion] [--fusion-switch-file FILE] [--save-graphs-path DIR]");
    }
  }
  return options;
}

void run(const CompileOptions& options) {
  const Graph graph = network();
  const Model model = compile(graph, options);
  std::cout << to_string(explain(model));

  const Array x = random_array({32, 64});
  const Array got = Session(model).predict({x})[0];
  const Array expected = interpret(graph, {x})[0];
  for (int64_t i = 0; i < got.size(); ++i) {
    if (!(std::abs(got.get(i) - expected.get(i)) < 1e-5)) {
      throw Error("The session and the interpreter disagree.");
    }
  }
  std::cout << "All " << got.size() << " probabilities are within 1e-5 of the interpreter's.\n";
}

}  // namespace

int main(int argc, char** argv) {
  try {
    run(options_from({argv + 1, argv + argc}));
    return 0;
  } catch (const std::exception& error) {
    std::cerr << error.what() << "\n";
    return 1;
  }
}
