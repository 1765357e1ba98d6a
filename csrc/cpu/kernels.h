// The table of kernels that each instruction set provides, and the choice between tables.
//
// Activations are laid out [map][row][column][image], for a group of `width` images. A packed group
// is one vector wide, so each lane holds an image. A single image has width 1, which is plain NCHW,
// and neighbouring pixels share a vector. The same kernels serve both.
#pragma once

#include "common/plan.h"
#include "cpu/lookahead.h"
#include "cpu/window.h"

namespace pylenet::cpu {

constexpr int kMaxLanes = 16;
constexpr int kCachedFloats = 1 << 18;  // about what a core's own cache holds

// One stage applied to one group. Buffers of a packed group are aligned to a vector; those of a
// single image may be the user's own, and are never touched past their end.
struct Pass {
  const Stage& stage;
  const float* params;
  int width;
  const float* in;
  float* slopes;   // what the backward pass needs of activation and pooling; null when predicting
  float* scratch;  // aligned
  uint64_t dropout_key;
  int first;             // place in the batch of the group's first image
  Lookahead* lookahead;  // for the forward pass; may be null
  // Second derivatives go back through the squares of everything that first derivatives go through.
  // The caller has squared the parameters, the inputs and the slopes; constants are left to square.
  bool squared;
};

// Where a backward pass leaves what the parameters' gradient is made from.
struct Traces {
  float* partial;  // all but dense: this group's gradient, laid out like the stage's parameters
  bool add;        // add to `partial`, which an earlier group has written
  float* inputs;   // dense: a row of stage.pitch floats for each image
  float* deltas;   // dense: a padded row of output gradients for each image
  int images;      // how many of the group's lanes hold an image
  Lookahead* lookahead;  // for the backward pass; may be null
};

// Floats that a stage needs for a group.
struct Needs {
  Index slopes, scratch;
  Index float_slopes;  // the first so many of `slopes`; the rest hold bits
};

// Rows of parameters, `pitch` floats apart, and what updates them.
struct Update {
  View gradient;
  const float* factors;  // if not null, each row of the gradient is multiplied by its own
  const float* mask;     // may be null
  float *params, *state;
  Index pitch, stride;  // `stride` is from one of the optimiser's arrays to the next
};

struct Totals {
  double loss, correct;

  PYLENET_INLINE void operator+=(const Totals& more) { loss += more.loss, correct += more.correct; }
};

struct Extent {
  float low, high;  // both NaN if any value is NaN or infinite
};

// Room for the source image, and for reading a row and a vector past its end.
PYLENET_INLINE Index warp_spare(const Warp& w) {
  return Index(w.source.size()) + w.source.cols + 2 * kMaxLanes;
}

struct Kernels {
  const char* name;
  int lanes;

  // Brings images `indices[0..count)` into a group; lanes without an image are zero.
  void (*gather)(const Images&, int size, Index pitch, const int* indices, int count, int width,
                 float* group);
  // Writes a group's first `count` images as rows.
  void (*scatter)(const float* group, int size, int count, int width, float* rows, Index pitch);
  // Warps image `index`, which has this place in its batch. `spare` has warp_spare() floats.
  void (*warp)(const Images&, int index, Noise, int place, float* spare, float* out);
  Extent (*extent)(const Images&, Index begin, Index end);

  Needs (*needs)(const Stage&, int width, bool training);
  void (*forward)(const Pass&, float* out);
  // `din` is null where nobody wants it.
  void (*backward)(const Pass&, const float* dout, float* din, const Traces&);
  Totals (*score)(const Loss&, const float* logits, int classes, const int* labels, int count,
                  int width, float weight, float* gradient);

  // On plain arrays: [begin, end) of an activation or dropout, and whole maps of pooling.
  void (*elementwise)(const Stage&, uint64_t key, const float* in, const float* dout, float* out,
                      Index begin, Index end);
  void (*pool)(const Stage&, const float* in, float* out, Index maps);
  void (*unpool)(const Stage&, const float* in, const float* dout, float* din, Index maps,
                 bool squared);

  // A dense layer on images that are rows, of any length and alignment. `biases` may be null.
  void (*dense_outputs)(View x, View w, const float* biases, Block y);
  void (*dense_inputs)(View dy, View w, Block dx);
  void (*dense_gradient)(View dy, View x, Block dw, bool add);
  void (*sum_rows)(View in, float* out, bool add);
  void (*update)(const Optimizer&, const Rates&, const Update&);
  // The same on [begin, end) of plain arrays, into others: see ops.h.
  void (*update_copy)(const Optimizer&, const Rates&, const float* gradient,
                      const float* const* from, float* const* to, Index begin, Index end);

  // Runs nothing but independent multiply-adds, and returns how many floating-point operations.
  double (*burn)(Index rounds);
};

// The tables that this build has and this CPU can run, best first, ending in null.
const Kernels* const* available_kernels();
const Kernels& kernels();
void use_kernels(const Kernels&);

}  // namespace pylenet::cpu
