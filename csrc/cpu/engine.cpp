// The back end's entry points, each a loop over rounds of images (relay.h, round.h).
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

double fma_peak(double seconds) {
  const Kernels& k = kernels();
  const Stopwatch stopwatch;
  std::vector<double> operations(thread_count());
  for_each_task(int(operations.size()), true, [&](int i) {
    while (stopwatch.seconds() < seconds) operations[i] += k.burn(20000);
  });
  return std::accumulate(operations.begin(), operations.end(), 0.0) / stopwatch.seconds() / 1e9;
}

}  // namespace pylenet::cpu
