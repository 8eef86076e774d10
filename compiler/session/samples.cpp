#include "opsmith/compiler/session/samples.h"

#include <cmath>

#include "opsmith/base/bits.h"

namespace opsmith::detail {

std::vector<Sizes> awkward_sizes(const std::vector<std::string>& symbols) {
  if (symbols.empty()) return {{}};
  constexpr int64_t small[] = {3, 4, 5, 1, 6, 2};
  std::vector<Sizes> all;
  for (const int64_t size : {37, 1, 0, 2, 7, 8, 16, 17, 33, 64, 131}) {
    for (const std::string& varied : symbols) {
      Sizes sizes;
      for (const std::string& symbol : symbols) {
        sizes[symbol] = small[(all.size() + sizes.size()) % std::size(small)];
      }
      sizes[varied] = size;
      all.push_back(sizes);
    }
  }
  // Enough elements for several tasks.
  all.emplace_back();
  const auto side = static_cast<int64_t>(std::pow(20000.0, 1.0 / static_cast<double>(symbols.size())));
  for (const std::string& symbol : symbols) all.back()[symbol] = side + (side % 2);
  return all;
}

Array random_array(DType dtype, const std::vector<int64_t>& shape, double low, double high,
                   std::mt19937_64& random) {
  Array array(dtype, shape);
  std::uniform_real_distribution between(low, is_float(dtype) ? high : high + 1);
  for (int64_t i = 0; i < array.size(); ++i) {
    array.set(i, is_float(dtype) ? between(random) : std::floor(between(random)));
  }
  return array;
}

Array random_array(DType dtype, const std::vector<int64_t>& shape, Sample sample, std::mt19937_64& random) {
  const double limit = is_float(dtype) ? 4 : dtype == boolean ? 1 : 20;
  Array array = random_array(dtype, shape, lowest(dtype) < 0 ? -limit : 0, limit, random);
  std::vector<Number> specials = {0, -0.0L, 1, -1, lowest(dtype), highest(dtype), NAN};
  if (sample == Sample::extreme && is_float(dtype)) {
    const Number huge = from_bits(to_bits(highest(dtype), dtype) - 1, dtype);
    specials.insert(specials.end(), {huge, -huge, from_bits(1, dtype), 0.5, -2.5});
  }
  for (int64_t i = 0; sample != Sample::ordinary && i < array.size(); ++i) {
    if (random() % 8 == 0) array.set(i, specials[random() % specials.size()]);
  }
  return array;
}

}  // namespace opsmith::detail
