// The host's side of the CUDA back end: sizes the launches, queues them and checks every status.
#include "cuda/engine.h"

#include "common/stopwatch.h"
#include "cuda/by_image.cuh"
#include "cuda/by_parameter.cuh"

namespace pylenet::cuda {
namespace {

void check(cudaError_t status, const char* call) {
  if (status == cudaSuccess) return;
  throw Error(std::string(call) + " failed: " + cudaGetErrorString(status),
              status == cudaErrorMemoryAllocation);
}

#define PYLENET_CHECK(function, ...) check(function(__VA_ARGS__), #function)

cudaStream_t enter(Queue queue) {
  PYLENET_CHECK(cudaSetDevice, queue.device);
  return reinterpret_cast<cudaStream_t>(queue.stream);
}

int attribute(cudaDeviceAttr which, int device) {
  int value;
  PYLENET_CHECK(cudaDeviceGetAttribute, &value, which, device);
  return value;
}

template <class... Parameters, class... Arguments>
void launch(void (*kernel)(Parameters...), Index blocks, int threads, Index shared_bytes,
            cudaStream_t stream, Arguments... arguments) {
  cudaLaunchConfig_t config = {};
  config.gridDim = dim3(unsigned(blocks));
  config.blockDim = dim3(threads);
  config.dynamicSmemBytes = shared_bytes;
  config.stream = stream;
  PYLENET_CHECK(cudaLaunchKernelEx, &config, kernel, arguments...);
}

// How a batch is dealt to blocks, and how the workspace is divided. It depends on the batch and the
// kind of device alone, so the same run always gives the same bits.
struct Schedule {
  static constexpr Index kBudget = Index(1) << 27;  // floats, for spilled arenas and for traces
  static constexpr int kMostRound = 1024;
  const Layout& layout;
  int round, group, blocks, most_shared;
  Index shared_bytes;  // zero if the arenas are in global memory
  Index progress, done, scores, partials, traces, spill, floats;

  Schedule(int device, const Program& program, int images, bool learning)
      : layout(learning ? program.learning : program.predicting) {
    const int processors = attribute(cudaDevAttrMultiProcessorCount, device);
    most_shared = attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin, device);
    const Index affordable = greater<Index>(kBudget / (layout.partials + layout.traces + 1), 1);
    round = learning ? int(lesser<Index>(lesser(images, kMostRound), affordable)) : images;

    // Groups grow only once every processor has one. Predicting leaves room for a second block.
    const Index bytes = layout.arena * Index(sizeof(float));
    const bool fits = bytes <= most_shared;
    const Index room =
        fits ? most_shared / (learning ? 1 : 2) / bytes : kBudget / processors / layout.arena;
    group = int(
        lesser<Index>(lesser((round - 1) / processors + 1, kMostImages), greater<Index>(room, 1)));
    shared_bytes = fits ? group * bytes : 0;
    const int groups = (round - 1) / group + 1;
    const Index most_blocks =
        fits ? 1 << 16 : lesser<Index>(2 * processors, kBudget / (group * layout.arena));
    blocks = int(lesser<Index>(groups, greater<Index>(most_blocks, 1)));

    Offsets offsets;
    progress = offsets.take(sizeof(Progress) / sizeof(float));
    done = offsets.take(1);
    scores = offsets.take(learning ? 2 * round : 0);
    partials = offsets.take(learning ? groups * layout.partials : 0);
    traces = offsets.take(learning ? round * layout.traces : 0);
    spill = offsets.take(fits ? 0 : Index(blocks) * group * layout.arena);
    floats = offsets.end;
  }

  Network network(const Placed* stages, const float* params, float* workspace) const {
    return {stages, int(layout.stages.size()), params, group, layout.arena, workspace + spill};
  }

  template <class Kernel>
  Kernel choose(Kernel with_shared, Kernel with_global) const {
    if (!shared_bytes) return with_global;
    PYLENET_CHECK(cudaFuncSetAttribute, with_shared, cudaFuncAttributeMaxDynamicSharedMemorySize,
                  most_shared);
    return with_shared;
  }
};

// Queues rounds of learning. The kernels find their place in the epoch on the device, so every
// round is the same two launches, and a round past the end does nothing.
class Rounds {
 public:
  Rounds(const Call& call, const Epoch& epoch, const float* dout = nullptr, float* din = nullptr,
         const float* squared_params = nullptr)
      : stream(enter(call.queue)),
        schedule(call.queue.device, call.program, epoch.batch, true),
        net_(schedule.network(call.stages + schedule.layout.stages.size(), epoch.params,
                              call.workspace)),
        by_image_(schedule.choose(learn_by_image_kernel<true>, learn_by_image_kernel<false>)),
        parameters_(call.program.parameters) {
    float* const memory = call.workspace;
    job = {epoch,
           schedule.round,
           dout,
           din,
           squared_params,
           memory + schedule.partials,
           memory + schedule.traces,
           memory + schedule.scores,
           schedule.layout.partials,
           schedule.layout.traces,
           reinterpret_cast<Progress*>(memory + schedule.progress),
           reinterpret_cast<int*>(memory + schedule.done)};
    // Zeroes the progress, and the padding in the traces, which no kernel writes.
    PYLENET_CHECK(cudaMemsetAsync, memory, 0, schedule.spill * sizeof(float), stream);
  }

  void queue(int rounds, cudaStream_t on) const {
    for (int i = 0; i < rounds; ++i) {
      launch(by_image_, schedule.blocks, learn_threads(schedule.shared_bytes),
             schedule.shared_bytes, on, net_, job);
      launch(learn_by_parameter_kernel, ceil_div(parameters_, kUpdateThreads) + 1, kUpdateThreads,
             0, on, net_, job, parameters_);
    }
  }

  // Moves `done` on by up to `most` rounds, as the device will, and returns how many there were.
  int count(int& done, int most) const {
    int rounds = 0;
    for (; rounds < most && done < job.epoch.images.count; ++rounds) {
      done += job.epoch.span(done, job.round).images;
    }
    return rounds;
  }

  const cudaStream_t stream;
  const Schedule schedule;
  Learning job;

 private:
  const Network net_;
  void (*const by_image_)(Network, Learning);
  const int parameters_;
};

// Owns a CUDA handle. `release` destroys it and checks; the destructor serves when unwinding.
template <class Handle, cudaError_t (*Destroy)(Handle)>
struct Owned {
  Handle handle = nullptr;

  Owned() = default;
  Owned(const Owned&) = delete;
  ~Owned() {
    if (handle) Destroy(handle);
  }

  void release() {
    const Handle old = handle;
    handle = nullptr;
    if (old) check(Destroy(old), "destroying a stream or a graph");
  }
};

using Replay = Owned<cudaGraphExec_t, cudaGraphExecDestroy>;

// Captures on a stream of its own, because the default stream cannot be captured.
void record(const Rounds& rounds, int count, Replay& replay) {
  Owned<cudaStream_t, cudaStreamDestroy> stream;
  Owned<cudaGraph_t, cudaGraphDestroy> graph;
  PYLENET_CHECK(cudaStreamCreateWithFlags, &stream.handle, cudaStreamNonBlocking);
  PYLENET_CHECK(cudaStreamBeginCapture, stream.handle, cudaStreamCaptureModeThreadLocal);
  try {
    rounds.queue(count, stream.handle);
  } catch (...) {
    cudaStreamEndCapture(stream.handle, &graph.handle);
    throw;
  }
  PYLENET_CHECK(cudaStreamEndCapture, stream.handle, &graph.handle);
  PYLENET_CHECK(cudaGraphInstantiateWithFlags, &replay.handle, graph.handle, 0);
  graph.release();
  stream.release();
}

}  // namespace

void require_device() {
  int driver, devices = 0;
  PYLENET_CHECK(cudaDriverGetVersion, &driver);
  if (!driver) throw Error("there is no NVIDIA driver; install one, or use device=\"cpu\"");
  const cudaError_t status = cudaGetDeviceCount(&devices);
  if (status == cudaErrorInsufficientDriver) {
    throw Error("the NVIDIA driver is too old: it has CUDA " + std::to_string(driver / 1000) +
                ", and pylenet was built with CUDA " + std::to_string(CUDART_VERSION / 1000));
  }
  if (status != cudaErrorNoDevice) check(status, "cudaGetDeviceCount");
  if (!devices) throw Error("there is no CUDA device; see nvidia-smi and CUDA_VISIBLE_DEVICES");
}

Index workspace_floats(int device, const Program& program, int images, bool learning) {
  return Schedule(device, program, images, learning).floats;
}

void forward(const Call& call, const float* params, const Images& images, const Noise* noise,
             float* out) {
  const cudaStream_t stream = enter(call.queue);
  const Schedule schedule(call.queue.device, call.program, images.count, false);
  launch(schedule.choose(predict_kernel<true>, predict_kernel<false>), schedule.blocks,
         kPredictThreads, schedule.shared_bytes, stream,
         schedule.network(call.stages, params, call.workspace), images, noise != nullptr,
         noise ? *noise : Noise{}, out);
}

void backward(const Call& call, const float* params, const Images& images, Noise noise,
              const float* dout, float* gradient, float* din, const float* squared_params) {
  const Rounds rounds(call, Epoch::of_one_batch(params, images, noise, gradient), dout, din,
                      squared_params);
  rounds.queue(ceil_div(images.count, rounds.schedule.round), rounds.stream);
}

void train(const Call& call, const Epoch& epoch, double seconds, Progress& on_host) {
  const Stopwatch stopwatch;
  const Rounds rounds(call, epoch);
  Progress* const progress = rounds.job.progress;
  PYLENET_CHECK(cudaMemcpyAsync, progress, &on_host, sizeof(Progress), cudaMemcpyHostToDevice,
                rounds.stream);

  // A replay lasts about a millisecond: long beside the wait that ends it, and short beside Ctrl-C.
  constexpr double kReplayCost = 1e10;
  const int length =
      int(clamp(float(kReplayCost / (call.program.cost * rounds.schedule.round)), 1, 32));
  Replay replay;
  int done = int(on_host.images);
  do {
    const int count = rounds.count(done, length);
    if (count < length || length == 1) {
      rounds.queue(count, rounds.stream);
    } else {
      if (!replay.handle) record(rounds, length, replay);
      PYLENET_CHECK(cudaGraphLaunch, replay.handle, rounds.stream);
    }
    PYLENET_CHECK(cudaStreamSynchronize, rounds.stream);
  } while (done < epoch.images.count && stopwatch.seconds() < seconds);

  PYLENET_CHECK(cudaMemcpyAsync, &on_host, progress, sizeof(Progress), cudaMemcpyDeviceToHost,
                rounds.stream);
  PYLENET_CHECK(cudaStreamSynchronize, rounds.stream);
  replay.release();
}

void score(Queue queue, const Loss& loss, const float* logits, int rows, int classes,
           const int* labels, float weight, float* dlogits, float* scores) {
  launch(score_kernel, ceil_div<Index>(rows, 128), 128, 0, enter(queue), loss, logits, rows,
         classes, labels, weight, dlogits, scores);
}

void update(Queue queue, const Optimizer& optimizer, const Rates* rates, const float* gradient,
            float* params, float* state, Index count) {
  launch(update_kernel, ceil_div<Index>(count, kUpdateThreads), kUpdateThreads, 0, enter(queue),
         optimizer, rates, gradient, params, state, count);
}

}  // namespace pylenet::cuda
