// The back end's entry points, each a loop over groups (group.h) or rounds (round.h).
#include "cpu/engine.h"

#include <cmath>
#include <numeric>
#include <vector>

#include "common/stopwatch.h"
#include "cpu/group.h"
#include "cpu/round.h"
#include "cpu/team.h"

namespace pylenet::cpu {
namespace {

// Calls f(begin, end) on pieces of [0, count), in parallel if there are several, and returns the
// results.
template <class F>
auto map_pieces(Index count, Index piece, F f) {
  std::vector<decltype(f(count, count))> results(ceil_div(count, piece));
  for_each_task(int(results.size()), true,
                [&](int i) { results[i] = f(i * piece, lesser(count, (i + 1) * piece)); });
  return results;
}

template <class T>
Window<T> rows_from(T* all, int first, int rows, int cols) {
  return {all + Index(first) * cols, cols, rows, cols};
}

}  // namespace

void forward(const Plan& plan, const float* params, const Images& images, const Noise* noise,
             float* out, double* profile) {
  Network net(plan, params, images, images.count, noise != nullptr);
  net.noise = noise ? *noise : Noise{}, net.profile = {profile, plan.count};
  const Relay relay(net, images.count);
  for (int done = 0; done < images.count; done += relay.size()) {
    const Batch batch = {nullptr, done, done, lesser(relay.size(), images.count - done)};
    const Block rows = rows_from(out, done, batch.images, plan.outputs());
    relay.forward(batch);
    relay.for_each_group(net.last(), batch,
                         [&](int, const Task&, const Group& group) { group.forward(rows); });
  }
}

void backward(const Plan& plan, const float* params, const Images& images, Noise noise,
              const float* dout, float* gradient, float* din, const float* squared_params) {
  Network net(plan, params, images, images.count, true, squared_params);
  net.noise = noise;
  // Nobody reads the last stage's output, so it runs forward only if it has slopes to save.
  const Stage& last = plan.stages[plan.count - 1];
  const int stages = net.segments.back().plan.count -
                     (last.activation == Activation::none && last.pool != Pool::max);
  const Round round(net, images.count);
  for (int done = 0; done < images.count; done += round.size()) {
    const Batch batch = {nullptr, done, done, lesser(round.size(), images.count - done)};
    const View douts = rows_from(dout, done, batch.images, plan.outputs());
    round.run(batch, din ? rows_from(din, done, batch.images, plan.inputs()) : Block{},
              {gradient, done > 0}, [&](int, const Group& group, Lookahead*) {
                group.forward(stages);
                return group.output_gradient(douts);
              });
  }
}

Totals score(const Loss& loss, const float* logits, int rows, int classes, const int* labels,
             float weight, float* dlogits) {
  const Kernels& k = kernels();
  const Images all{logits, false, 1, 0, rows};
  const auto pieces = map_pieces(rows, 1024, [&](Index begin, Index end) {
    float* const group = thread_memory(Index(classes) * k.lanes);
    Totals sum = {};
    for (Index first = begin; first < end; first += k.lanes) {
      const int count = int(lesser<Index>(k.lanes, end - first));
      k.gather(all, classes, classes, counting_from(int(first)).data(), count, k.lanes, group);
      sum += k.score(loss, group, classes, labels + first, count, k.lanes, weight, group);
      k.scatter(group, classes, count, k.lanes, dlogits + first * classes, classes);
    }
    return sum;
  });
  Totals sum = {};
  for (const Totals& piece : pieces) sum += piece;
  return sum;
}

void train(const Plan& plan, const Epoch& epoch, double seconds, Progress& progress,
           double* profile) {
  const Stopwatch stopwatch;
  Network net(plan, epoch.params, epoch.images, epoch.batch, true);
  net.profile = {profile, plan.count};
  const Round round(net, epoch.batch);
  struct alignas(128) Tally : Totals {};
  std::vector<Tally> tallies(round.size());  // one for each task, on cache lines of its own

  int done = int(progress.images);
  Totals sum = {progress.loss, progress.correct};
  while (done < epoch.images.count && std::isfinite(sum.loss)) {
    const Span span = epoch.span(done, round.size());
    net.noise = {epoch.seed, epoch.first_step + span.step};
    const Destination to = {epoch.gradient, span.earlier > 0, span.completes ? &epoch : nullptr,
                            epoch.rates + span.step};
    const int tasks = round.run(
        {epoch.order, done, span.earlier, span.images}, {}, to,
        [&](int task, const Group& group, Lookahead* lookahead) {
          const float* const out = group.forward(net.segments.back().plan.count, lookahead);
          float* const dout = group.output_gradient();
          net.profile.time(Profile::kLoss, Part::forward, [&] {
            int labels[kMaxLanes];
            const int* const indices = epoch.order + done + group.first;
            for (int i = 0; i < group.count; ++i) labels[i] = epoch.labels[indices[i]];
            tallies[task] += net.kernels.score(epoch.loss, out, plan.outputs(), labels, group.count,
                                               group.width, 1.0f / float(span.batch), dout);
          });
          return dout;
        });
    for (int task = 0; task < tasks; ++task) sum += tallies[task], tallies[task] = {};
    done += span.images;
    progress = {double(done), sum.loss, sum.correct};
    if (stopwatch.seconds() > seconds) break;
  }
}

void update(const Optimizer& optimizer, const Rates& rates, const float* gradient, float* params,
            float* state, Index count) {
  const Kernels& k = kernels();
  map_pieces(count, 1 << 15, [&](Index begin, Index end) {
    const Block piece = {const_cast<float*>(gradient) + begin, 0, 1, int(end - begin)};
    k.update(optimizer, rates, {piece, nullptr, nullptr, params + begin, state + begin, 0, count});
    return 0;
  });
}

Extent extent(const Images& images, Index count) {
  const Kernels& k = kernels();
  constexpr Index kPiece = 1 << 17;
  if (count <= kPiece) return k.extent(images, 0, count);
  const auto pieces = map_pieces(
      count, kPiece, [&](Index begin, Index end) { return k.extent(images, begin, end); });
  Extent all = pieces[0];
  for (const Extent& piece : pieces) {
    if (std::isnan(piece.low)) return piece;
    all = {lesser(all.low, piece.low), greater(all.high, piece.high)};
  }
  return all;
}

double fma_peak(double seconds) {
  const Kernels& k = kernels();
  const Stopwatch stopwatch;
  const auto operations = map_pieces(thread_count(), 1, [&](Index, Index) {
    double sum = 0;
    while (stopwatch.seconds() < seconds) sum += k.burn(20000);
    return sum;
  });
  return std::accumulate(operations.begin(), operations.end(), 0.0) / stopwatch.seconds() / 1e9;
}

}  // namespace pylenet::cpu
