// Each workload in plain Halide, scheduled by its bundled Adams2019 autoscheduler for the exact sizes.
// It keeps Halide's defaults, which include fast-math. Dimension 0 is the innermost.

#include <Halide.h>

#include <map>
#include <numbers>

#include "workloads.h"

namespace opsmith::bench {
namespace {

namespace hl = Halide;
using Inputs = std::vector<hl::ImageParam>;

class Formulas {
 public:
  Formulas(Inputs inputs, const std::vector<int64_t>& shape)
      : in_(std::move(inputs)),
        n_(static_cast<int>(shape.back())),
        rows_(static_cast<int>(shape[0])),
        k_(0, n_) {}

  hl::Func leaky_clip() { return define({j_, i_}, hl::min(hl::select(x() > 0, x(), 0.01f * x()), 6)); }

  hl::Func bias_gelu() {
    const hl::Expr v = x() + in_[1](j_);
    return define({j_, i_}, 0.5f * v * (1 + hl::erf(v * (1 / std::numbers::sqrt2_v<float>))));
  }

  hl::Func mish() { return define({j_, i_, b_}, x() * hl::tanh(hl::log(1 + hl::exp(x())))); }
  hl::Func swiglu() { return define({j_, i_}, x() / (1 + hl::exp(-x())) * in_[1](j_, i_)); }

  hl::Func adam() {
    const hl::Expr gradient = in_[1](j_);
    const hl::Expr mean = (0.9f * in_[2](j_)) + (0.1f * gradient);
    const hl::Expr variance = (0.999f * hl::abs(in_[3](j_))) + (0.001f * (gradient * gradient));
    hl::Func all;
    all(j_) = hl::Tuple(x() - (0.001f * mean / (hl::sqrt(variance) + 1e-8f)), mean, variance);
    return all;
  }

  hl::Func rope() {
    const int half = n_ / 2;
    const hl::Expr rotated = hl::select(j_ < half, -in_[0](hl::min(j_ + half, n_ - 1), i_, b_),
                                        in_[0](hl::max(j_ - half, 0), i_, b_));
    return define({j_, i_, b_}, (x() * in_[1](j_, i_)) + (rotated * in_[2](j_, i_)));
  }

  hl::Func split_heads() { return define({j_, i_, b_}, in_[0]((b_ * 64) + j_, i_) + in_[1]((b_ * 64) + j_)); }
  hl::Func bias_rgb() { return define({j_, i_}, x() + in_[1](j_)); }

  hl::Func add_layernorm() {
    const hl::Func v = define({j_, i_}, x() + in_[1](j_, i_));
    const hl::Func centred = define({j_, i_}, v(j_, i_) - (total({i_}, v(k_, i_))(i_) / n_));
    const hl::Func scale =
        define({i_}, 1 / hl::sqrt((total({i_}, centred(k_, i_) * centred(k_, i_))(i_) / n_) + 1e-5f));
    return define({j_, i_}, (centred(j_, i_) * scale(i_) * in_[2](j_)) + in_[3](j_));
  }

  hl::Func rmsnorm() {
    const hl::Func root =
        define({i_}, hl::sqrt((total({i_}, in_[0](k_, i_) * in_[0](k_, i_))(i_) / n_) + 1e-5f));
    return define({j_, i_}, x() / root(i_) * in_[1](j_));
  }

  hl::Func masked_softmax() {
    const hl::Func v = define({j_, i_, b_}, (x() / 8) + in_[1](j_, i_));
    const hl::Func weight =
        define({j_, i_, b_}, hl::exp(v(j_, i_, b_) - largest({i_, b_}, v(k_, i_, b_))(i_, b_)));
    const hl::Func scale = define({i_, b_}, 1 / total({i_, b_}, weight(k_, i_, b_))(i_, b_));
    return define({j_, i_, b_}, weight(j_, i_, b_) * scale(i_, b_));
  }

  hl::Func logsumexp() {
    const hl::Func top = largest({i_}, in_[0](k_, i_));
    return define({j_, i_}, hl::log(total({i_}, hl::exp(in_[0](k_, i_) - top(i_)))(i_)) + top(i_));
  }

  hl::Func column_moments() {
    const hl::RDom row(0, rows_);
    const hl::Func mean = define({j_}, total({j_}, in_[0](j_, row))(j_) / rows_);
    const hl::Expr centred = in_[0](j_, row) - mean(j_);
    hl::Func both;
    both(j_) = hl::Tuple(mean(j_), total({j_}, centred * centred)(j_) / rows_);
    return both;
  }

 private:
  hl::Expr x() const {
    const std::vector<hl::Var> axes = {j_, i_, b_};
    return in_[0](std::vector(axes.begin(), axes.begin() + in_[0].dimensions()));
  }

  static hl::Func define(const std::vector<hl::Var>& axes, const hl::Expr& value) {
    hl::Func func;
    func(axes) = value;
    return func;
  }

  static hl::Func total(const std::vector<hl::Var>& axes, const hl::Expr& term) {
    hl::Func func = define(axes, 0.0f);
    func(axes) += term;
    return func;
  }

  static hl::Func largest(const std::vector<hl::Var>& axes, const hl::Expr& term) {
    hl::Func func = define(axes, std::numeric_limits<float>::lowest());
    func(axes) = hl::max(func(axes), term);
    return func;
  }

  Inputs in_;
  int n_;
  int rows_;
  hl::RDom k_;
  hl::Var j_, i_, b_;
};

hl::Buffer<> as_buffer(const Array& array) {
  return hl::Buffer<float>(array.data<float>(),
                           std::vector<int>(array.shape().rbegin(), array.shape().rend()));
}

hl::Region fix_shape(hl::OutputImageParam parameter, const hl::Buffer<>& buffer) {
  hl::Region region;
  for (int d = 0; d < buffer.dimensions(); ++d) {
    parameter.dim(d).set_bounds(0, buffer.dim(d).extent()).set_stride(buffer.dim(d).stride());
    region.emplace_back(0, buffer.dim(d).extent());
  }
  return region;
}

Run schedule_and_compile(const std::string& workload, const Arrays& inputs, const Arrays& outputs) {
  static const std::map<std::string, hl::Func (Formulas::*)()> formulas = {
      {"leaky_clip", &Formulas::leaky_clip},
      {"bias_gelu", &Formulas::bias_gelu},
      {"mish", &Formulas::mish},
      {"swiglu", &Formulas::swiglu},
      {"adam", &Formulas::adam},
      {"rope", &Formulas::rope},
      {"split_heads", &Formulas::split_heads},
      {"bias_rgb", &Formulas::bias_rgb},
      {"add_layernorm", &Formulas::add_layernorm},
      {"rmsnorm", &Formulas::rmsnorm},
      {"masked_softmax", &Formulas::masked_softmax},
      {"logsumexp", &Formulas::logsumexp},
      {"column_moments", &Formulas::column_moments}};
  const std::string threads = std::to_string(thread_count());
  setenv("HL_NUM_THREADS", threads.c_str(), /*overwrite=*/1);
  hl::load_plugin(ADAMS2019_PLUGIN);

  std::vector<hl::Buffer<>> buffers;
  Inputs parameters;
  for (const Array& input : inputs) {
    buffers.push_back(as_buffer(input));
    hl::ImageParam& parameter = parameters.emplace_back(hl::Float(32), buffers.back().dimensions());
    parameter.set_estimates(fix_shape(parameter, buffers.back()));
  }
  hl::Func result = (Formulas(parameters, inputs[0].shape()).*formulas.at(workload))();
  for (const Array& output : outputs) buffers.push_back(as_buffer(output));
  result.set_estimates(fix_shape(result.output_buffers()[0], buffers.back()));

  const hl::Target target =
      hl::get_host_target().with_feature(hl::Target::NoAsserts).with_feature(hl::Target::NoBoundsQuery);
  hl::Pipeline pipeline(result);
  pipeline.apply_autoscheduler(target, {"Adams2019", {{"parallelism", threads}}});
  const hl::Callable callable = pipeline.compile_to_callable({parameters.begin(), parameters.end()}, target);
  return [callable, buffers] {
    hl::JITUserContext context;
    void* const context_pointer = &context;  // NOLINT(misc-const-correctness): Halide writes through it.
    std::vector<const void*> arguments = {static_cast<const void*>(&context_pointer)};
    for (const hl::Buffer<>& buffer : buffers) arguments.push_back(buffer.raw_buffer());
    callable.call_argv_fast(arguments.size(), arguments.data());
  };
}

}  // namespace

Run adams2019(const std::string& workload, const Arrays& inputs, const Arrays& outputs) {
  try {
    return schedule_and_compile(workload, inputs, outputs);
  } catch (const hl::Error& error) {
    throw Error("Adams2019 cannot compile " + workload + ": " + error.what());
  }
}

}  // namespace opsmith::bench
