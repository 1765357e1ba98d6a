// The plan: a network as a flat list of fused stages, and the description of a job to run on it.
// Python builds and checks all of this (pylenet/_plan.py); the back ends trust it.
#pragma once

#include <cstddef>
#include <cstdint>

#include "common/inline.h"

namespace pylenet {

using Index = std::ptrdiff_t;

// Every parameter row starts at, and is padded with zeros to, a multiple of this many floats.
constexpr int kRowAlign = 16;

// Hands out aligned offsets into a workspace.
struct Offsets {
  Index end = 0;

  PYLENET_INLINE Index take(Index floats) {
    const Index start = end;
    end += round_up<Index>(floats, kRowAlign);
    return start;
  }
};

enum class Op : int { none, conv, dense, dropout, subsample, average_pool, max_pool, rbf };
enum class Activation : int { none, relu, leaky_relu, tanh, sigmoid, scaled_tanh };
enum class Pool : int { none, average, max };

// One image's maps. A flat vector is 1 x 1 x n.
struct Shape {
  int maps, rows, cols;
  PYLENET_INLINE int size() const { return maps * rows * cols; }
};

struct Pair {
  int y, x;
};

// An activation's constants.
struct Curve {
  float slope;      // a leaky ReLU's below zero, or what a scaled tanh multiplies its input by
  float amplitude;  // of a scaled tanh
};

// in -> op -> mid -> activation -> 2x2 pool -> out. Any of the three may be absent.
//
// A stage's parameters are one run of the flat array: rows of weights, then the biases.
// A convolution has a row for each kernel row, holding [kernel column][input map][output map].
// A dense layer has a row for each output, holding [input]; so has an RBF layer, with no biases.
// Trainable subsampling has one row, holding [map].
struct Stage {
  Op op;
  Activation activation;
  Pool pool;
  Shape in, mid, out;
  Pair kernel, stride, padding;
  Curve curve;
  float fill;        // what a convolution pads with
  bool unit_biases;  // a bias for each output, not for each map
  float drop;        // probability that dropout zeroes a value
  int layer;         // position of the op in the user's list; names dropout's random stream
  int weights, pitch, biases, end;  // offsets in floats, and the distance between weight rows

  PYLENET_INLINE int parameters() const { return end - weights; }
  PYLENET_INLINE int padded_outputs() const { return end - biases; }  // of a dense layer
  PYLENET_INLINE bool learns() const { return end > weights && op != Op::rbf; }
  PYLENET_INLINE bool has_windows() const {
    return op == Op::subsample || op == Op::average_pool || op == Op::max_pool;
  }
  PYLENET_INLINE Index padded_inputs() const {
    return Index(in.maps) * (in.rows + 2 * padding.y) * (in.cols + 2 * padding.x);
  }
};

struct Plan {
  const Stage* stages;
  int count;
  int parameters;  // length of the flat array

  PYLENET_INLINE int inputs() const { return stages[0].in.size(); }
  PYLENET_INLINE int outputs() const { return stages[count - 1].out.size(); }

  // Roughly the multiply-adds that one image costs going forward.
  PYLENET_INLINE double image_cost() const {
    double cost = 0;
    for (int i = 0; i < count; ++i) {
      const Stage& s = stages[i];
      const double fan_in = s.op == Op::conv ? double(s.kernel.y) * s.kernel.x * s.in.maps
                            : s.op == Op::dense || s.op == Op::rbf ? s.in.size()
                                                                   : 0;
      cost += (fan_in + 8) * s.mid.size() + double(s.padded_inputs());
    }
    return cost;
  }
};

// The most that each random change may be; see pylenet/distortions.py.
struct Distortion {
  float shift, scale, squeeze, shear, rotation, elastic, smoothness;
};

// How images are reshaped on their way in. They are cropped, resized, padded and distorted.
struct Warp {
  Shape source;  // all zero if images come in as they are
  int crop;
  Pair resized;
  int pad;
  Distortion distortion;

  PYLENET_INLINE bool active() const { return source.maps > 0; }
  PYLENET_INLINE bool distorts() const {
    const Distortion& d = distortion;
    return d.shift + d.scale + d.squeeze + d.shear + d.rotation + d.elastic > 0;
  }
  PYLENET_INLINE Shape target() const {
    return {source.maps, resized.y + 2 * pad, resized.x + 2 * pad};
  }
};

// Contiguous NCHW images, as bytes or floats. A pixel enters as pixel * scale + offset.
struct Images {
  const void* pixels;
  bool bytes;
  float scale, offset;
  int count;
  Warp warp = {};
};

enum class Criterion : int { cross_entropy, squared_error, penalty };

struct Loss {
  Criterion criterion;
  float smoothing;  // cross-entropy: the share of a label that is spread over all the classes
  float rubbish;    // cross-entropy: the fixed logit of one more class, or minus infinity
  float off, on;    // squared error: the targets
};

enum class Rule : int { sgd, momentum, nesterov, adam, adamw, levenberg_marquardt };

struct Optimizer {
  Rule rule;
  float weight_decay;
  float beta1, beta2;  // beta1 is also SGD's momentum
  float rest1, rest2;  // 1 - beta, rounded from double
  float epsilon;
};

// What changes from step to step: the scheduled rate and Adam's bias corrections.
struct Rates {
  float rate;
  float correction1;  // 1 / (1 - beta1^t)
  float correction2;  // 1 / sqrt(1 - beta2^t)
};

// Names the dropout masks and distortions of one step.
struct Noise {
  uint64_t seed, step;
};

// The images that a back end takes at once: a batch, or a part of one that is too large.
struct Span {
  int step;        // in the epoch
  int batch;       // images in that step
  int earlier;     // of which these many came in earlier spans
  int images;      // and these many come now
  bool completes;  // the batch
};

// One pass over a data set, which a back end advances a few steps at a time.
struct Epoch {
  Images images;
  const int* labels;
  const int* order;
  int batch;
  Loss loss;
  Optimizer optimizer;
  const Rates* rates;  // one for each step of this epoch
  uint64_t seed;
  uint64_t first_step;  // steps that the model took before this epoch
  float* params;
  float* state;       // the optimiser's arrays, one after the other, each laid out like params
  float* gradient;    // working space, laid out like params
  const float* mask;  // laid out like params: 0 holds a parameter still
  int mask_begin, mask_end;  // outside this range it is all 1, and is not read

  // All the images as one batch, in order, for a pass that updates nothing.
  static PYLENET_INLINE Epoch of_one_batch(const float* params, const Images& images, Noise noise,
                                           float* gradient) {
    Epoch epoch = {};
    epoch.images = images, epoch.batch = images.count;
    epoch.seed = noise.seed, epoch.first_step = noise.step;
    epoch.params = const_cast<float*>(params), epoch.gradient = gradient;
    return epoch;
  }

  PYLENET_INLINE Span span(int done, int most) const {
    const int earlier = done % batch, size = lesser(batch, images.count - (done - earlier));
    const int now = lesser(most, size - earlier);
    return {done / batch, size, earlier, now, earlier + now == size};
  }
};

// How far an epoch has come. Doubles, so that Python can hold it as one small array.
struct Progress {
  double images, loss, correct;
};

}  // namespace pylenet
