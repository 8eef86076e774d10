// What prepares a model's features.

#include <bit>

#include "opsmith/ops/ml/common.h"

namespace opsmith::ops::onnx {
namespace {

/// One number for all, or one for each feature.
Tensor for_features(const Tensor& list, const std::string& name, const Tensor& x) {
  const Tensor own = cast_to(list, x.dtype());
  return count_of(list.shape()) == 1 ? broadcast(reshape(own, {}), x.shape())
                                     : along_axis(own, name, x, x.rank() - 1);
}

Tensor scaled_features(const Tensor& x, const Optional& offset, const Optional& scale) {
  expect_rank(x, "X", 1, INT32_MAX);
  Tensor y = cast_to(x, x.dtype() == f64 ? f64 : f32);
  if (offset) y = y - for_features(*offset, "offset", y);
  return cast_to(scale ? y * for_features(*scale, "scale", y) : y, f32);
}
const auto scaler_op = define_ml("Scaler", scaled_features, {"X", "offset", "scale"});

enum class SampleNorm : uint8_t { MAX, L1, L2 };

/// A sample whose norm is 0 stays as it is.
Tensor normalised_samples(const Tensor& x, SampleNorm kind) {
  const Tensor samples = as_samples(x);
  const Tensor norms = kind == SampleNorm::MAX  ? reduce_max(samples, 1, /*keepdims=*/true)
                       : kind == SampleNorm::L1 ? reduce_sum(vabs(samples), 1, /*keepdims=*/true)
                                                : vsqrt(reduce_sum(samples * samples, 1, /*keepdims=*/true));
  return reshape(samples / vsel(norms == 0, 1, norms), x.shape());
}
const auto normalizer_op = define_ml("Normalizer", normalised_samples, {"X", {"norm", "MAX"}});

Tensor binarised(const Tensor& x, float threshold) { return cast_to(cast_to(x, f64) > threshold, x.dtype()); }
const auto binarizer_op = define_ml("Binarizer", binarised, {"X", {"threshold", 0}});

Tensor imputed(const Tensor& x, const Optional& floats, const Optional& integers, float missing_float,
               int64_t missing_integer) {
  expect_rank(x, "X", 1, INT32_MAX);
  const Optional& values = is_float(x.dtype()) ? floats : integers;
  if (!values) refuse("imputed values", "none for " + to_string(x), "some of its kind");
  const Tensor is_missing = !is_float(x.dtype())        ? cast_to(x, i64) == missing_integer
                            : std::isnan(missing_float) ? vcmp(x, x, Compare::ne)
                                                        : x == missing_float;
  return vsel(is_missing, for_features(*values, "imputed values", x), x);
}
const auto imputer_op = define_ml("Imputer", imputed,
                                  {"X",
                                   "imputed_value_floats",
                                   "imputed_value_int64s",
                                   {"replaced_value_float", 0},
                                   {"replaced_value_int64", 0}});

Tensor chosen_features(const Tensor& x, const Tensor& indices) {
  expect_rank(x, "X", 1, INT32_MAX);
  return standard("Gather", {x.rank() == 1 ? as_samples(x, x.dtype()) : x, flat(indices)}, {{"axis", -1}});
}
const auto feature_extractor_op = define_ml("ArrayFeatureExtractor", chosen_features, {"X", "Y"});

/// Each input is cut or padded to its width.
Tensor joined_features(const Tensors& inputs, const Integers& widths) {
  expect_count(widths.size(), "inputdimensions", inputs.size());
  Tensors pieces;
  for (const Tensor& x : inputs) {
    const Tensor samples = as_samples(x.rank() > 2 ? library("Flatten", {x}) : x);
    pieces.push_back(placed(samples, {0, 0}, {samples.shape()[0], widths[pieces.size()]}, 0));
  }
  return concat(pieces, 1);
}
const auto feature_vectorizer_op = define_ml("FeatureVectorizer", joined_features, {"X", "inputdimensions"});

Tensor one_hot_features(const Tensor& x, const Optional& integers, const Optional& strings,
                        bool allows_unknown) {
  const Tensor categories = either(integers, strings, "the categories");
  const Tensor hits = reshape(cast_to(x, i64), chain(x.shape(), {1})) == categories;
  const Tensor result = cast_to(hits, f32);
  return allows_unknown
             ? result
             : require(result, reduce_any(hits, -1), "got an unknown category, expected one of the node's");
}
const auto one_hot_encoder_op =
    define_ml("OneHotEncoder", one_hot_features, {"X", "cats_int64s", "cats_strings", {"zeros", true}});

/// A binary search. `keys` rise, and `values` has two entries more: for a NaN, and for anything else.
Tensor looked_up(const Tensor& x, const Tensor& keys, const Tensor& values) {
  const int64_t count = as_constant(count_of(keys.shape()));
  return each(x, [&](const Expr& wanted) {
    Expr place = constant(0, i32);
    for (auto step = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(count))); step > 0;
         step /= 2) {
      place = select(place + step < count && keys(place + step) <= wanted, place + step, place);
    }
    const Expr is_found = count > 0 ? keys(place) == wanted : false;
    return values(select(
        is_found, place,
        select(wanted != wanted, constant(count, i32), count + 1)));  // NOLINT(misc-redundant-expression)
  });
}
const auto look_up_op =
    define_step("LookUp", looked_up, {"x", "keys", "values"}, "The value of each element's key");

}  // namespace
}  // namespace opsmith::ops::onnx
