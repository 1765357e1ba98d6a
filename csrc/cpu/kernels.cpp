// Compiled once for each instruction set, into the table named PYLENET_ISA.
// Only the table has external linkage, and nothing here may use the standard library's containers:
// the linker could otherwise keep an AVX copy of a function for a CPU without AVX.
#include "cpu/kernels.h"

#include "cpu/activation.h"
#include "cpu/conv.h"
#include "cpu/dense.h"
#include "cpu/elementwise.h"
#include "cpu/gather.h"
#include "cpu/learn.h"
#include "cpu/pool.h"
#include "cpu/rbf.h"
#include "cpu/subsample.h"
#include "cpu/warp.h"

namespace pylenet::cpu {
namespace {

Needs needs(const Stage& s, int width, bool training) {
  const Index scratch = s.op == Op::conv    ? conv_scratch(s, width, training)
                        : s.op == Op::dense ? dense_scratch(s, width)
                        : s.has_windows()   ? 2 * subsampled_floats(s, width)
                                            : 0;
  const SlopeSizes slopes(s, width);
  return {training ? slopes.all : 0, scratch, slopes.floats};
}

void forward(const Pass& pass, float* out) {
  switch (pass.stage.op) {
    case Op::none:
      return activate_maps(pass, pass.in, out);
    case Op::conv:
      return conv_forward(pass, out);
    case Op::dense:
      return dense_forward(pass, out);
    case Op::dropout:
      return dropout(pass, pass.in, out);
    case Op::subsample:
      return subsample_forward(pass, out);
    case Op::average_pool:
    case Op::max_pool:
      return pool_forward(pass, out);
    case Op::rbf:
      return (pass.width > 1 ? rbf_forward<true> : rbf_forward<false>)(pass, out);
  }
}

void backward(const Pass& pass, const float* dout, float* din, const Traces& traces) {
  switch (pass.stage.op) {
    case Op::none:
      return deactivate_maps(pass, dout, din);
    case Op::conv:
      return conv_backward(pass, dout, din, traces);
    case Op::dense:
      return dense_backward(pass, dout, din, traces);
    case Op::dropout:
      return dropout(pass, dout, din);
    case Op::subsample:
      return subsample_backward(pass, dout, din, traces);
    case Op::average_pool:
    case Op::max_pool:
      return pool_backward(pass, dout, din);
    case Op::rbf:
      return (pass.width > 1 ? rbf_backward<true> : rbf_backward<false>)(pass, dout, din);
  }
}

double burn(Index rounds) {
  constexpr int kChains = 12;
  Vec sum[kChains];
  const Vec factor = in_register(splat<Vec>(0.5f)), term = in_register(splat<Vec>(1.0f));
  for (int j = 0; j < kChains; ++j) sum[j] = splat<Vec>(float(rounds + j));
  for (Index i = 0; i < rounds; ++i) {
    PYLENET_UNROLL for (int j = 0; j < kChains; ++j) sum[j] = sum[j] * factor + term;
  }
  Vec total = {};
  PYLENET_UNROLL for (int j = 0; j < kChains; ++j) total += sum[j];
  return sum_lanes(total) > 0 ? 2.0 * kLanes * kChains * double(rounds) : 0;
}

}  // namespace

#define PYLENET_QUOTE(name) #name
#define PYLENET_NAME(name) PYLENET_QUOTE(name)

extern const Kernels PYLENET_ISA = {
    .name = PYLENET_NAME(PYLENET_ISA),
    .lanes = kLanes,
    .gather = gather,
    .scatter = scatter,
    .warp = warp_image,
    .extent = extent,
    .needs = needs,
    .forward = forward,
    .backward = backward,
    .score = score_group,
    .elementwise = elementwise,
    .pool = pool_maps,
    .unpool = unpool_maps,
    .dense_outputs = dense_outputs,
    .dense_inputs = dense_inputs,
    .dense_gradient = dense_gradient,
    .sum_rows = sum_rows,
    .update = update_rows,
    .update_copy = update_copy,
    .burn = burn,
};

}  // namespace pylenet::cpu
