// The CUDA back end. It owns no device memory and keeps no state. Every array is on the device,
// work is queued on the caller's stream, and only `train` waits for it.
#pragma once

#include <stdexcept>
#include <string>

#include "cuda/layout.h"

namespace pylenet::cuda {

struct Error : std::runtime_error {
  bool out_of_memory;
  Error(const std::string& what, bool out_of_memory = false)
      : std::runtime_error(what), out_of_memory(out_of_memory) {}
};

struct Queue {
  int device;
  uintptr_t stream;
};

// A plan, laid out for both kinds of pass.
struct Program {
  Layout predicting, learning;
  int parameters;
  double cost;

  explicit Program(const Plan& plan)
      : predicting(plan, false),
        learning(plan, true),
        parameters(plan.parameters),
        cost(plan.image_cost()) {}

  // What the caller copies to the device, once, and passes back as `stages`.
  std::vector<Placed> stages() const {
    std::vector<Placed> both = predicting.stages;
    both.insert(both.end(), learning.stages.begin(), learning.stages.end());
    return both;
  }
};

struct Call {
  Queue queue;
  const Program& program;
  const Placed* stages;
  float* workspace;  // of at least workspace_floats
};

// Throws an Error that says why there is no device to use.
void require_device();

// For batches of `images`: in `forward`, or else in `backward` and `train`.
Index workspace_floats(int device, const Program&, int images, bool learning);

// These match the functions of cpu/engine.h and cpu/ops.h, but are never profiled.
void forward(const Call&, const float* params, const Images&, const Noise*, float* out);
void backward(const Call&, const float* params, const Images&, Noise, const float* dout,
              float* gradient, float* din, const float* squared_params);
void train(const Call&, const Epoch&, double seconds, Progress& on_host);
// `scores` gets each row's loss and whether it is right.
void score(Queue, const Loss&, const float* logits, int rows, int classes, const int* labels,
           float weight, float* dlogits, float* scores);
void update(Queue, const Optimizer&, const Rates*, const float* gradient, float* params,
            float* state, Index count);

}  // namespace pylenet::cuda
