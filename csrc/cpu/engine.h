// The CPU back end. It keeps no state between calls, and any number of threads may call it at once.
// Arrays laid out like the parameters are aligned to 64 bytes. For `profile`, see profile.h.
#pragma once

#include "cpu/kernels.h"

namespace pylenet::cpu {

// Writes a row of outputs for each image. Without noise, dropout is off.
void forward(const Plan&, const float* params, const Images&, const Noise*, float* out,
             double* profile = nullptr);

// Back-propagates `dout`, a row for each image, into `gradient` and, unless it is null, `din`.
// Given the parameters' squares, it takes diagonal Gauss-Newton second derivatives back instead.
void backward(const Plan&, const float* params, const Images&, Noise, const float* dout,
              float* gradient, float* din, const float* squared_params);

// Trains until the epoch ends, the time is up or the loss is not finite.
void train(const Plan&, const Epoch&, double seconds, Progress&, double* profile);

// GFLOP/s of bare multiply-adds on all the threads.
double fma_peak(double seconds);

}  // namespace pylenet::cpu
