// Chooses the kernels that this CPU and its operating system can run. Built for the baseline CPU.
#include <atomic>
#include <vector>

#include "cpu/kernels.h"

namespace pylenet::cpu {

extern const Kernels avx512, avx2, portable;

namespace {

std::vector<const Kernels*> probe() {
  std::vector<const Kernels*> found;
#ifdef PYLENET_HAS_AVX512
  __builtin_cpu_init();
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl") &&
      __builtin_cpu_supports("fma")) {
    found.push_back(&avx512);
  }
#endif
#ifdef PYLENET_HAS_AVX2
  __builtin_cpu_init();
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) found.push_back(&avx2);
#endif
  found.push_back(&portable);
  found.push_back(nullptr);
  return found;
}

const std::vector<const Kernels*> available = probe();
std::atomic<const Kernels*> chosen = available[0];

}  // namespace

const Kernels* const* available_kernels() { return available.data(); }
const Kernels& kernels() { return *chosen; }
void use_kernels(const Kernels& table) { chosen = &table; }

}  // namespace pylenet::cpu
