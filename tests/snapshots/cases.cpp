#include "snapshots/cases.h"

namespace opsmith::testing {
namespace {

using Results = std::vector<Tensor>;

Tensor in(const char* name, const Shape& shape, DType dtype = f32) { return placeholder(shape, dtype, name); }

Tensor softmax_of_rows(const Tensor& x) {
  const Tensor e = vexp(x - reduce_max(x, -1, true));
  return e / reduce_sum(e, -1, true);
}

Tensor attention_of(const Shape& shape) {
  const Tensor scores = matmul(in("q", shape), in("k", shape), false, true);
  return matmul(softmax_of_rows(scores * 0.125), in("v", shape));
}

Tensor with_range(const Shape& shape, const std::vector<SizeRange>& range) {
  return placeholder({.shape = shape, .dtype = f32, .range = range}, "x");
}

/// A Conv of `x`, which has `channels`, with square constant filters and "same" padding.
Value conv_layer(GraphBuilder& g, Value x, int64_t channels, int64_t filters, int64_t side, int groups = 1) {
  const int64_t pad = side / 2;
  return g.call("Conv", {x, weight(g, {filters, channels / groups, side, side})},
                {{"pads", std::vector<int64_t>(4, pad)}, {"groups", groups}});
}

Value int4_matmul(GraphBuilder& g, const Dim& m, int accuracy_level) {
  return g.call("onnxruntime::MatMulNBits",
                {g.input("x", {m, 128}), weight(g, {64, 4, 16}, u8), weight(g, {256})},
                {{"K", 128}, {"N", 64}, {"bits", 4}, {"block_size", 32}, {"accuracy_level", accuracy_level}});
}

}  // namespace

std::vector<FormulaCase> formula_cases() {
  const Dim m("m");
  const Dim n("n");
  const Window same{.pads = {1, 1, 1, 1}};
  const BuildConfig cuda{.device = Device::cuda};
  const auto chain = [=]() -> Results { return {vtanh(vrelu(in("x", {m, n})) * 2)}; };
  const auto transposed = []() -> Results { return {transpose(in("x", {300, 200}), {1, 0})}; };
  const auto softmax = []() -> Results { return {softmax_of_rows(in("x", {64, 1000}))}; };
  const auto columns = []() -> Results { return {reduce_sum(in("x", {500, 1024}), 0)}; };
  const auto scan = []() -> Results { return {cumsum(in("x", {100, 64}), 0)}; };
  const auto dense = []() -> Results {
    return {vrelu(matmul(in("a", {200, 300}), in("b", {300, 128})) + in("bias", {128}))};
  };
  return {
      {"recurrence",
       [=]() -> Results {
         const Tensor decay = in("decay", {256, 4});
         const auto step = [&](const Tensor& h, const Tensor& x) {
           const Tensor next = (decay * h) + reshape(x, {256, 1});
           return std::pair(next, reduce_sum(next, 1));
         };
         return {opsmith::scan(step, broadcast(0.0, {256, 4}), in("x", {n, 256})).second};
       }},
      {"ragged_sum",
       [=]() -> Results {
         const Tensor offsets = in("offsets", {101}, i32);
         const Tensor x = in("x", {n});
         return {compute({100}, [&](const Index& b) {
           const Axis k = reduce_axis(offsets(b), offsets(b + 1));
           return sum(x(k), k);
         })};
       }},
      {"reducer",
       []() -> Results {
         const Tensor x = in("x", {100, 300});
         const Reducer last = reducer([](const Expr& a, const Expr& b) { return select(b != 0, b, a); }, 0);
         const Axis k = reduce_axis(300);
         return {compute({100}, [&](const Index& i) { return last(x(i, k), k); })};
       }},
      {"map_chain", chain},
      {"map_broadcast", []() -> Results { return {in("x", {8, 64, 3136}) + in("y", {64, 3136})}; }},
      {"map_short_rows", []() -> Results { return {in("x", {1000, 3}) * in("y", {3})}; }},
      {"map_short_symbolic_rows",
       [=]() -> Results { return {with_range({m, n}, {{1, 9999}, {2, 3}}) * in("y", {n})}; }},
      {"map_concat", [=]() -> Results { return {concat({in("x", {m, n}), -in("y", {m, n})}, 1)}; }},
      {"map_pad", []() -> Results { return {pad(in("x", {50, 70}), {1, 1}, {1, 1})}; }},
      {"map_gather", [=]() -> Results { return {gather(in("table", {100, 64}), in("ids", {n}, i32))}; }},
      {"map_packed_bools",
       []() -> Results { return {in("x", {4, 64}) > 0}; },
       {.bool_storage_as_1bit = true}},
      {"map_in_place",
       [=]() -> Results {
         const Tensor x = in("x", {n});
         return {in_place(x, x * 2)};
       }},
      {"map_after_require",
       [=]() -> Results {
         const Tensor x = in("x", {n});
         return {require(vsqrt(x), x >= 0, "negative")};
       }},
      {"transpose", transposed},
      {"rows_softmax", softmax},
      {"rows_layer_norm",
       [=]() -> Results {
         const Tensor x = in("x", {m, n});
         const Tensor centred = x - reduce_mean(x, -1, true);
         return {centred * vrsqrt(reduce_mean(centred * centred, -1, true) + 1e-5)};
       }},
      {"rows_split_in_pieces", []() -> Results { return {reduce_sum(vabs(in("x", {1000, 1000})), {0, 1})}; }},
      {"rows_high_precision",
       []() -> Results { return {reduce_sum(vexp(in("x", {16, 512})), 1)}; },
       {.impl_mode = ImplMode::high_precision}},
      {"columns", columns},
      {"short_reduction", [=]() -> Results { return {reduce_max(in("x", {3, n}), 0)}; }},
      {"scan_across_rows", scan},
      {"scan_along_rows", []() -> Results { return {cumsum(in("x", {64, 100}), 1)}; }},
      {"scatter",
       [=]() -> Results {
         return {vsqrt(unsorted_segment_sum(in("x", {n, 64}), in("ids", {n}, i32), 100))};
       }},
      {"sort", []() -> Results { return topk(in("x", {8, 100}), 5); }},
      {"window_max_pool", [=]() -> Results { return {max_pool(in("x", {1, 8, 56, 56}), {3, 3}, same)}; }},
      {"window_depthwise",
       [=]() -> Results {
         return {depthwise_conv2d(in("x", {1, 8, 28, 28}), in("w", {8, 1, 3, 3}), {same})};
       }},
      {"matmul_epilogue", dense},
      {"matmul_symbolic",
       [=]() -> Results { return {matmul(in("a", {m, 256}), in("b", {n, 256}), false, true)}; }},
      {"matmul_bytes",
       []() -> Results {
         return {matmul(in("a", {48, 64}, i8), in("b", {64, 64}, i8), {.dst_dtype = i32})};
       }},
      {"stencil_conv",
       [=]() -> Results { return {conv(in("x", {1, 16, 14, 14}), in("w", {32, 16, 3, 3}), {same})}; }},
      {"matmul_grouped_conv",
       []() -> Results { return {conv(in("x", {1, 16, 14, 14}), in("w", {32, 8, 1, 1}), {.group = 2})}; }},
      {"stencil_phases",
       []() -> Results {
         return {
             conv_backprop_input(in("w", {8, 2, 4}), in("dy", {1, 8, 64}), {1, 2, 130}, {{.strides = {2}}})};
       }},
      {"matmul_steered", dense, {.knobs = {{"tile_lines", 2}, {"tile_depth", 64}, {"parallel_axis", 1}}}},
      {"attention", []() -> Results { return {attention_of({4, 256, 64})}; }},
      {"gpu_map", chain, cuda},
      {"gpu_transpose", transposed, cuda},
      {"gpu_softmax", softmax, cuda},
      {"gpu_columns", columns, cuda},
      {"gpu_scan", scan, cuda},
      {"gpu_matmul", dense, cuda},
  };
}

std::vector<ModelCase> model_cases() {
  using G = GraphBuilder;
  const Dim m("m");
  return {
      {"packed_weights",
       [=](G& g) -> Values {
         return {g.call("Relu", {g.call("MatMul", {g.input("x", {m, 512}), weight(g, {512, 512})})})};
       }},
      {"packed_weights_that_grow",
       [=](G& g) -> Values { return {g.call("MatMul", {g.input("x", {m, 2100}), weight(g, {2100, 17})})}; }},
      {"packed_f16_weights",
       [=](G& g) -> Values {
         const Value wide = g.call("Cast", {weight(g, {256, 256}, f16)}, {{"dtype", "f32"}});
         return {g.call("MatMul", {g.input("x", {m, 256}), wide})};
       }},
      {"packed_int8_weights",
       [](G& g) -> Values {
         return {g.call("MatMulInteger",
                        {g.input("x", {48, 128}, u8), weight(g, {128, 64}, i8), g.constant(3, u8)})};
       }},
      {"packed_int4_weights", [](G& g) -> Values { return {int4_matmul(g, 1, 0)}; }},
      {"packed_int4_weights_by_bytes", [](G& g) -> Values { return {int4_matmul(g, 16, 4)}; }},
      {"winograd",
       [](G& g) -> Values {
         return {g.call("Relu",
                        {conv_layer(g, conv_layer(g, g.input("x", {1, 8, 14, 14}), 8, 64, 1), 64, 64, 3)})};
       }},
      {"inverted_residual",
       [](G& g) -> Values {
         const Value wide = g.call("Relu", {conv_layer(g, g.input("x", {1, 16, 14, 14}), 16, 128, 1)});
         return {conv_layer(g, conv_layer(g, wide, 128, 128, 3, 128), 128, 16, 1)};
       }},
      {"depthwise_of_16_channels",
       [](G& g) -> Values {
         const Value narrow = conv_layer(g, g.input("x", {1, 8, 14, 14}), 8, 16, 1);
         return {conv_layer(g, conv_layer(g, narrow, 16, 16, 3, 16), 16, 8, 1)};
       }},
      {"bands",
       [](G& g) -> Values {
         const Value wide = conv_layer(g, conv_layer(g, g.input("x", {1, 3, 96, 96}), 3, 16, 1), 16, 64, 1);
         return {g.call("GlobalMaxPool", {conv_layer(g, wide, 64, 64, 3, 64)})};
       }},
      {"attention_of_any_length",
       [=](G& g) -> Values {
         const Value scores =
             g.call("MatMul", {g.input("q", {4, m, 32}), g.input("k", {4, m, 32})}, {{"transpose_b", true}});
         return {g.call("MatMul", {g.call("Softmax", {scores}), g.input("v", {4, m, 32})})};
       }},
      {"scatter_between_maps",
       [=](G& g) -> Values {
         const Values operands = {g.call("Exp", {g.input("x", {m, 64})}), g.input("ids", {m}, i32)};
         return {g.call("Sqrt", {g.call("UnsortedSegmentSum", operands, {{"num_segments", 100}})})};
       }},
  };
}

}  // namespace opsmith::testing
