// Each operation cuts its arrays into pieces for the team, and calls one kernel.
#include "cpu/ops.h"

#include <cmath>
#include <vector>

#include "common/random.h"
#include "cpu/group.h"
#include "cpu/team.h"
#include "cpu/wide.h"

namespace pylenet::cpu {
namespace {

constexpr Index kPiece = 1 << 14;  // floats: a few microseconds of the cheapest work

// How many items of this many floats make a piece.
Index piece_of(Index floats) { return ceil_div(kPiece, floats); }

// Calls f(begin, end) on pieces of [0, count), in parallel if there are more than two.
template <class F>
void for_each_piece(Index count, Index piece, F f) {
  for_each_task(int(ceil_div(count, piece)), count > 2 * piece,
                [&](int i) { f(i * piece, lesser(count, (i + 1) * piece)); });
}

// The same, joining the results in order.
template <class F, class Join>
auto reduce_pieces(Index count, Index piece, F f, Join join) {
  decltype(f(count, count)) all;
  std::vector<decltype(all)> later(ceil_div(count, piece) - 1);
  for_each_piece(count, piece, [&](Index begin, Index end) {
    (begin ? later[begin / piece - 1] : all) = f(begin, end);
  });
  for (const auto& result : later) join(all, result);
  return all;
}

}  // namespace

void elementwise(const Stage& s, uint64_t seed, const float* in, const float* dout, float* out,
                 Index count) {
  const Kernels& k = kernels();
  const uint64_t key = stream_key(seed, 0, s.layer);
  for_each_piece(count, kPiece,
                 [&](Index begin, Index end) { k.elementwise(s, key, in, dout, out, begin, end); });
}

void pool(const Stage& stage, const float* in, const float* dout, float* out, int images) {
  const Kernels& k = kernels();
  Stage s = stage;
  if (!s.has_windows()) {  // the plan fuses a 2x2 pool into a stage with no operation
    s.op = s.pool == Pool::max ? Op::max_pool : Op::average_pool, s.kernel = {2, 2}, s.mid = s.out;
  }
  const Index plane = Index(s.in.rows) * s.in.cols, pooled = Index(s.mid.rows) * s.mid.cols;
  for_each_piece(Index(images) * s.in.maps, piece_of(plane), [&](Index begin, Index end) {
    const float* const maps = in + begin * plane;
    if (!dout) return k.pool(s, maps, out + begin * pooled, end - begin);
    k.unpool(s, maps, dout + begin * pooled, out + begin * plane, end - begin, false);
  });
}

void dense(View x, View w, const float* biases, Block y) {
  WideLayer(kernels(), w, x.rows).forward(x, biases, y);
}

void dense_backward(View x, View w, View dy, Block dx, Block dw, float* dbiases) {
  const Kernels& k = kernels();
  const WideLayer layer(k, w, x.rows);
  layer.backward(dy, dx);
  layer.gradient(x, dy, dw);
  for_each_piece(
      dy.cols, round_up<Index>(piece_of(dy.rows), 4 * kRowAlign), [&](Index begin, Index end) {
        k.sum_rows(dy.window({0, dy.rows}, {int(begin), int(end)}), dbiases + begin, false);
      });
}

void warp(const Images& images, uint64_t seed, float* out) {
  const Kernels& k = kernels();
  const Index size = images.warp.target().size();
  for_each_piece(images.count, piece_of(4 * size), [&](Index begin, Index end) {
    float* const spare = thread_memory(warp_spare(images.warp));
    for (int i = int(begin); i < end; ++i) k.warp(images, i, {seed, 0}, i, spare, out + i * size);
  });
}

Totals score(const Loss& loss, View logits, const int* labels, float weight, float* dlogits) {
  const Kernels& k = kernels();
  const int classes = logits.cols;
  const auto piece = [&](Index begin, Index end) {
    float* const group = thread_memory(Index(classes) * k.lanes);
    Totals sum = {};
    for (Index first = begin; first < end; first += k.lanes) {
      const int count = int(lesser<Index>(k.lanes, end - first));
      const Source rows = Source::rows(logits, int(first));
      k.gather(rows.images, classes, rows.pitch, rows.indices.data(), count, k.lanes, group);
      sum += k.score(loss, group, classes, labels + first, count, k.lanes, weight, group);
      if (dlogits) k.scatter(group, classes, count, k.lanes, dlogits + first * classes, classes);
    }
    return sum;
  };
  return reduce_pieces(logits.rows, round_up<Index>(piece_of(2 * classes + 32), kMaxLanes), piece,
                       [](Totals& all, const Totals& more) { all += more; });
}

void update(const Optimizer& optimizer, const Rates& rates, const float* gradient,
            const float* const* from, float* const* to, Index count) {
  const Kernels& k = kernels();
  for_each_piece(count, kPiece, [&](Index begin, Index end) {
    k.update_copy(optimizer, rates, gradient, from, to, begin, end);
  });
}

Extent extent(const Images& images, Index count) {
  const Kernels& k = kernels();
  if (count <= kPiece) return k.extent(images, 0, count);
  return reduce_pieces(
      count, 4 * kPiece, [&](Index begin, Index end) { return k.extent(images, begin, end); },
      [](Extent& all, const Extent& more) {
        if (!std::isnan(all.low)) all = {lesser(all.low, more.low), greater(all.high, more.high)};
      });
}

}  // namespace pylenet::cpu
