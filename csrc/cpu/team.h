// The thread team: runs numbered tasks on a few threads, and returns when all are done.
#pragma once

#include "cpu/window.h"

namespace pylenet::cpu {

constexpr int kMaxThreads = 256;

// Fewer multiply-adds than this are done before a second thread could be told of them.
constexpr double kParallelCost = 1.5e6;

int thread_count();
void set_thread_count(int count);

// Which of the team this thread is. A caller is 0.
int thread_number();

// Whether the calling thread leaves the team alone, as in a sweep. Returns what it was.
bool work_alone(bool alone);

// Runs task(context, 0 .. count - 1), with denormals flushed, and rethrows a task's exception.
// The caller works too. It works alone if `parallel` is false or another caller has the team.
void run_tasks(int count, bool parallel, void (*task)(const void*, int), const void* context);

// The tasks that this thread is dealt out of `count`. Only a hint: it may end up doing others.
Run own_tasks(int count);

template <class F>
void for_each_task(int count, bool parallel, const F& f) {
  run_tasks(count, parallel, [](const void* g, int i) { (*static_cast<const F*>(g))(i); }, &f);
}

}  // namespace pylenet::cpu
