// Each thread is dealt a run of tasks, the same run every step, so its data stays in its cache.
// When that is done it takes what others have not started. A job ends when its tasks have, not when
// every thread has reported, so a worker that is asleep or has lost its core holds nobody up.
#include "cpu/team.h"

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <exception>
#include <mutex>
#include <system_error>
#include <thread>
#include <utility>

#ifdef __SSE2__
#include <immintrin.h>
#endif

namespace pylenet::cpu {
namespace {

using namespace std::chrono_literals;

#if defined(__SSE2__)
constexpr uint64_t kFlushDenormals = 0x8040;
uint64_t float_mode() { return _mm_getcsr(); }
void set_float_mode(uint64_t mode) { _mm_setcsr(unsigned(mode)); }
void relax() { _mm_pause(); }
#elif defined(__aarch64__)
constexpr uint64_t kFlushDenormals = 1 << 24;
uint64_t float_mode() {
  uint64_t mode;
  asm volatile("mrs %0, fpcr" : "=r"(mode));
  return mode;
}
void set_float_mode(uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode)); }
void relax() { asm volatile("yield"); }
#else
constexpr uint64_t kFlushDenormals = 0;
uint64_t float_mode() { return 0; }
void set_float_mode(uint64_t) {}
void relax() {}
#endif

// Adam's decaying averages end as denormals, which are slow on many CPUs.
struct FlushDenormals {
  const uint64_t saved = float_mode();
  FlushDenormals() { set_float_mode(saved | kFlushDenormals); }
  ~FlushDenormals() { set_float_mode(saved); }
};

// Spins for a moment, offering the core to other processes, and says whether `ready` came true.
template <class F>
bool spin_until(F ready) {
  const auto start = std::chrono::steady_clock::now();
  do {
    for (int i = 0; i < 256; ++i) {
      if (ready()) return true;
      relax();
    }
    std::this_thread::yield();
  } while (std::chrono::steady_clock::now() - start < 1ms);
  return false;
}

thread_local int member_number = 0;

Run deal(int count, int threads, int member) {
  if (member >= threads) return {0, 0};
  return {int(int64_t(count) * member / threads), int(int64_t(count) * (member + 1) / threads)};
}

class Team {
 public:
  std::mutex in_use;

  void run(int count, int threads, void (*task)(const void*, int), const void* context) {
    threads = hire(threads);
    task_ = task;
    context_ = context;
    unfinished_.store(count, std::memory_order_relaxed);
    threads_.store(threads, std::memory_order_relaxed);
    for (int i = 0; i < threads; ++i) {
      const Run run = deal(count, threads, i);
      members_[i].tasks.store(uint64_t(run.begin) << 32 | run.end, std::memory_order_release);
    }
    for (int i = 1; i < threads; ++i) members_[i].wake();
    work(0);
    const auto done = [&] { return unfinished_.load(std::memory_order_acquire) == 0; };
    if (!spin_until(done)) {
      while (!done()) std::this_thread::sleep_for(50us);
    }
    if (error_) std::rethrow_exception(std::exchange(error_, nullptr));
  }

 private:
  struct alignas(128) Member {
    std::atomic<uint64_t> tasks = 0;  // the next task, and the end of the run
    std::atomic<unsigned> calls = 0;
    std::atomic<bool> asleep = false;
    std::mutex mutex;
    std::condition_variable bell;

    // Takes the run's first task, or its last, which the owner would reach latest. -1 if none is
    // left.
    int claim(bool first) {
      uint64_t run = tasks.load(std::memory_order_relaxed);
      while (run >> 32 < uint32_t(run)) {
        if (tasks.compare_exchange_weak(run, first ? run + (uint64_t(1) << 32) : run - 1,
                                        std::memory_order_acquire, std::memory_order_relaxed)) {
          return first ? int(run >> 32) : int(uint32_t(run)) - 1;
        }
      }
      return -1;
    }

    void wake() {
      ++calls;
      if (asleep) {
        const std::lock_guard lock(mutex);
        bell.notify_one();
      }
    }

    unsigned await_call(unsigned seen) {
      const auto called = [&] { return calls != seen; };
      if (!spin_until(called)) {
        std::unique_lock lock(mutex);
        asleep = true;
        bell.wait(lock, called);
        asleep = false;
      }
      return calls;
    }
  };

  // Returns how many threads there are to use, which is fewer if the system refuses more.
  int hire(int threads) {
    try {
      for (; hired_ < threads; ++hired_) {
        std::thread([this, me = hired_] {
          const FlushDenormals flush;
          member_number = me;
          for (unsigned seen = 0;;) seen = members_[me].await_call(seen), work(me);
        }).detach();
      }
    } catch (const std::system_error&) {
    }
    return std::min(threads, hired_);
  }

  // The job is read only after a claim succeeds, and cannot end before the claim is reported.
  void work(int me) {
    const int threads = threads_.load(std::memory_order_relaxed);
    int finished = 0;
    for (int i = 0; i < threads; ++i) {
      Member& owner = members_[(me + i) % threads];
      for (int task; (task = owner.claim(i == 0)) >= 0; ++finished) {
        try {
          task_(context_, task);
        } catch (...) {
          const std::lock_guard lock(error_mutex_);
          error_ = std::current_exception();
        }
      }
    }
    if (finished) unfinished_.fetch_sub(finished, std::memory_order_release);
  }

  Member members_[kMaxThreads];
  int hired_ = 1;
  void (*task_)(const void*, int) = nullptr;
  const void* context_ = nullptr;
  std::atomic<int> threads_ = 1;
  alignas(128) std::atomic<int> unfinished_ = 0;
  std::mutex error_mutex_;
  std::exception_ptr error_;
};

std::atomic<int> wanted_threads = 1;
thread_local bool works_alone = false;

// Never destroyed, since its threads outlive main(). A forked child has no threads and starts anew.
Team* team = [] {
  pthread_atfork(nullptr, nullptr, [] { team = new Team; });
  return new Team;
}();

}  // namespace

int thread_count() { return works_alone ? 1 : wanted_threads.load(); }
int thread_number() { return member_number; }
bool work_alone(bool alone) { return std::exchange(works_alone, alone); }
void set_thread_count(int count) { wanted_threads = std::clamp(count, 1, kMaxThreads); }

Run own_tasks(int count) { return deal(count, std::min(count, thread_count()), member_number); }

void run_tasks(int count, bool parallel, void (*task)(const void*, int), const void* context) {
  const FlushDenormals flush;
  const int threads = parallel ? std::min(count, thread_count()) : 1;
  if (threads > 1) {
    const std::unique_lock lock(team->in_use, std::try_to_lock);
    if (lock) return team->run(count, threads, task, context);
  }
  for (int i = 0; i < count; ++i) task(context, i);
}

}  // namespace pylenet::cpu
