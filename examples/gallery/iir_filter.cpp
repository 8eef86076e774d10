// A biquad filter along the rows of x, in the transposed direct form. b holds b0 to b2, and a holds a1 and
// a2.

#include <opsmith/opsmith.h>

using namespace opsmith;

Tensor iir_filter(const Tensor& x, const Tensor& b, const Tensor& a) {
  const auto step = [&](const std::vector<Tensor>& delays, const std::vector<Tensor>& samples) {
    const Tensor& in = samples[0];
    const Tensor out = (b(0) * in) + delays[0];
    return Scanned{{((b(1) * in) + delays[1]) - (a(0) * out), (b(2) * in) - (a(1) * out)}, {out}};
  };
  const Tensor silence = broadcast(0, {x.shape()[0]}, x.dtype());
  return scan(step, {silence, silence}, {x}, /*axis=*/1).ys[0];
}
const auto iir_filter_op = register_op_compute("IirFilter", iir_filter, {"x", "b", "a"});
