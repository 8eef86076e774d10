#include "opsmith/dsl/support.h"

#include "opsmith/dsl/ir/call.h"

namespace opsmith {

using namespace detail;

namespace {

struct Family {
  Kinds kinds;
  std::string_view calls;  // With a space on both sides of each.
};

constexpr Family families[] = {
    {floats,
     " vexp vexpm1 vlog vlog1p vsqrt vrsqrt vrec vtanh vsigmoid verf vsin vcos vtan vasin vacos "
     "vatan vatan2 vsinh vcosh vasinh vacosh vatanh average_pool "},
    {numbers,
     " vadd vsub vmul vdiv vmod vpow vadds vmuls vabs vsignbit vaxpy vmla vmadd vmaddrelu vrelu "
     "vaddrelu vsubrelu vlrelu clip ceil floor trunc round round_half_up reduce_sum reduce_prod "
     "reduce_mean tuple_sum cumsum cumprod unsorted_segment_sum unsorted_segment_mean "
     "unsorted_segment_prod inplace_add inplace_sub matmul gemm conv depthwise_conv2d conv3d "
     "conv_backprop_input conv_backprop_filter conv2d_backprop_input conv2d_backprop_filter "
     "conv3d_backprop_input conv3d_backprop_filter "},
    {integers, " vgcd powi vshl vshr "},
    {bit_patterns, " vand vor vxor vnot "},
    {booleans, " vlogic "},
    {{[](DType) { return false; }, "left out"},
     " complex real cast_to_round round_to sum depthwise_conv2d_backprop_input "
     "depthwise_conv2d_backprop_filter "},
    {ordered,
     " vmax vmin vmaxs vmins vcmp vcmpsel reduce_max reduce_min argmax argmin segment unsorted_segment_min "
     "unsorted_segment_max sort topk max_pool pooling2d pooling3d reduce_window max_pooling3d_grad_grad "},
    {any_dtype,
     " vsel cast_to reduce_all reduce_any broadcast reshape transpose concat split slice pad dilation "
     "set_value gather gather_nd scatter scatter_nd inplace_update transdata with_format in_place require "},
};

}  // namespace

bool api_check_support(std::string_view call, DType dtype, Location caller) {
  const std::string word = formatted(" {} ", call.substr(call.rfind('.') + 1));
  for (const auto& [kinds, calls] : families) {
    if (is_identifier(word.substr(1, word.size() - 2)) && calls.find(word) != std::string_view::npos) {
      return kinds.contains(dtype);
    }
  }
  Call("api_check_support", caller).fail("got `{}`, expected the name of a call, such as `vexp`", call);
}

}  // namespace opsmith
