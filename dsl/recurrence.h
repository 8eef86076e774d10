#pragma once

#include "opsmith/dsl/tensor.h"

namespace opsmith {

/// What one step of a scan gives, and what the whole scan does.
struct Scanned {
  std::vector<Tensor> state;
  std::vector<Tensor> ys;
};

using ScanStep = std::function<Scanned(const std::vector<Tensor>& state, const std::vector<Tensor>& x)>;

/// Carries a state along `axis` of the sequences `xs`. `step` is called once, to write its formula down. It
/// gets the state and a slice of each sequence, without `axis`, and may read any other tensor. The state
/// keeps its shapes and dtypes. The result is the last state, and each `y` stacked at `axis` in the order of
/// `xs`.
Scanned scan(const ScanStep& step, const std::vector<Tensor>& init, const std::vector<Tensor>& xs,
             int axis = 0, bool reverse = false, Location caller = {});

/// The same with one of each.
std::pair<Tensor, Tensor> scan(
    const std::function<std::pair<Tensor, Tensor>(const Tensor&, const Tensor&)>& step, const Tensor& init,
    const Tensor& xs, int axis = 0, bool reverse = false, Location caller = {});

}  // namespace opsmith
