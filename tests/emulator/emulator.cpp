// Runs CUDA kernels on the CPU, for tests: one fiber for each CUDA thread, one block at a time.
//
// A fiber runs until it reaches a barrier or a shuffle, and a warp runs to the block's next barrier
// before another warp starts. Shared memory starts as NaN. So a missing barrier gives a wrong
// answer in one order of the fibers or the other. Threads that wait at different barriers fail the
// launch.
#include <sys/mman.h>
#include <ucontext.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <vector>

#include "cuda_runtime.h"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(start, size)
#define ASAN_UNPOISON_MEMORY_REGION(start, size)
#endif

// Callers must assume nothing about which registers such a function leaves alone.
#define SWITCHES_STACKS __attribute__((noinline, noipa, no_sanitize("address")))
#define EXPORTED extern "C" __attribute__((visibility("default")))

// Python reads and sets these through ctypes (see __init__.py).
struct Controls {
  long reverse, processors, shared_bytes, driver, devices;
  long skipped_barrier;        // the line of a __syncthreads() to leave out
  long failing_call, failure;  // the call with this number returns this status
  long calls, launches, replays, copies, handles, stream;
};

EXPORTED Controls* emulator_controls() {
  static Controls controls = {};
  return &controls;
}

constexpr size_t kMostShared = 232448;  // an H100's

namespace pylenet::cuda {
alignas(16) float shared_arenas[kMostShared / sizeof(float)];
}

dim3 threadIdx, blockIdx, blockDim, gridDim;

struct Graph {
  std::vector<std::function<cudaError_t()>> launches;
};
struct GraphExec : Graph {};
struct Stream {};

namespace {

Controls& controls = *emulator_controls();

constexpr int kWarp = 32, kMostThreads = 1024;
constexpr size_t kStack = 1 << 17;
enum class Waits { start, barrier, shuffle, finished };

struct Fiber {
  void* jump[5];
  bool exists = false;
  Waits waits;
  const char* file;
  int line, distance;
  float value;
};

Fiber fibers[kMostThreads];
void* scheduler[5];
const std::function<void()>* body;

// The compiler's own setjmp saves three words and makes no system call, unlike swapcontext.
SWITCHES_STACKS void jump(void** to) { __builtin_longjmp(to, 1); }

SWITCHES_STACKS void transfer(void** from, void** to) {
  if (!__builtin_setjmp(from)) jump(to);
}

void wait(Waits reason) {
  Fiber& fiber = fibers[threadIdx.x];
  fiber.waits = reason;
  transfer(fiber.jump, scheduler);
}

void fiber_main() {
  for (;;) (*body)(), wait(Waits::finished);
}

SWITCHES_STACKS void create(int thread) {
  ucontext_t context;
  getcontext(&context);
  // Stacks are staggered, or their tops would all share a few cache sets.
  context.uc_stack.ss_size = kStack - thread % 128 * 320;
  context.uc_stack.ss_sp =
      mmap(nullptr, kStack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  context.uc_link = nullptr;
  makecontext(&context, fiber_main, 0);
  setcontext(&context);
}

SWITCHES_STACKS void resume(int thread) {
  threadIdx.x = thread;
  Fiber& fiber = fibers[thread];
  if (fiber.exists) return transfer(scheduler, fiber.jump);
  fiber.exists = true;
  if (!__builtin_setjmp(scheduler)) create(thread);
}

template <class F>
void in_order(int count, F f) {
  for (int i = 0; i < count; ++i) f(controls.reverse ? count - 1 - i : i);
}

bool agree(const Fiber* first, int count) {
  return std::all_of(first, first + count, [&](const Fiber& f) {
    if (f.waits != first->waits) return false;
    if (f.waits == Waits::shuffle) return f.distance == first->distance;
    return f.waits != Waits::barrier || (f.line == first->line && !strcmp(f.file, first->file));
  });
}

// Runs a warp to its next barrier or its end. False if its threads part ways.
bool run_warp(int first) {
  Fiber* const warp = fibers + first;
  for (;;) {
    in_order(kWarp, [&](int lane) { resume(first + lane); });
    if (!agree(warp, kWarp)) return false;
    if (warp->waits != Waits::shuffle) return true;
    float values[kWarp];
    for (int lane = 0; lane < kWarp; ++lane) values[lane] = warp[lane].value;
    for (int lane = 0; lane < kWarp; ++lane) warp[lane].value = values[lane ^ warp->distance];
  }
}

bool run_block(int threads) {
  bool sound = true;
  do {
    in_order(threads / kWarp, [&](int warp) { sound = sound && run_warp(warp * kWarp); });
    sound = sound && agree(fibers, threads);
  } while (sound && fibers[0].waits != Waits::finished);
  if (!sound) {
    for (Fiber& fiber : fibers) fiber.exists = false;
  }
  return sound;
}

cudaError_t run_grid(const cudaLaunchConfig_t& config, const std::function<void()>& kernel) {
  ++controls.launches;
  body = &kernel, gridDim = config.gridDim, blockDim = config.blockDim;
  char* const shared = reinterpret_cast<char*>(pylenet::cuda::shared_arenas);
  ASAN_POISON_MEMORY_REGION(shared, kMostShared);
  ASAN_UNPOISON_MEMORY_REGION(shared, config.dynamicSmemBytes);
  bool sound = true;
  in_order(gridDim.x, [&](int block) {
    blockIdx.x = block;
    memset(shared, 0xff, config.dynamicSmemBytes);
    sound = sound && run_block(blockDim.x);
  });
  return sound ? cudaSuccess : cudaErrorLaunchFailure;
}

std::map<const void*, size_t> allowed_shared;
cudaStream_t capturing;
Graph captured;

// Every call of the runtime passes through here, so that a test can make any one of them fail.
template <class F>
cudaError_t call(F f) {
  if (++controls.calls == controls.failing_call) return cudaError_t(controls.failure);
  if constexpr (std::is_void_v<decltype(f())>) {
    return f(), cudaSuccess;
  } else {
    return f();
  }
}

template <class T>
cudaError_t destroy(T* handle) {
  --controls.handles;
  delete handle;
  return call([] {});
}

template <class F>
cudaError_t on_stream(cudaStream_t stream, F f) {
  controls.stream = reinterpret_cast<long>(stream);
  return capturing ? cudaErrorStreamCaptureUnsupported : call(f);
}

}  // namespace

void __syncthreads(const char* file, int line) {
  if (line == controls.skipped_barrier) return;
  fibers[threadIdx.x].file = file, fibers[threadIdx.x].line = line;
  wait(Waits::barrier);
}

float __shfl_xor_sync(unsigned, float value, int distance) {
  fibers[threadIdx.x].value = value, fibers[threadIdx.x].distance = distance;
  wait(Waits::shuffle);
  return fibers[threadIdx.x].value;
}

cudaError_t emulate_allow_shared(const void* kernel, int bytes) {
  return bytes > controls.shared_bytes ? cudaErrorInvalidValue
                                       : call([&] { allowed_shared[kernel] = bytes; });
}

cudaError_t emulate_launch(const cudaLaunchConfig_t& config, const void* kernel,
                           std::function<void()> run) {
  const unsigned threads = config.blockDim.x;
  if (!config.gridDim.x || !threads || threads % kWarp || threads > kMostThreads ||
      config.dynamicSmemBytes > std::max<size_t>(allowed_shared[kernel], 48 << 10)) {
    return cudaErrorInvalidValue;
  }
  const auto launch = [=] { return run_grid(config, run); };
  if (capturing && config.stream == capturing)
    return call([&] { captured.launches.push_back(launch); });
  return on_stream(config.stream, launch);
}

const char* cudaGetErrorString(cudaError_t status) {
  return status == cudaErrorMemoryAllocation ? "out of memory"
         : status == cudaErrorLaunchFailure  ? "unspecified launch failure"
                                             : "invalid argument";
}

cudaError_t cudaDriverGetVersion(int* version) {
  return call([&] { *version = int(controls.driver); });
}

cudaError_t cudaGetDeviceCount(int* count) {
  if (controls.driver < CUDART_VERSION) return cudaErrorInsufficientDriver;
  return controls.devices ? call([&] { *count = int(controls.devices); }) : cudaErrorNoDevice;
}

cudaError_t cudaSetDevice(int) {
  return call([] {});
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr which, int) {
  return call([&] {
    *value =
        int(which == cudaDevAttrMultiProcessorCount ? controls.processors : controls.shared_bytes);
  });
}

cudaError_t cudaMemsetAsync(void* to, int value, size_t bytes, cudaStream_t stream) {
  return on_stream(stream, [&] { memset(to, value, bytes); });
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind,
                            cudaStream_t stream) {
  return on_stream(stream, [&] { memcpy(to, from, bytes), ++controls.copies; });
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return on_stream(stream, [] {});
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned) {
  return call([&] { *stream = new Stream, ++controls.handles; });
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode) {
  return stream ? call([&] { capturing = stream, captured = {}; })
                : cudaErrorStreamCaptureUnsupported;
}

cudaError_t cudaStreamEndCapture(cudaStream_t, cudaGraph_t* graph) {
  capturing = nullptr;
  return call([&] { *graph = new Graph(captured), ++controls.handles; });
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* exec, cudaGraph_t graph,
                                          unsigned long long) {
  return call([&] { *exec = new GraphExec{*graph}, ++controls.handles; });
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t exec, cudaStream_t stream) {
  return on_stream(stream, [&] {
    ++controls.replays;
    for (const auto& launch : exec->launches) {
      if (const cudaError_t status = launch()) return status;
    }
    return cudaSuccess;
  });
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) { return destroy(stream); }
cudaError_t cudaGraphDestroy(cudaGraph_t graph) { return destroy(graph); }
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t exec) { return destroy(exec); }
