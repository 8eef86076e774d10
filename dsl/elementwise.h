#pragma once

// Elementwise calls. Their tensors have equal shapes and dtypes: nothing broadcasts and nothing is promoted.
// A scalar is a literal, a `constant`, a `Dim` or one element of a tensor, and is converted to the tensor's
// dtype.

#include "opsmith/base/target.h"
#include "opsmith/dsl/tensor.h"

namespace opsmith {

/// A call that names a mode keeps it. One that names none takes its operator's, or else its kernel's.
using OptionalMode = std::optional<ImplMode>;

Tensor vadd(const Tensor& a, const Tensor& b, Location caller = {});
Tensor vsub(const Tensor& a, const Tensor& b, Location caller = {});
Tensor vmul(const Tensor& a, const Tensor& b, Location caller = {});
/// Integers round down, and give 0 for a divisor of 0.
Tensor vdiv(const Tensor& a, const Tensor& b, Location caller = {});
/// `a - floor(a / b) * b` with no rounding on the way, so the sign is that of `b`.
Tensor vmod(const Tensor& a, const Tensor& b, Location caller = {});
Tensor vmax(const Tensor& a, const Tensor& b, Location caller = {});
Tensor vmin(const Tensor& a, const Tensor& b, Location caller = {});
/// The greatest common divisor of the magnitudes.
Tensor vgcd(const Tensor& a, const Tensor& b, Location caller = {});
/// Integer `a` to the power `b`. A negative power truncates toward 0.
Tensor powi(const Tensor& a, const Tensor& b, Location caller = {});

Tensor vadds(const Tensor& x, const Expr& scalar, Location caller = {});
Tensor vmuls(const Tensor& x, const Expr& scalar, Location caller = {});
Tensor vmaxs(const Tensor& x, const Expr& scalar, Location caller = {});
Tensor vmins(const Tensor& x, const Expr& scalar, Location caller = {});

Tensor vabs(const Tensor& x, Location caller = {});
/// 1 where the sign bit is set, else 0, in the dtype of `x`.
Tensor vsignbit(const Tensor& x, Location caller = {});

Tensor vexp(const Tensor& x, OptionalMode impl_mode = {}, Location caller = {});
Tensor vlog(const Tensor& x, OptionalMode impl_mode = {}, Location caller = {});
Tensor vsqrt(const Tensor& x, OptionalMode impl_mode = {}, Location caller = {});
Tensor vrsqrt(const Tensor& x, OptionalMode impl_mode = {}, Location caller = {});
Tensor vrec(const Tensor& x, OptionalMode impl_mode = {}, Location caller = {});
Tensor vtanh(const Tensor& x, OptionalMode impl_mode = {}, Location caller = {});
Tensor vsigmoid(const Tensor& x, OptionalMode impl_mode = {}, Location caller = {});
Tensor verf(const Tensor& x, OptionalMode impl_mode = {}, Location caller = {});
Tensor vexpm1(const Tensor& x, OptionalMode impl_mode = {}, Location caller = {});
Tensor vlog1p(const Tensor& x, OptionalMode impl_mode = {}, Location caller = {});
Tensor vsin(const Tensor& x, OptionalMode impl_mode = {}, Location caller = {});
Tensor vcos(const Tensor& x, OptionalMode impl_mode = {}, Location caller = {});
Tensor vtan(const Tensor& x, OptionalMode impl_mode = {}, Location caller = {});
Tensor vasin(const Tensor& x, OptionalMode impl_mode = {}, Location caller = {});
Tensor vacos(const Tensor& x, OptionalMode impl_mode = {}, Location caller = {});
Tensor vatan(const Tensor& x, OptionalMode impl_mode = {}, Location caller = {});
Tensor vsinh(const Tensor& x, OptionalMode impl_mode = {}, Location caller = {});
Tensor vcosh(const Tensor& x, OptionalMode impl_mode = {}, Location caller = {});
Tensor vasinh(const Tensor& x, OptionalMode impl_mode = {}, Location caller = {});
Tensor vacosh(const Tensor& x, OptionalMode impl_mode = {}, Location caller = {});
Tensor vatanh(const Tensor& x, OptionalMode impl_mode = {}, Location caller = {});
/// The angle of the point (`b`, `a`), as C's `atan2(a, b)`.
Tensor vatan2(const Tensor& a, const Tensor& b, OptionalMode impl_mode = {}, Location caller = {});
/// C's `pow` for floats, and `powi` for integers.
Tensor vpow(const Tensor& a, const Tensor& b, OptionalMode impl_mode = {}, Location caller = {});

/// A count outside [0, bits) shifts everything out. Signed values shift their sign in from the left.
Tensor vshl(const Tensor& a, const Tensor& b, Location caller = {});
Tensor vshr(const Tensor& a, const Tensor& b, Location caller = {});

/// Bitwise on integers, logical on bools.
Tensor vand(const Tensor& a, const Tensor& b, Location caller = {});
Tensor vor(const Tensor& a, const Tensor& b, Location caller = {});
Tensor vxor(const Tensor& a, const Tensor& b, Location caller = {});
Tensor vnot(const Tensor& x, Location caller = {});

enum class Logic : uint8_t { logic_and, logic_or, logic_not };
/// On bools only. `logic_not` does not use `b`.
Tensor vlogic(const Tensor& a, const std::optional<Tensor>& b = std::nullopt,
              Logic operation = Logic::logic_and, Location caller = {});

/// `scalar * a + b`. `b` may be f32 where `a` is a 16-bit float, and the work is then done in f32.
Tensor vaxpy(const Tensor& a, const Tensor& b, const Expr& scalar, Location caller = {});
/// `x * y + z`. `z` may be f32 where the others are 16-bit floats, and the work is then done in f32.
Tensor vmla(const Tensor& x, const Tensor& y, const Tensor& z, Location caller = {});
/// `x * z + y`: the addend is the middle operand.
Tensor vmadd(const Tensor& x, const Tensor& y, const Tensor& z, Location caller = {});
/// `max(x * z + y, 0)`
Tensor vmaddrelu(const Tensor& x, const Tensor& y, const Tensor& z, Location caller = {});

Tensor vrelu(const Tensor& x, Location caller = {});
Tensor vaddrelu(const Tensor& a, const Tensor& b, Location caller = {});
Tensor vsubrelu(const Tensor& a, const Tensor& b, Location caller = {});
/// `x` where it is not negative, else `alpha * x`.
Tensor vlrelu(const Tensor& x, const Expr& alpha = 0, Location caller = {});
/// `min(max(x, min_value), max_value)`. The upper bound comes first, and it is an error if it is the smaller.
Tensor clip(const Tensor& x, const Expr& max_value, const Expr& min_value, Location caller = {});

}  // namespace opsmith
