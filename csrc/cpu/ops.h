// Single operations on the user's own arrays, which are contiguous and may have any alignment.
// Convolution, subsampling and RBF go through engine.h instead, as networks of one stage.
#pragma once

#include "cpu/kernels.h"

namespace pylenet::cpu {

// The stage's activation or dropout of `in`, or, given `dout`, the gradient of `in`.
void elementwise(const Stage&, uint64_t seed, const float* in, const float* dout, float* out,
                 Index count);

// The same for a stage that pools.
void pool(const Stage&, const float* in, const float* dout, float* out, int images);

// `biases` may be null.
void dense(View x, View w, const float* biases, Block y);
void dense_backward(View x, View w, View dy, Block dx, Block dw, float* dbiases);

void warp(const Images&, uint64_t seed, float* out);

// Sums the loss over rows of logits. Unless `dlogits` is null, the gradient times `weight` goes
// there.
Totals score(const Loss&, View logits, const int* labels, float weight, float* dlogits);

// `from` and `to` each list the weights and then the two arrays of the optimiser's state, or null.
void update(const Optimizer&, const Rates&, const float* gradient, const float* const* from,
            float* const* to, Index count);

// The range of the first `count` pixels, before scaling.
Extent extent(const Images&, Index count);

}  // namespace pylenet::cpu
