// An FFT is a formula like any other, so it fuses with its neighbours and runs on any target.
//
//   the length                      goes by
//   a product of small factors      a matmul with a small DFT matrix for each factor, in Stockham's order
//   any other constant              Bluestein's convolution, by three such transforms
//   known only at run time          the same, by three scans over butterflies of radix 2
//
// For 400 = 20 x 20, with t = 20*p + j and k = s + 20*q:
//
//   y[j, s] = sum over p of x[20*p + j] * w20^(p*s)
//   z[j, s] = y[j, s] * w400^(j*s)
//   X[k]    = sum over j of z[j, s] * w20^(j*q)
//
// That is more arithmetic than butterflies need, but all of it in the matmul's register tiles.

#include "opsmith/dsl/fft.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "opsmith/base/bits.h"
#include "opsmith/dsl/ir/call.h"
#include "opsmith/dsl/recurrence.h"

namespace opsmith {

using namespace detail;

namespace {

constexpr double usual_radix = 32;      // Beyond it, one more pass costs less than the larger matrices.
constexpr int64_t largest_radix = 128;  // Up to this, a prime's own matrix still beats Bluestein's method.
constexpr int64_t longest_twiddle_table = 1024;  // In rows. A longer one is the product of two.

using Dims = std::vector<Dim>;

/// Rows of complex numbers, or of real ones if they have one part.
struct Signal {
  Shape batch;
  Dim length;
  int64_t parts;
  std::function<Expr(const Dims& row, const Dim& position, const Dim& part)> at;
};

Dims chained(Dims first, const Dims& rest) {
  first.insert(first.end(), rest.begin(), rest.end());
  return first;
}

/// Factors of about one size. Nothing, if the size is symbolic or a prime one is too large.
std::optional<std::vector<int64_t>> radices_of(const Dim& size) {
  if (!size.is_constant()) return std::nullopt;
  int64_t length = size.evaluate();
  std::vector<int64_t> radices;
  do {
    const double passes = std::max(std::ceil(std::log2(length) / std::log2(usual_radix)), 1.0);
    const double ideal = std::log2(length) / passes;
    const auto distance = [&](int64_t radix) { return std::abs(std::log2(radix) - ideal + 1e-9); };
    int64_t best = length == 1 ? 1 : 0;
    for (int64_t radix = 2; radix <= largest_radix; ++radix) {
      if (length % radix == 0 && (best == 0 || distance(radix) < distance(best))) best = radix;
    }
    if (best == 0) return std::nullopt;
    length /= radices.emplace_back(best);
  } while (length > 1);
  std::ranges::sort(radices, std::greater());  // The first pass has the least to do if the input is real.
  return radices;
}

/// The cosine of `turns / whole` of a turn, less `quarters` of one. It is exact on the axes.
double cosine(int64_t turns, int64_t whole, int64_t quarters) {
  const int64_t eighths =
      ((((8 * turns) - (2 * quarters * whole)) % (8 * whole)) + (8 * whole)) % (8 * whole);
  if (eighths % (4 * whole) == 2 * whole) return 0;
  return std::cos(std::numbers::pi * static_cast<double>(eighths) / static_cast<double>(4 * whole));
}

class Transformer {
 public:
  Transformer(Call& call, DType dtype) : call_(call), dtype_(dtype) {}

  /// The first `bins` results. `sign` is that of the exponent, and `x` counts as filled with zeros.
  Signal transform(const Signal& x, const Dim& length, int sign, const Dim& bins, int64_t parts) {
    const auto radices = radices_of(length);
    return radices ? by_matmuls(x, *radices, sign, bins.evaluate(), parts)
                   : by_chirps(x, length, sign, bins, parts);
  }

 private:
  Tensor table(const std::vector<int64_t>& shape,
               const std::function<double(int64_t, int64_t)>& entry) const {
    const Array elements(dtype_, shape);
    for (int64_t i = 0; i < elements.size(); ++i) elements.set(i, entry(i / shape[1], i % shape[1]));
    return constant(elements, call_.location());
  }

  /// A stage over the batch and `rest`.
  Tensor map(const Shape& batch, const Dims& rest,
             const std::function<Expr(const Dims&, const Dims&)>& formula) {
    return call_.map(chained(batch, rest), [&](const Dims& i) {
      return formula({i.begin(), i.begin() + batch.rank()}, {i.begin() + batch.rank(), i.end()});
    });
  }

  Signal stored(const Signal& x) {
    return in_planes(map(x.batch, {x.parts, x.length},
                         [&](const Dims& row, const Dims& i) { return x.at(row, i[1], i[0]); }));
  }

  static Signal in_planes(const Tensor& x) {
    return {
        Dims(x.shape().begin(), x.shape().end() - 2), x.shape()[-1], x.shape()[-2].evaluate(),
        [x](const Dims& row, const Dim& t, const Dim& part) { return element(x, chained(row, {part, t})); }};
  }

  Signal filled(const Signal& x, const Dim& length) {
    if (x.length == length) return x;
    const Signal own = stored(x);
    const Tensor source = tensor_of(own.at(Dims(x.batch.size()), 0, 0));
    return stored({x.batch, length, x.parts, [&](const Dims& row, const Dim& t, const Dim& part) {
                     const Dims at = chained(row, {part, t});
                     return select(Expr(t) < x.length, source(Indices(at.begin(), at.end())), 0);
                   }});
  }

  /// (a + ib)(c + is) has the parts a*c - b*s and b*c + a*s: its own part by c, and the other by -s or s.
  static Expr rotated(const std::function<Expr(const Dim&)>& part_of, const Dim& part, const Expr& cosine,
                      const Expr& sine) {
    return (part_of(part) * cosine) + (part_of(1 - part) * select(Expr(part) < 1, -sine, sine));
  }

  /// The two parts of w^(j*q), where w^whole is 1.
  std::pair<Expr, Expr> twiddle(const Dim& j, const Dim& q, int64_t whole, int sign) const {
    const int64_t radix = extent_of(q).evaluate();
    const auto parts = [&](const Dim& row, int64_t rows, int64_t step) {
      const Tensor both = table({rows, 2 * radix}, [&](int64_t i, int64_t column) {
        return cosine(sign * i * step * (column % radix), whole, column / radix);
      });
      return std::pair(element(both, {row, q}), element(both, {row, radix + q}));
    };
    const int64_t rows = extent_of(j).evaluate();
    constexpr int64_t low = longest_twiddle_table;
    if (rows <= low) return parts(j, rows, 1);
    const auto [a, b] = parts(j / low, (rows + low - 1) / low, low);
    const auto [c, d] = parts(j % low, low, 1);
    return {(a * c) - (b * d), (a * d) + (b * c)};
  }

  Signal by_matmuls(const Signal& x, const std::vector<int64_t>& radices, int sign, int64_t bins,
                    int64_t parts) {
    int64_t left = Shape(radices).element_count().evaluate();
    int64_t done = 1;
    // The first pass leaves out what is all zeros, and the last what is not wanted.
    const int64_t run = left / radices[0];
    int64_t terms = ceil_div(x.length, run).constant().value_or(radices[0]);
    const Signal input = filled(x, terms * run);
    int64_t input_parts = x.parts;
    std::function<Expr(const Dims&, const Dim&, const Dim&, const Dim&)> before =
        [&](const Dims& row, const Dim& t, const Dim& part, const Dim&) { return input.at(row, t, part); };
    for (size_t pass = 0;; ++pass) {
      const int64_t radix = radices[pass];
      left /= radix;
      const int64_t results = left == 1 ? (bins + done - 1) / done : radix;
      const int64_t columns = (left == 1 ? parts : 2) * results;
      const Tensor matrix = table({terms * input_parts, columns}, [&](int64_t row, int64_t column) {
        return cosine(sign * (row / input_parts) * (column % results), radix,
                      (column / results) - (row % input_parts));
      });
      const Dims row = new_indices(x.batch);
      const Dims i = new_indices({left, columns, done});
      const Dims k = new_indices({terms, input_parts}, "k");
      const Tensor sums = call_.reduce(Op::add, chained(row, i), k,
                                       before(row, (k[0] * left) + i[0], k[1], i[2]) *
                                           element(matrix, {(k[0] * input_parts) + k[1], i[1]}));
      if (left == 1) {
        return {x.batch, bins, parts, [=](const Dims& at, const Dim& bin, const Dim& part) {
                  return element(sums, chained(at, {0, (part * results) + (bin / done), bin % done}));
                }};
      }
      const Tensor turned = map(x.batch, {left, 2, radix, done}, [&](const Dims& at, const Dims& j) {
        const auto [cosine, sine] = twiddle(j[0], j[2], left * radix, sign);
        return rotated(
            [&](const Dim& part) { return element(sums, chained(at, {j[0], (part * radix) + j[2], j[3]})); },
            j[1], cosine, sine);
      });
      before = [=](const Dims& at, const Dim& t, const Dim& part, const Dim& s) {
        return element(turned, chained(at, {t, part, s / done, s % done}));
      };
      done *= radix;
      terms = radices[pass + 1];
      input_parts = 2;
    }
  }

  /// The two parts of exp(i * pi * halves / whole).
  Signal circle(const Dim& count, const std::function<Expr(const Expr&)>& halves, const Dim& whole) {
    Stage points = *stage_of(call_.map({2, count}, [&](const Dims& i) {
      const Expr turned = cast(halves(i[1]), f64) / cast(whole, f64);
      return cast(cos((turned - (cast(i[0], f64) / 2)) * std::numbers::pi), dtype_);
    }));
    points.is_fence = true;
    return in_planes(make_tensor(std::move(points)));
  }

  /// `factor` is one row.
  Signal product(const Signal& x, const Signal& factor, int64_t parts = 2) {
    return stored(
        {x.batch, min(x.length, factor.length), parts, [&](const Dims& row, const Dim& t, const Dim& part) {
           if (x.parts == 1) return x.at(row, t, 0) * factor.at({}, t, part);
           return rotated([&](const Dim& own) { return x.at(row, t, own); }, part, factor.at({}, t, 0),
                          factor.at({}, t, 1));
         }});
  }

  /// Since t*k is (t^2 + k^2 - (k - t)^2) / 2, the transform is a convolution between two products with a
  /// chirp.
  Signal by_chirps(const Signal& x, const Dim& length, int sign, const Dim& bins, int64_t parts) {
    const Dim half = next_power(length, 2);
    const Dim size = 2 * half;
    const Signal chirp = circle(length, [&](const Expr& t) { return sign * (t * t % (2 * length)); }, length);
    const Signal kernel = stored({{}, size, 2, [&](const Dims&, const Dim& t, const Dim& part) {
                                    const Expr value =
                                        chirp.at({}, min(min(t, size - t), max(length - 1, 0)), part);
                                    return select(Expr(part) < 1, value, -value) / cast(size, dtype_);
                                  }});
    const Signal padded = filled(product(x, chirp), size);
    Signal sums = padded;
    if (size.is_constant()) {
      const auto spectrum = [&](const Signal& of) { return stored(transform(of, size, -1, size, 2)); };
      sums = stored(transform(product(spectrum(padded), spectrum(kernel)), size, 1, bins, 2));
    } else {
      const Signal roots = circle(half, [](const Expr& t) { return -t; }, half);
      const Signal spectrum =
          product(by_butterflies(padded, roots, false), by_butterflies(kernel, roots, false));
      sums = by_butterflies(spectrum, roots, /*is_inverse=*/true);
    }
    sums.length = bins;
    return product(sums, chirp, parts);
  }

  /// Pease's passes all have one shape. They leave the bins in bit-reversed order, which the inverse takes.
  Signal by_butterflies(const Signal& x, const Signal& roots, bool is_inverse) {
    const Dim& half = roots.length;
    Dim passes;
    for (int bit = 0; bit < 31; ++bit) passes = passes + min(half / (int64_t{1} << bit), 1);
    const Tensor numbers = call_.map({passes}, [](const Dims& i) { return Expr(i[0]); });
    const Tensor circle = tensor_of(roots.at({}, 0, 0));
    const auto pass = [&](const std::vector<Tensor>& state, const std::vector<Tensor>& number) {
      const Signal in = in_planes(state[0]);
      const Expr shift = number[0]();
      // By the root for pair `i`, or by its conjugate.
      const auto turned = [&](const Dim& i, const Dim& part, const std::function<Expr(const Dim&)>& part_of) {
        const auto root = [&](int which) { return read(circle, {Dim(which), (Expr(i) >> shift) << shift}); };
        return rotated(part_of, part, root(0), is_inverse ? -root(1) : root(1));
      };
      const Tensor odd = map(x.batch, {2, half}, [&](const Dims& row, const Dims& i) {
        return turned(i[1], i[0], [&](const Dim& part) {
          return is_inverse ? in.at(row, (2 * i[1]) + 1, part)
                            : in.at(row, i[1], part) - in.at(row, half + i[1], part);
        });
      });
      return Scanned{{map(x.batch, {2, 2 * half}, [&](const Dims& row, const Dims& i) {
        const Dim pair = is_inverse ? i[1] % half : i[1] / 2;
        const Expr other = element(odd, chained(row, {i[0], pair}));
        if (is_inverse) return in.at(row, 2 * pair, i[0]) + select(Expr(i[1] / half) < 1, other, -other);
        return select(Expr(i[1] % 2) < 1, in.at(row, pair, i[0]) + in.at(row, half + pair, i[0]), other);
      })}};
    };
    const Tensor first = tensor_of(stored(x).at(Dims(x.batch.size()), 0, 0));
    return in_planes(
        scan(pass, std::vector{first}, std::vector{numbers}, 0, is_inverse, call_.location()).state[0]);
  }

  Call& call_;
  DType dtype_;
};

enum class Side : uint8_t { complex, real };

Tensor fourier(Call call, const Tensor& x, int axis, const std::optional<Dim>& given, Side from, Side to,
               int sign) {
  call.check_dtype("x", x, floats);
  Shape batch = x.shape();
  if (from == Side::complex) {
    if (x.rank() < 2) call.fail("argument `x`: got {}, expected an axis to transform and then one of 2", x);
    call.check_extent("x", x, x.rank() - 1, 2, "the real and imaginary parts; rfft takes a real tensor");
    batch.pop_back();
  }
  const int along = call.axis(axis, batch.rank());
  const Dim count = batch[along];
  batch.erase(batch.begin() + along);
  const Dim length = given.value_or(to == Side::real ? 2 * (count - 1) : count);
  call.check_size(length, Relation::at_least, 1, [] { return "the length"; });
  call.check_size(count, Relation::at_least, 1,
                  [&] { return formatted("argument `x` ({}), axis {}", x, along); });
  const Dim half = (length / 2) + 1;

  const DType dtype = arithmetic_dtype(x.dtype());
  const auto is_own_mirror = [&](const Dim& bin) { return Expr(bin) < 1 || length <= Expr(2 * bin); };
  const auto input = [&](Dims at, const Dim& t, const Dim& part) {
    at.insert(at.begin() + along, t);
    if (from == Side::complex) at.push_back(part);
    const Expr value = cast(element(x, at), dtype);
    // Each bin of half a spectrum stands for its mirror image too, unless it is its own.
    return to == Side::real ? select(is_own_mirror(t), value, value + value) : value;
  };
  const Signal result =
      Transformer(call, dtype)
          .transform({batch, min(count, to == Side::real ? half : length), from == Side::real ? 1 : 2, input},
                     length, sign, from == Side::real ? half : length, to == Side::real ? 1 : 2);

  Shape shape = batch;
  shape.insert(shape.begin() + along, from == Side::real ? half : length);
  if (to == Side::complex) shape.emplace_back(2);
  return call.map(shape, [&](const Dims& indices) {
    Dims row(indices.begin(), indices.begin() + batch.rank() + 1);
    row.erase(row.begin() + along);
    Expr value = result.at(row, indices[along], to == Side::complex ? indices.back() : 0);
    // A bin that is its own mirror image is real, which a convolution would miss by a rounding.
    if (from == Side::real && !radices_of(length)) {
      value = select(is_own_mirror(indices[along]) && Expr(indices.back()) > 0, 0, value);
    }
    return cast(sign > 0 ? value / cast(length, dtype) : value, x.dtype());
  });
}

}  // namespace

Tensor fft(const Tensor& x, int axis, const std::optional<Dim>& length, Location caller) {
  return fourier({"fft", caller}, x, axis, length, Side::complex, Side::complex, -1);
}
Tensor ifft(const Tensor& x, int axis, const std::optional<Dim>& length, Location caller) {
  return fourier({"ifft", caller}, x, axis, length, Side::complex, Side::complex, 1);
}
Tensor rfft(const Tensor& x, int axis, const std::optional<Dim>& length, Location caller) {
  return fourier({"rfft", caller}, x, axis, length, Side::real, Side::complex, -1);
}
Tensor irfft(const Tensor& x, int axis, const std::optional<Dim>& length, Location caller) {
  return fourier({"irfft", caller}, x, axis, length, Side::complex, Side::real, 1);
}

}  // namespace opsmith
