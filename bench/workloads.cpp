#include "workloads.h"

namespace opsmith::bench {
namespace {

Tensors adam(const Tensors& in) {
  const Tensor& gradient = in[1];
  const Tensor mean = (0.9 * in[2]) + (0.1 * gradient);
  const Tensor variance = (0.999 * vabs(in[3])) + (0.001 * (gradient * gradient));
  return {in[0] - ((0.001 * mean) / (vsqrt(variance) + 1e-8)), mean, variance};
}

Tensors rope(const Tensors& in) {
  const Tensor& x = in[0];
  const Dim half = x.shape()[2] / 2;
  const Tensor rotated = compute(x.shape(), [&](const Index& h, const Index& s, const Index& d) {
    return select(d < half, -x(h, s, d + half), x(h, s, d - half));
  });
  return {(x * in[1]) + (rotated * in[2])};
}

Tensors split_heads(const Tensors& in) {
  const Dim length = in[0].shape()[0];
  const Tensor heads = reshape(in[0] + in[1], {length, -1, 64});
  return {compute({heads.shape()[1], length, 64},
                  [&](const Index& h, const Index& s, const Index& d) { return heads(s, h, d); })};
}

Tensors logsumexp(const Tensors& in) {
  const Tensor largest = reduce_max(in[0], -1, /*keepdims=*/true);
  return {vlog(reduce_sum(vexp(in[0] - largest), -1, /*keepdims=*/true)) + largest};
}

Tensors column_moments(const Tensors& in) {
  const Tensor mean = reduce_mean(in[0], 0);
  const Tensor centred = in[0] - mean;
  return {mean, reduce_mean(centred * centred, 0)};
}

}  // namespace

std::vector<Workload> workloads() {
  const Dim b("b");
  const Dim m("m");
  const Dim n("n");
  return {
      {"leaky_clip",
       {{m, n}},
       {{"m", 512}, {"n", 2048}},
       [](const Tensors& in) -> Tensors { return {vmins(vsel(in[0] > 0, in[0], 0.01 * in[0]), 6)}; },
       true},
      {"bias_gelu",
       {{m, n}, {n}},
       {{"m", 512}, {"n", 3072}},
       [](const Tensors& in) { return call_op("Gelu", {in[0] + in[1]}); }},
      {"mish",
       {{b, m, n}},
       {{"b", 64}, {"m", 112}, {"n", 112}},
       [](const Tensors& in) -> Tensors { return {in[0] * vtanh(vlog(1 + vexp(in[0])))}; }},
      {"swiglu",
       {{m, n}, {m, n}},
       {{"m", 256}, {"n", 2816}},
       [](const Tensors& in) -> Tensors { return {in[0] * vsigmoid(in[0]) * in[1]}; }},
      {"adam", {{n}, {n}, {n}, {n}}, {{"n", 524288}}, adam, true},
      {"rope", {{b, m, n}, {m, n}, {m, n}}, {{"b", 16}, {"m", 512}, {"n", 64}}, rope, true},
      {"split_heads", {{m, 64 * n}, {64 * n}}, {{"m", 512}, {"n", 12}}, split_heads, true},
      {"bias_rgb",
       {{m, 3}, {3}},
       {{"m", 349525}},
       [](const Tensors& in) -> Tensors { return {in[0] + in[1]}; },
       true},
      {"add_layernorm",
       {{m, n}, {m, n}, {n}, {n}},
       {{"m", 512}, {"n", 768}},
       [](const Tensors& in) { return call_op("LayerNorm", {in[0] + in[1], in[2], in[3]}); }},
      {"rmsnorm",
       {{m, n}, {n}},
       {{"m", 512}, {"n", 2048}},
       [](const Tensors& in) -> Tensors {
         return {in[0] / vsqrt(reduce_mean(in[0] * in[0], -1, true) + 1e-5) * in[1]};
       }},
      {"masked_softmax",
       {{b, m, n}, {m, n}},
       {{"b", 12}, {"m", 256}, {"n", 256}},
       [](const Tensors& in) { return call_op("Softmax", {(in[0] / 8) + in[1]}); }},
      {"logsumexp", {{m, n}}, {{"m", 64}, {"n", 32000}}, logsumexp},
      {"column_moments", {{m, n}}, {{"m", 2048}, {"n", 768}}, column_moments},
  };
}

}  // namespace opsmith::bench
