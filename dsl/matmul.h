#pragma once

#include "opsmith/dsl/tensor.h"

namespace opsmith {

struct MatmulOptions {
  bool trans_a = false;
  bool trans_b = false;
  std::optional<Tensor> tensor_bias = std::nullopt;  // It broadcasts to the result, and has its dtype.
  std::optional<DType> dst_dtype = std::nullopt;     // By default, the inputs'.
};

/// The product of the last two axes. Those before them are a batch, and broadcast.
/// It accumulates in the wider of the inputs' and the result's dtypes, and 16-bit floats in f32.
Tensor matmul(const Tensor& a, const Tensor& b, const MatmulOptions& options = {}, Location caller = {});
Tensor matmul(const Tensor& a, const Tensor& b, bool trans_a, bool trans_b = false, Location caller = {});

struct GemmOptions {
  Expr alpha = 1;
  Expr beta = 1;
  std::optional<Tensor> tensor_c = std::nullopt;
  bool trans_a = false;
  bool trans_b = false;
  std::optional<DType> dst_dtype = std::nullopt;
};

/// `alpha * matmul(a, b) + beta * c`, rounded to the result's dtype once.
Tensor gemm(const Tensor& a, const Tensor& b, const GemmOptions& options = {}, Location caller = {});

}  // namespace opsmith
