// A dense layer over a whole batch of rows, shared out among the threads.
//
// Each core keeps to its own share of the weights in all three passes, so they stay in its cache: a
// run of columns if rows are long, and else a run of rows. Cuts depend only on the sizes.
#pragma once

#include <algorithm>
#include <bit>

#include "cpu/buffer.h"
#include "cpu/kernels.h"
#include "cpu/profile.h"
#include "cpu/team.h"

namespace pylenet::cpu {

// A core that streams through part of a shorter row would prefetch its neighbour's part too.
constexpr int kLongRow = 4096;

class WideLayer {
 public:
  // Time goes to this row of the profile.
  WideLayer(const Kernels& kernels, View weights, int images, Profile profile = {}, int row = 0)
      : k_(kernels),
        w_(weights),
        images_(Cut::of(images, 128, 1)),
        // Reading a weight takes about as long as eight multiply-adds.
        parallel_(double(w_.rows) * w_.cols * (images + 8) > kParallelCost),
        profile_(profile),
        row_(row) {}

  // y = x w^T + biases.
  void forward(View x, const float* biases, Block y) const {
    share_out(Part::forward, w_.cols, w_.cols >= kLongRow ? 1024 : 0, 320, y,
              [&](Run inputs, Run outputs, Run images, Block out) {
                k_.dense_outputs(x.window(images, inputs), w_.window(outputs, inputs),
                                 biases && inputs.begin == 0 ? biases + outputs.begin : nullptr,
                                 out);
              });
  }

  // dx = dy w.
  void backward(View dy, Block dx) const {
    share_out(Part::backward, w_.rows, w_.cols >= kLongRow ? 0 : 48, 1024, dx,
              [&](Run outputs, Run inputs, Run images, Block out) {
                k_.dense_inputs(dy.window(images, outputs), w_.window(outputs, inputs), out);
              });
  }

  // dw = dy^T x, for a caller that wants it whole. Training forms it in slices (slices.h).
  void gradient(View x, View dy, Block dw) const {
    const Cut inputs = Cut::of(w_.cols, 1024, kRowAlign), images = {x.rows, 1, 1};
    const Cut outputs = shared(w_.rows, 128, 1, inputs.pieces);
    each_tile(Part::update, inputs, outputs, images, [&](int, Run cols, Run rows, Run all) {
      k_.dense_gradient(dy.window(all, rows), x.window(all, cols), dw.window(rows, cols), false);
    });
  }

 private:
  static constexpr Index kMostPartials = 1 << 17;  // floats

  // At least two pieces, if the other cuts leave a second thread idle.
  Cut shared(int length, int most, int unit, int others) const {
    return Cut::of(length, parallel_ && others == 1 ? lesser(most, length / 2 + 1) : most, unit);
  }

  // Fills `out` by f(part of the depth, columns, images, their window). If `least_depth` is given,
  // parts of the depth give partial results, as many as are cheap to add.
  template <class F>
  void share_out(Part part, int depth, int least_depth, int most_cols, Block out, F f) const {
    const Index pitch = round_up(out.cols, kRowAlign), plane = pitch * out.rows;
    const Index most =
        parallel_ && least_depth ? lesser<Index>(depth / least_depth, kMostPartials / plane) : 1;
    const Cut depths = {depth, int(std::bit_floor(size_t(std::clamp<Index>(most, 1, 16)))),
                        kRowAlign};
    const Cut columns = shared(out.cols, most_cols, kRowAlign, depths.pieces * images_.pieces);
    static thread_local Buffer buffer;
    float* const partials = depths.pieces > 1 ? buffer.reserve(depths.pieces * plane) : nullptr;
    each_tile(part, depths, columns, images_, [&](int i, Run deep, Run cols, Run rows) {
      const Block all = partials ? Block{partials + i * plane, pitch, out.rows, out.cols} : out;
      f(deep, cols, rows, all.window(rows, cols));
    });
    for (int row = 0; partials && row < out.rows; ++row) {
      k_.sum_rows({partials + row * pitch, plane, depths.pieces, out.cols}, out.row(row), false);
    }
  }

  // Calls f(i, a[i], b[j], c[k]) for all i, j and k.
  template <class F>
  void each_tile(Part part, Cut a, Cut b, Cut c, F f) const {
    for_each_task(a.pieces * b.pieces * c.pieces, parallel_, [&](int t) {
      const int i = t / c.pieces / b.pieces;
      profile_.time(row_, part, [&] { f(i, a[i], b[t / c.pieces % b.pieces], c[t % c.pieces]); });
    });
  }

  const Kernels& k_;
  View w_;
  Cut images_;
  bool parallel_;
  Profile profile_;
  int row_;
};

}  // namespace pylenet::cpu
