// Workloads built from separate nodes against the same as one operator, and what graphs and sessions cost.

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>

#include "measure.h"

namespace opsmith::bench {
namespace {

/// A node of a graph, with enough arithmetic to read like a formula.
struct Term {
  GraphBuilder* g;
  Value value;

  Term call(const std::string& op, const std::vector<Term>& others = {},
            const Attributes& attributes = {}) const {
    Values inputs = {value};
    for (const Term& other : others) inputs.push_back(other.value);
    return {g, g->call(op, inputs, attributes)};
  }
  Term number(double constant) const { return {g, g->constant(constant)}; }
  Term over_rows(const std::string& op) const { return call(op, {}, {{"axes", -1}, {"keepdims", true}}); }
};
using Terms = std::vector<Term>;

Term operator+(const Term& a, const Term& b) { return a.call("Add", {b}); }
Term operator-(const Term& a, const Term& b) { return a.call("Sub", {b}); }
Term operator*(const Term& a, const Term& b) { return a.call("Mul", {b}); }
Term operator/(const Term& a, const Term& b) { return a.call("Div", {b}); }
Term operator+(const Term& a, double b) { return a + a.number(b); }
Term operator*(double a, const Term& b) { return b.number(a) * b; }

Terms adam(const Terms& in) {
  const Term mean = (0.9 * in[2]) + (0.1 * in[1]);
  const Term variance = (0.999 * in[3].call("Abs")) + (0.001 * (in[1] * in[1]));
  return {in[0] - ((0.001 * mean) / (variance.call("Sqrt") + 1e-8)), mean, variance};
}

Terms rope(const Terms& in) {
  const auto half = [&](int begin) {
    return in[0].call("Slice", {}, {{"begin", {0, 0, begin}}, {"end", {16, 512, begin + 32}}});
  };
  return {(in[0] * in[1]) + (half(32).call("Neg").call("Concat", {half(0)}, {{"axis", 2}}) * in[2])};
}

Terms add_layernorm(const Terms& in) {
  const Term sum = in[0] + in[1];
  const Term centred = sum - sum.over_rows("ReduceMean");
  return {(centred * ((centred * centred).over_rows("ReduceMean") + 1e-5).call("Rsqrt") * in[2]) + in[3]};
}

Terms masked_softmax(const Terms& in) {
  const Term scores = (in[0] / in[0].number(8)) + in[1];
  const Term weights = (scores - scores.over_rows("ReduceMax")).call("Exp");
  return {weights * weights.over_rows("ReduceSum").call("Reciprocal")};
}

Terms logsumexp(const Terms& in) {
  const Term largest = in[0].over_rows("ReduceMax");
  return {(in[0] - largest).call("Exp").over_rows("ReduceSum").call("Log") + largest};
}

Terms column_moments(const Terms& in) {
  const Term mean = in[0].call("ReduceMean", {}, {{"axes", 0}});
  return {mean, (in[0] - mean).call("Square").call("ReduceMean", {}, {{"axes", 0}})};
}

template <class T>
T eight_times(T x, const std::function<T(const T&)>& squash) {
  for (int i = 0; i < 8; ++i) x = squash((1.1 * x) + 0.1);
  return x;
}

Terms as_nodes(const std::string& workload, const Terms& in) {
  const Term& x = in[0];
  if (workload == "leaky_clip") {
    return {x.call("Greater", {x.number(0)}).call("Select", {x, 0.01 * x}).call("Minimum", {x.number(6)})};
  }
  if (workload == "bias_gelu") return {0.5 * (x + in[1]) * ((M_SQRT1_2 * (x + in[1])).call("Erf") + 1)};
  if (workload == "mish") return {x * (x.call("Exp") + 1).call("Log").call("Tanh")};
  if (workload == "swiglu") return {x * x.call("Sigmoid") * in[1]};
  if (workload == "split_heads") {
    return {(x + in[1])
                .call("Reshape", {}, {{"shape", {512, -1, 64}}})
                .call("Transpose", {}, {{"perm", {1, 0, 2}}})};
  }
  if (workload == "bias_rgb") return {x + in[1]};
  if (workload == "rmsnorm") return {x / ((x * x).over_rows("ReduceMean") + 1e-5).call("Sqrt") * in[1]};
  if (workload == "tiny_chain") return {eight_times<Term>(x, [](const Term& y) { return y.call("Tanh"); })};
  const std::map<std::string, Terms (*)(const Terms&)> longer = {{"adam", adam},
                                                                 {"rope", rope},
                                                                 {"add_layernorm", add_layernorm},
                                                                 {"masked_softmax", masked_softmax},
                                                                 {"logsumexp", logsumexp},
                                                                 {"column_moments", column_moments}};
  return longer.at(workload)(in);
}

Graph graph_of(const std::vector<Shape>& shapes, const std::function<Terms(const Terms&)>& body) {
  GraphBuilder g;
  Terms inputs;
  for (const Shape& shape : shapes) {
    inputs.push_back({&g, g.input("x" + std::to_string(inputs.size()), shape)});
  }
  for (const Term& output : body(inputs)) {
    g.output("y" + std::to_string(g.graph().output_names.size()), output.value);
  }
  return g.graph();
}

/// A session on `arguments`, after checking that it gives `expected`.
Session session_on(const Model& model, const Arrays& arguments, const Arrays& expected) {
  Session session(model);
  auto next = arguments.begin();
  for (const SessionTensor& input : session.inputs()) input.bind(*next++);
  const Arrays outputs(next, arguments.end());
  for (const SessionTensor& output : session.outputs()) output.bind(*next++);
  check_answer("a session", [&] { session.run(); }, outputs, expected);
  return session;
}

/// Reading the clock takes about as long as the shortest runs, so those are timed many at once.
Run repeated(int count, const Run& run) {
  return [=] {
    for (int i = 0; i < count; ++i) run();
  };
}

std::string race_as_nodes(const Workload& workload) {
  const Arrays inputs = random_inputs(workload);
  std::vector<Shape> shapes;
  for (const Array& input : inputs) shapes.emplace_back(input.shape());
  const Graph graph = graph_of(shapes, [&](const Terms& in) { return as_nodes(workload.name, in); });
  const Model fused = compile(graph, {.cache_dir = ""});
  const Model unfused = compile(graph, {.fusion = false, .cache_dir = ""});
  const Kernel kernel = compile(workload, Symbols::none).kernel;
  Arrays arguments = inputs;
  std::ranges::copy(kernel.run(inputs), std::back_inserter(arguments));
  const Arrays expected = interpreted(workload, inputs);
  Session together = session_on(fused, arguments, expected);
  Session apart = session_on(unfused, arguments, expected);

  const int count = inputs[0].size() < 1000 ? 100 : 1;
  const std::vector<double> times =
      race({repeated(count, [&] { kernel(arguments); }), repeated(count, [&] { together.run(); }),
            repeated(count, [&] { apart.run(); })});
  const double microseconds = 1000 * times[0] / count;
  std::printf("| %-15s | %5d | %7d | %9.2f | %8.2fx | %9.2fx |\n", workload.name.c_str(),
              unfused.kernel_count(), fused.kernel_count(), microseconds, times[1], times[2]);
  std::fflush(stdout);
  const std::string misses =
      fused.kernel_count() == 1 ? "" : "Missed: " + workload.name + ", one kernel from separate nodes\n";
  const bool keeps_up = count > 1 ? (times[1] - 1) * microseconds <= 1 : times[1] <= 1.05;
  return misses + (keeps_up ? "" : "Missed: " + workload.name + ", as fast from separate nodes\n");
}

Term weight(const Term& beside, const std::vector<int64_t>& shape) {
  return {beside.g, beside.g->weight("", Array(f32, shape))};
}

/// Eleven nodes, with a value that lives across the rest.
Term mlp_block(const Term& x) {
  const Term centred = x - x.over_rows("ReduceMean");
  const Term normed = centred * ((centred * centred).over_rows("ReduceMean") + 1e-5).call("Rsqrt");
  return x + normed.call("MatMul", {weight(x, {16, 64})}).call("Gelu").call("MatMul", {weight(x, {64, 16})});
}

Term attention_block(const Term& x) {
  const auto heads = [&] {
    return x.call("MatMul", {weight(x, {256, 256})})
        .call("Reshape", {}, {{"shape", {-1, 4, 64}}})
        .call("Transpose", {}, {{"perm", {1, 0, 2}}});
  };
  const Term mixed =
      heads().call("MatMul", {heads()}, {{"transpose_b", true}}).call("Softmax").call("MatMul", {heads()});
  const Term y =
      (x + mixed.call("Transpose", {}, {{"perm", {1, 0, 2}}}).call("Reshape", {}, {{"shape", {-1, 256}}}))
          .call("LayerNorm");
  return (y +
          y.call("MatMul", {weight(x, {256, 1024})}).call("Gelu").call("MatMul", {weight(x, {1024, 256})}))
      .call("LayerNorm");
}

/// Each level halves the image, and what it saw before is added back on the way up.
Term u_net(const Term& x, int64_t channels, int64_t side) {
  const auto conv = [](const Term& y, int64_t from, int64_t to) {
    return y.call("Conv", {weight(y, {to, from, 3, 3})}, {{"padding", "same"}}).call("Relu");
  };
  const Term skip = conv(x, channels, channels);
  if (side <= 8) return skip;
  const Term below =
      u_net(conv(skip.call("MaxPool", {}, {{"ksize", {2, 2}}, {"strides", {2, 2}}}), channels, 2 * channels),
            2 * channels, side / 2);
  return conv(conv(below, 2 * channels, channels).call("Tile", {}, {{"multiples", {1, 1, 2, 2}}}) + skip,
              channels, channels);
}

Terms stacked(Term x, int count, Term (*block)(const Term&)) {
  for (int i = 0; i < count; ++i) x = block(x);
  return {x};
}

std::string measure_arenas() {
  std::puts(
      "\n| Network         | Kernels | Arena, KB | Most live, KB | Ratio "
      "|\n|-----------------|--------:|----------:|--------------:|------:|");
  const std::pair<std::string, Graph> networks[] = {
      {"transformer",
       graph_of({{128, 256}}, [](const Terms& in) { return stacked(in[0], 6, attention_block); })},
      {"u_net", graph_of({{1, 16, 64, 64}}, [](const Terms& in) { return Terms{u_net(in[0], 16, 64)}; })}};
  std::string misses;
  for (const auto& [name, graph] : networks) {
    for (const bool fusion : {true, false}) {
      const Model model = compile(graph, {.fusion = fusion, .cache_dir = ""});
      const Session session(model);
      const double ratio =
          static_cast<double>(session.arena_bytes()) / static_cast<double>(session.most_live_bytes());
      std::printf("| %-15s | %7d | %9jd | %13jd | %5.2f |\n", (fusion ? name : "  unfused").c_str(),
                  model.kernel_count(), session.arena_bytes() >> 10, session.most_live_bytes() >> 10, ratio);
      if (ratio > 1.2) misses += "Missed: " + name + ", an arena within 20% of the live tensors\n";
    }
  }
  return misses;
}

/// The same few kernels are compiled at every size, so what grows is the passes, fusion and planning.
std::string measure_scaling() {
  std::puts("\n|  Nodes | To a session, ms | Per node, us |\n|-------:|-----------------:|-------------:|");
  std::vector<double> per_node;
  for (const int blocks : {91, 273, 909}) {
    const Graph graph =
        graph_of({{8, 16}}, [&](const Terms& in) { return stacked(in[0], blocks, mlp_block); });
    const auto nodes = std::ranges::count(graph.nodes, Node::Kind::op, &Node::kind);
    const std::filesystem::path cache =
        std::filesystem::canonical("/proc/self/exe").parent_path().parent_path() / "bench/cache";
    const Run to_a_session = [&] { const Session session(compile(graph, {.cache_dir = cache})); };
    const double milliseconds = std::min(
        {milliseconds_for(to_a_session), milliseconds_for(to_a_session), milliseconds_for(to_a_session)});
    per_node.push_back(1000 * milliseconds / static_cast<double>(nodes));
    std::printf("| %6td | %16.0f | %12.0f |\n", nodes, milliseconds, per_node.back());
  }
  return per_node.back() <= 2 * per_node.front() ? ""
                                                 : "Missed: graphs, passes that take about linear time\n";
}

}  // namespace

std::string measure_graphs() {
  std::puts(
      "\n| Workload        | Nodes | Kernels | As one, us | As nodes | Unfused    "
      "|\n|-----------------|------:|--------:|----------:|----------:|-----------:|");
  std::vector<Workload> all = workloads();
  all.push_back({"tiny_chain", {{1, 64}}, {}, [](const Tensors& in) -> Tensors {
                   return {eight_times<Tensor>(in[0], [](const Tensor& y) { return vtanh(y); })};
                 }});
  std::string misses;
  for (const Workload& workload : all) misses += race_as_nodes(workload);
  misses += measure_arenas();
  return misses + measure_scaling();
}

}  // namespace opsmith::bench
