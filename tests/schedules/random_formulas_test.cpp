// Every valid formula has to compile, and to keep its answer. Integers make any difference an error.

#include <algorithm>
#include <numeric>
#include <random>

#include "support/kernels.h"

namespace opsmith::testing {
namespace {

class Generator {
 public:
  explicit Generator(uint64_t seed) : random_(seed) {}

  std::vector<Tensor> results() {
    tensors_ = {placeholder(shape(), i32)};
    for (size_t steps = 2 + pick(10); steps > 0; --steps) tensors_.push_back(next());
    std::vector<Tensor> chosen = {tensors_.back()};
    while (pick(2) == 0) chosen.push_back(any());
    return chosen;
  }

  std::vector<Sizes> sizes() {
    std::vector<Sizes> all(4);
    for (Sizes& sizes : all) {
      sizes = {{"m", one_of<int64_t>({0, 1, 2, 5, 9})}, {"n", one_of<int64_t>({0, 1, 3, 8, 35})}};
    }
    return all;
  }

 private:
  size_t pick(size_t count) { return random_() % count; }
  template <class T>
  T one_of(const std::vector<T>& items) {
    return items[pick(items.size())];
  }

  Dim size() { return one_of<Dim>({1, 2, 3, 4, 6, 8, 17, 40, Dim("m"), Dim("n"), Dim("n"), Dim("m") + 1}); }
  Tensor any() { return pick(2) == 0 ? tensors_.back() : one_of(tensors_); }

  Shape shape() {
    Shape result;
    for (size_t rank = pick(4); rank > 0; --rank) result.push_back(size());
    return result;
  }

  Axes axes_of(const Tensor& x) {
    Axes axes;
    for (int axis = 0; axis < x.rank(); ++axis) {
      if (pick(2) == 0) axes.push_back(axis);
    }
    return axes;
  }

  /// An earlier tensor that broadcasts to `x`, or else a new input that does.
  Tensor partner_of(const Tensor& x) {
    for (int attempt = 0; attempt < 4; ++attempt) {
      Tensor other = one_of(tensors_);
      const auto fits = [](const Dim& from, const Dim& to) { return from == 1 || from == to; };
      if (other.rank() <= x.rank() &&
          std::equal(other.shape().rbegin(), other.shape().rend(), x.shape().rbegin(), fits)) {
        return other;
      }
    }
    Shape smaller = x.shape();
    for (Dim& size : smaller) size = pick(3) == 0 ? 1 : size;
    return placeholder(smaller, i32);
  }

  Tensor any_like(const Tensor& x) { return broadcast(partner_of(x), x.shape()); }

  Expr somewhere_in(const Tensor& x, const Indices& near) {
    Indices indices;
    for (const Dim& extent : x.shape()) {
      // Only computed indices may leave the tensor.
      const Index i = 0 + (near.empty() ? reduce_axis(1) * 0 : one_of(near));
      const Index j = near.empty() ? i + 1 : one_of(near);
      indices.push_back(one_of<Index>(
          {i, i, i, i - 1, i + 2, i / 2, i % 3, 2 * i, extent - 1 - i, i + j, extent / 2 + i, (i * j) % 5}));
    }
    return x(indices);
  }

  Tensor next() {
    const Tensor x = any();
    switch (pick(x.rank() > 0 ? 16 : 10)) {
      case 0: return x * partner_of(x);
      case 1: return vmaxs(x - partner_of(x), -7);
      case 2: return x / partner_of(x);  // Costly, so it is not recomputed.
      case 3: return reduce_sum(x, axes_of(x), pick(2) == 0);
      case 4: return x - reduce_max(x, axes_of(x), true);
      case 5: return x + (reduce_sum(x / 3, axes_of(x), true) / 5);
      case 6: {
        Shape turned = x.shape();
        std::ranges::shuffle(turned, random_);
        return pick(2) == 0 ? reshape(x, turned) : reshape(x, {-1});
      }
      case 7: {
        const Axis k = reduce_axis(size());
        return compute(shape(), [&](Indices i) {
          i.push_back(k);
          const Expr left = somewhere_in(x, i);
          return sum(left * somewhere_in(any(), i), k);
        });
      }
      case 10: return cumsum(x, static_cast<int>(pick(x.rank())), pick(2) == 0, pick(3) == 0);
      case 11:
        return sort(x, static_cast<int>(pick(x.rank())), SortDirection::descend, SortReturn::both)[pick(2)];
      case 12: {
        const Tensor ids =
            compute({x.shape()[0]}, [&](const Indices& i) { return somewhere_in(any(), i) % 5; });
        return pick(2) == 0 ? unsorted_segment_max(x, ids, size())
                            : scatter(any_like(x), reshape(ids, {x.shape()[0], 1}), x);
      }
      case 13: {
        Axes order(std::vector<int>(x.rank()));
        std::iota(order.begin(), order.end(), 0);
        std::ranges::shuffle(order, random_);
        return transpose(x, order);
      }
      case 14: return x.rank() < 2 ? concat({x, x + 1}, 0) : matmul(x, any_like(x), false, true);
      case 15: return in_place(any_like(x), require(x, any() / 2 < 2000000000, "impossible"));
      default:
        return compute(pick(2) == 0 ? x.shape() : shape(), [&](const Indices& i) {
          Expr first = somewhere_in(x, i);
          if (i.empty() || pick(3) == 0) return first;
          const Expr border = pick(2) == 0 ? size() / 2 : size();
          const Expr second = somewhere_in(any(), pick(4) == 0 ? Indices{first} : i);
          return select(i.back() < border, first, second + 1);
        });
    }
  }

  std::mt19937_64 random_;
  std::vector<Tensor> tensors_;
};

TEST(Formulas, AtRandom) {
  const char* count = std::getenv("OPSMITH_TEST_FORMULAS");
  for (int seed = 0; seed < (count != nullptr ? std::stoi(count) : 150); ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    Generator generator(seed);
    const std::vector<Tensor> results = generator.results();
    EXPECT_NO_THROW(EXPECT_TRUE(agrees_with_interpreter(results, {.sizes = generator.sizes()})));
  }
}

}  // namespace
}  // namespace opsmith::testing
