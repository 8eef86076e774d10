#include "support/kernels.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cmath>
#include <cstring>
#include <numeric>
#include <random>

#include "opsmith/base/bits.h"
#include "opsmith/base/text.h"
#include "opsmith/dsl/ir/stage.h"
#include "opsmith/runtime/gpu/driver.h"
#include "support/process.h"

namespace opsmith::testing {
namespace {

// For this process, and for the commands that it runs.
const int verifies_each_pass = setenv("OPSMITH_VERIFY", "1", /*overwrite=*/1);

const char* runner() { return std::getenv("OPSMITH_TEST_RUNNER"); }

Device device_under_test() {
  const char* name = std::getenv("OPSMITH_TEST_DEVICE");
  return name != nullptr ? detail::parse_device(name) : Device::cpu;
}

Target target_under_test() {
  const char* name = std::getenv("OPSMITH_TEST_TARGET");
  return name != nullptr ? parse_target(name) : Target::host;
}

/// Memory that touches an unmapped page at one end, so that the first stray byte is a crash.
class GuardedMemory {
 public:
  GuardedMemory(size_t bytes, bool guard_after) {
    const auto page = static_cast<size_t>(sysconf(_SC_PAGESIZE));
    const size_t inner = (bytes + page - 1) / page * page;
    const size_t size = inner + (2 * page);
    auto* region = static_cast<char*>(mmap(nullptr, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    region_ = {region, [size](char* start) { munmap(start, size); }};
    mprotect(region + page, inner, PROT_READ | PROT_WRITE);
    std::memset(region + page, 0xa5, inner);  // So that an element that is never written shows.
    data_ = region + page + (guard_after ? inner - bytes : 0);
  }
  void* data() const { return data_; }

 private:
  std::shared_ptr<char> region_;
  char* data_;
};

std::string bytes_of(const Array& array) {
  return {static_cast<const char*>(array.bytes()), array.byte_size()};
}

Array from_bytes(const Parameter& parameter, const Sizes& sizes, const std::string& bytes) {
  Array array(parameter.stored_dtype(), parameter.stored_shape().evaluate(sizes));
  std::ranges::copy(bytes, static_cast<char*>(array.bytes()));
  return array;
}

/// As `numpy.packbits(axis=-1, bitorder="little")`.
Array packed(const Array& bools) {
  Array bytes(u8, packed_shape(bools.shape()).evaluate());
  const int64_t length = bools.shape().empty() ? 1 : bools.shape().back();
  for (int64_t i = 0; i < bools.size(); ++i) {
    const int64_t column = i % length;
    if (bools.get(i) != 0) {
      bytes.data<uint8_t>()[(i / length * bytes.shape().back()) + (column / 8)] |= 1 << (column % 8);
    }
  }
  return bytes;
}

Number awkward_value(DType dtype, std::mt19937_64& random) {
  constexpr Number infinity = std::numeric_limits<Number>::infinity();
  static const std::vector<Number> values = {0,
                                             1,
                                             2,
                                             3,
                                             7,
                                             0.5,
                                             1.5,
                                             2.5,
                                             0.49999997L,
                                             127,
                                             128,
                                             255,
                                             256,
                                             257,
                                             32767,
                                             65504,
                                             65519,
                                             65520,
                                             16777217,
                                             0x1p31L,
                                             0x1p32L,
                                             0x1p63L,
                                             0x1p64L,
                                             0x1.01p0L,
                                             0x1.002p0L,
                                             0x1.00200000001p0L,
                                             0x1.01000000001p0L,
                                             0x1.01000000000001p62L,
                                             0x1p-14L,
                                             0x1p-24L,
                                             0x1p-25L,
                                             1e-40L,
                                             1e-310L,
                                             3.4e38L,
                                             1e300L,
                                             infinity,
                                             std::numeric_limits<Number>::quiet_NaN()};
  if (random() % 3 == 0) return detail::from_bits(dtype == boolean ? random() % 2 : random(), dtype);
  return (random() % 2 == 0 ? 1 : -1) * values[random() % values.size()];
}

bool is_close(Number got, Number expected, DType dtype, const Trial& trial) {
  if (std::isnan(got) || std::isnan(expected)) return std::isnan(got) && std::isnan(expected);
  if (!is_float(dtype)) return got == expected;
  if (trial.ulps == 0 && trial.absolute == 0) {
    return got == expected && std::signbit(got) == std::signbit(expected);
  }
  return got == expected || std::abs(got - expected) <= trial.absolute ||
         ulps_between(got, expected, dtype) <= trial.ulps;
}

}  // namespace

std::vector<Sizes> every_length(const std::string& symbol, const Sizes& others, int64_t last) {
  std::vector<Sizes> all;
  // Starting an emulator takes too long to do it for each length.
  for (int64_t length = 0; length <= last; length += runner() != nullptr && length > 1 ? 11 : 1) {
    all.push_back(others);
    all.back()[symbol] = length;
  }
  return all;
}

Array make_data(DType dtype, const std::vector<int64_t>& shape, Data data, uint64_t seed) {
  std::mt19937_64 random(seed);
  Array array(dtype, shape);
  for (int64_t i = 0; i < array.size(); ++i) {
    if (data == Data::awkward) {
      array.set(i, awkward_value(dtype, random));
    } else if (dtype == boolean) {
      array.set(i, random() % 2);
    } else if (data == Data::whole || !is_float(dtype)) {
      const int limit = data == Data::whole ? 3 : 20;
      array.set(i, std::uniform_int_distribution(lowest(dtype) < 0 ? -limit : 0, limit)(random));
    } else {
      array.set(i, std::uniform_real_distribution(-4.0, 4.0)(random));
    }
  }
  return array;
}

std::vector<Number> values_of(const Array& array) {
  std::vector<Number> values(array.size());
  for (int64_t i = 0; i < array.size(); ++i) values[i] = array.get(i);
  return values;
}

double ulps_between(Number got, Number exact, DType dtype) {
  const int exponent =
      std::clamp(std::ilogb(exact), 1 - detail::max_exponent(dtype), detail::max_exponent(dtype));
  return static_cast<double>(std::ldexp(std::abs(got - exact), detail::fraction_bits(dtype) - exponent));
}

TestKernel::TestKernel(const std::vector<Tensor>& inputs, const std::vector<Tensor>& results,
                       const Trial& trial)
    : folder_(runner() != nullptr ? std::make_shared<TemporaryFolder>() : nullptr), kernel_([&] {
        std::vector<Tensor> tensors = inputs;
        tensors.insert(tensors.end(), results.begin(), results.end());
        return build(auto_schedule(results), {.name = "test",
                                              .tensor_list = tensors,
                                              .impl_mode = trial.impl_mode,
                                              .bool_storage_as_1bit = trial.packs_bools,
                                              .target = target_under_test(),
                                              .print_ir = std::getenv("OPSMITH_TEST_PRINT_IR") != nullptr,
                                              .output_dir = folder_ ? folder_->path() : "",
                                              .knobs = trial.knobs,
                                              .device = device_under_test()});
      }()) {}

std::vector<Array> TestKernel::run(const std::vector<Array>& inputs, const Sizes& all_sizes) const {
  const std::vector<Parameter>& parameters = kernel_.parameters();
  Sizes sizes;
  for (const std::string& symbol : kernel_.symbols()) sizes[symbol] = all_sizes.at(symbol);
  std::vector<Array> outputs;
  if (folder_) {
    std::string command = detail::formatted("{} . test", runner());
    for (const auto& [name, value] : sizes) command += detail::formatted(" {}={}", name, value);
    for (size_t i = 0; i < inputs.size(); ++i) {
      folder_->write(std::to_string(i) + ".bin", bytes_of(inputs[i]));
    }
    if (const Outcome outcome = run_shell(*folder_, command); outcome.status != 0) throw Error(outcome.err);
    for (size_t i = inputs.size(); i < parameters.size(); ++i) {
      outputs.push_back(from_bytes(parameters[i], sizes, folder_->read(std::to_string(i) + ".bin")));
    }
    return outputs;
  }
  for (const bool guard_after : {false, true}) {
    std::vector<GuardedMemory> memory;
    std::vector<Array> arguments;
    for (size_t i = 0; i < parameters.size(); ++i) {
      if (const std::optional<int>& updates = parameters[i].updates; updates && guard_after) {
        arguments.push_back(arguments[*updates]);
        continue;
      }
      const Shape shape = parameters[i].stored_shape();
      memory.emplace_back(shape.element_count().evaluate(sizes) * size_of(parameters[i].stored_dtype()),
                          guard_after);
      arguments.push_back(
          Array::view(parameters[i].stored_dtype(), shape.evaluate(sizes), memory.back().data()));
      if (i < inputs.size()) std::memcpy(arguments[i].bytes(), inputs[i].bytes(), inputs[i].byte_size());
    }
    kernel_(arguments, sizes);
    for (size_t i = inputs.size(); i < parameters.size(); ++i) {
      if (!guard_after) outputs.push_back(from_bytes(parameters[i], sizes, bytes_of(arguments[i])));
      EXPECT_TRUE(bytes_of(arguments[i]) == bytes_of(outputs[i - inputs.size()]))
          << "the answer depends on the addresses";
    }
  }
  return outputs;
}

::testing::AssertionResult agrees_with_interpreter(const std::vector<Tensor>& results, const Trial& trial) {
  std::vector<Tensor> inputs = detail::stages_of(results);
  std::erase_if(inputs, [](const Tensor& stage) { return !stage->is_placeholder(); });
  const TestKernel kernel(inputs, results, trial);
  if (trial.launches != 0 && kernel.kernel().launch_count() != trial.launches) {
    return ::testing::AssertionFailure()
           << kernel.kernel().launch_count() << " launches, expected " << trial.launches;
  }
  const auto stored = [&](const Array& array) {
    return trial.packs_bools && array.dtype() == boolean ? packed(array) : array;
  };
  uint64_t seed = 0;
  for (const Sizes& sizes : trial.sizes) {
    std::vector<Feed> feeds;
    std::vector<Array> arrays;
    for (const Tensor& input : inputs) {
      feeds.push_back(
          {input, make_data(input.dtype(), input.stored_shape().evaluate(sizes), trial.data, ++seed)});
      arrays.push_back(stored(feeds.back().array));
    }
    const std::vector<Array> expected = interpret(results, feeds, sizes);
    const std::vector<Array> got = kernel.run(arrays, sizes);
    for (size_t r = 0; r < results.size(); ++r) {
      const Array wanted = stored(expected[r]);
      for (int64_t i = 0; i < wanted.size(); ++i) {
        if (is_close(got[r].get(i), wanted.get(i), wanted.dtype(), trial)) continue;
        std::string text = detail::formatted("result {} ({}, {}), element {}: got {:.20g}, expected {:.20g}",
                                             r, results[r].name(), wanted, i, got[r].get(i), wanted.get(i));
        for (const auto& [input, array] : feeds) {
          text += detail::formatted("; {} is {}", input.name(), array);
          if (array.shape() == wanted.shape()) text += detail::formatted(" with {:.20g} there", array.get(i));
        }
        return ::testing::AssertionFailure() << text;
      }
    }
  }
  return ::testing::AssertionSuccess();
}

Tensor WorkedExample::data(const TensorDesc& desc, const std::vector<Number>& values) {
  Tensor tensor = placeholder(desc, "");
  std::vector<Number> counting(tensor.stored_shape().element_count().evaluate());
  std::iota(counting.begin(), counting.end(), 0);
  feeds_.push_back(
      {tensor, Array::of(desc.dtype, tensor.stored_shape().evaluate(), values.empty() ? counting : values)});
  return tensor;
}

::testing::AssertionResult WorkedExample::gives(const Tensor& result,
                                                const std::vector<Number>& expected) const {
  std::vector<Tensor> inputs;
  std::vector<Array> arrays;
  for (const auto& [input, array] : feeds_) {
    inputs.push_back(input);
    arrays.push_back(array);
  }
  const auto is_right = [&](Number got, Number wanted) {
    return is_close(got, wanted, is_float(result.dtype()) ? f32 : i64, {.ulps = 16});
  };
  for (const auto& [name, array] : {std::pair("the interpreter", interpret(result, feeds_)),
                                    std::pair("the kernel", TestKernel(inputs, {result}).run(arrays)[0])}) {
    if (std::ranges::equal(values_of(array), expected, is_right)) continue;
    return ::testing::AssertionFailure()
           << name << " gave " << to_string(array) << " " << detail::joined(values_of(array));
  }
  return ::testing::AssertionSuccess();
}

}  // namespace opsmith::testing
