// The thread team: runs numbered tasks on a few threads, and returns when all are done.
#pragma once

namespace pylenet::cpu {

constexpr int kMaxThreads = 256;

int thread_count();
void set_thread_count(int count);

// Whether the calling thread leaves the team alone, as in a sweep. Returns what it was.
bool work_alone(bool alone);

// Runs task(context, 0 .. count - 1), with denormals flushed, and rethrows a task's exception.
// The caller works too. It works alone if `parallel` is false or another caller has the team.
void run_tasks(int count, bool parallel, void (*task)(const void*, int), const void* context);

struct Run {
  int begin, end;
};

// The tasks that this thread is dealt out of `count`. Only a hint: it may end up doing others.
Run own_tasks(int count);

template <class F>
void for_each_task(int count, bool parallel, const F& f) {
  run_tasks(count, parallel, [](const void* g, int i) { (*static_cast<const F*>(g))(i); }, &f);
}

}  // namespace pylenet::cpu
