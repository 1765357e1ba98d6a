// Takes one group of images through a segment, while it is in a core's cache.
#pragma once

#include <array>
#include <numeric>

#include "common/random.h"
#include "cpu/buffer.h"
#include "cpu/network.h"

namespace pylenet::cpu {

using Indices = std::array<int, kMaxLanes>;

inline Indices counting_from(int first) {
  Indices indices;
  std::iota(indices.begin(), indices.end(), first);
  return indices;
}

// Some of the rows of an array of images.
struct Source {
  Images images;
  Index pitch;
  Indices indices;

  static Source rows(View all, int first) {
    return {{all.data, false, 1, 0, all.rows}, all.pitch, counting_from(first)};
  }
};

class Group {
 public:
  const int first, count, width;  // `first` counts from the start of the round

  // `place` is the first image's place in its batch. Unless `kept` is given, all that the group
  // holds is in this thread's memory.
  Group(const Network& net, const Segment& segment, const Task& task, int place,
        const Source& source, float* kept)
      : first(task.first),
        count(task.count),
        width(task.width),
        net_(net),
        segment_(segment),
        at_(width > 1 ? segment.packed : segment.single),
        source_(source),
        passing_(thread_memory(at_.passing + (kept ? 0 : at_.kept))),
        kept_(kept ? kept : passing_ + at_.passing),
        input_(in_place(source) ? in_place(source) : kept_ + at_.stages[0].in),
        place_(place) {}

  // Gathers the images, runs the first `stages` stages and returns their output. A single image's
  // goes to `row`, if given.
  const float* forward(int stages, Lookahead* lookahead = nullptr, float* row = nullptr) const {
    net_.profile.time(&segment_ == &net_.segments[0] ? Profile::kInput : segment_.first,
                      Part::forward, [&] { gather(); });
    float* out = nullptr;
    for (int i = 0; i < stages; ++i) {
      out = (i + 1 < segment_.plan.count ? kept_ : passing_) + at_.stages[i + 1].in;
      if (i + 1 == stages && row && width == 1) out = row;
      net_.profile.time(segment_.first + i, Part::forward,
                        [&] { net_.kernels.forward(pass(i, lookahead), out); });
    }
    return out;
  }

  // Runs the whole segment, into the group's own rows of `out`.
  void forward(Block out) const {
    const int stages = segment_.plan.count;
    const float* const group = forward(stages, nullptr, out.row(first));
    net_.profile.time(segment_.first + stages - 1, Part::forward, [&] { deliver(group, out); });
  }

  // Where the gradient of the output goes before `backward`.
  float* output_gradient() const { return passing_ + at_.gradients[segment_.plan.count % 2]; }

  // The group's own rows of `dout`, as `backward` takes them.
  const float* output_gradient(View dout) const {
    return bring(Source::rows(dout, first), dout.cols, output_gradient());
  }

  // Runs back into the group's own rows of `din` or, if that is null, to the first parameters.
  template <class F>
  void backward(const float* dout, Block din, F traces_of) const {
    const int last = din.data ? 0 : segment_.first_learner();
    for (int i = segment_.plan.count - 1; i >= last; --i) {
      float* out = passing_ + at_.gradients[i % 2];
      if (i == last && (!din.data || width == 1)) out = din.data ? din.row(first) : nullptr;
      net_.profile.time(segment_.first + i, Part::backward, [&] {
        net_.kernels.backward(net_.squared_params ? squared_pass(i) : pass(i, nullptr), dout, out,
                              traces_of(segment_.first + i));
      });
      dout = out;
    }
    if (din.data) deliver(dout, din);
  }

 private:
  // A single image of floats that needs no change is used where it is.
  const float* in_place(const Source& source) const {
    const Images& m = source.images;
    if (width > 1 || m.bytes || m.scale != 1 || m.offset != 0 || m.warp.active()) return nullptr;
    return static_cast<const float*>(m.pixels) + source.indices[0] * source.pitch;
  }

  const float* bring(const Source& source, int size, float* group) const {
    if (const float* const row = in_place(source)) return row;
    net_.kernels.gather(source.images, size, source.pitch, source.indices.data(), count, width,
                        group);
    return group;
  }

  void gather() const {
    const Images& images = source_.images;
    const int size = segment_.plan.inputs();
    float* const group = kept_ + at_.stages[0].in;
    if (!images.warp.active()) return void(bring(source_, size, group));
    float* const rows = passing_ + at_.scratch;
    for (int i = 0; i < count; ++i) {
      net_.kernels.warp(images, source_.indices[i], net_.noise, place_ + i,
                        rows + Index(size) * width, rows + Index(size) * i);
    }
    net_.kernels.gather({rows, false, images.scale, images.offset, count}, size, size,
                        counting_from(0).data(), count, width, group);
  }

  // Rows are filled up to their pitch with zeros.
  void deliver(const float* group, Block out) const {
    float* const rows = out.row(first);
    if (group == rows) return std::fill(rows + out.cols, rows + out.pitch, 0.0f);
    net_.kernels.scatter(group, out.cols, count, width, rows, out.pitch);
  }

  Pass pass(int i, Lookahead* lookahead) const {
    const Stage& s = segment_.plan.stages[i];
    return {s,
            net_.params,
            width,
            i ? kept_ + at_.stages[i].in : input_,
            net_.training ? kept_ + at_.stages[i].slopes : nullptr,
            passing_ + at_.scratch,
            s.op == Op::dropout ? stream_key(net_.noise.seed, net_.noise.step, s.layer) : 0,
            place_,
            lookahead,
            false};
  }

  // Squares what the stage's backward pass multiplies by. No earlier stage needs it any more.
  Pass squared_pass(int i) const {
    Pass p = pass(i, nullptr);
    const auto square = [](const float* from, float* to, Index n) {
      for (Index j = 0; j < n; ++j) to[j] = from[j] * from[j];
      return to;
    };
    if (p.stage.learns()) {
      p.in = square(p.in, kept_ + at_.stages[i].in, Index(p.stage.in.size()) * width);
    }
    square(p.slopes, p.slopes, net_.kernels.needs(p.stage, width, true).float_slopes);
    p.params = net_.squared_params, p.squared = true;
    return p;
  }

  const Network& net_;
  const Segment& segment_;
  const Workspace& at_;
  const Source source_;
  float *const passing_, *const kept_;
  const float* const input_;
  const int place_;
};

}  // namespace pylenet::cpu
