// What stands between the C ABI and a kernel: dtypes, errors, threads and scratch memory.
#pragma once

#include <omp.h>
#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <memory>
#include <new>
#include <vector>

#include "graphuq.h"
#include "simd.h"

namespace graphuq {

// Runs kernel(T{}) for the call's dtype. Kernels allocate only outside their parallel regions.
template <class Kernel>
int launch(GraphuqCall call, Kernel&& kernel) noexcept {
  try {
    call.wide ? kernel(double{}) : kernel(float{});
    return 0;
  } catch (const std::bad_alloc&) {
    return 1;
  }
}

template <class T>
struct Array {
  const T* data;
  int64_t rows, samples, width, row_stride, sample_stride;

  explicit Array(const GraphuqArray& array)
      : data(static_cast<const T*>(array.data)),
        rows(array.rows),
        samples(array.samples),
        width(array.width),
        row_stride(array.row_stride),
        sample_stride(array.sample_stride) {}

  const T* at(int64_t row, int64_t sample) const { return data + row * row_stride + sample * sample_stride; }

  // What a kernel reads of one row.
  int64_t row_bytes() const { return (sample_stride ? samples : 1) * width * sizeof(T); }
};

// Asks for huge pages under a large array that is about to be written. Faulting in small ones takes about
// as long as a kernel's arithmetic, and a later gather from them misses the TLB at every edge.
template <class T>
T* fresh(T* data, int64_t count) {
#if defined(MADV_HUGEPAGE)
  constexpr uintptr_t kHugePage = 2 << 20;
  const uintptr_t begin = round_up(uintptr_t(data), kHugePage),
                  end = uintptr_t(data + count) / kHugePage * kHugePage;
  if (end > begin + kHugePage) madvise(reinterpret_cast<void*>(begin), end - begin, MADV_HUGEPAGE);
#endif
  return data;
}

// Uninitialised slots, each on cache lines of its own. Pages that are never written cost nothing.
template <class T>
class Scratch {
 public:
  Scratch(int64_t slots, int64_t size)
      : stride_(round_up(size * sizeof(T), kAlignment)),
        bytes_(new char[slots * stride_ + kAlignment]),
        first_(bytes_.get() + -reinterpret_cast<uintptr_t>(bytes_.get()) % kAlignment) {}

  T* operator[](int64_t slot) const { return reinterpret_cast<T*>(first_ + slot * stride_); }

 private:
  static constexpr int64_t kAlignment = 128;
  int64_t stride_;
  std::unique_ptr<char[]> bytes_;
  char* first_;
};

// Calls body(task, thread) for each task. A thread starts on its own share of them, whose rows the kernel
// before has left in its cache, and then helps the others. No result may depend on which thread ran what.
template <class Body>
void for_each_task(int64_t tasks, int threads, Body&& body) {
  if (threads == 1 || tasks <= 1) {
    for (int64_t task = 0; task < tasks; ++task) body(task, 0);
    return;
  }
  struct alignas(128) Share {
    std::atomic<int64_t> taken = 0;
  };
  std::vector<Share> shares(threads);
#pragma omp parallel num_threads(threads)
  for (int thread = omp_get_thread_num(), step = 0; step < threads; ++step) {
    const int owner = (thread + step) % threads;
    const int64_t first = tasks * owner / threads, end = tasks * (owner + 1) / threads;
    for (int64_t task; (task = first + shares[owner].taken++) < end;) body(task, thread);
  }
}

// How many tasks to make of work that takes about `cycles`: each pays for waking a thread, and each
// thread gets enough of them to even out.
inline int64_t count_tasks(double cycles, int threads) {
  constexpr double kLeastCycles = 16384, kMostPerThread = 32;
  return int64_t(std::clamp(cycles / kLeastCycles, 1.0, kMostPerThread * threads));
}

// Calls body(begin, end, thread) over [0, count), in runs of whole vectors.
template <class Body>
void for_each_run(int64_t count, double cycles_each, int threads, Body&& body) {
  if (count == 0) return;
  const int64_t run = round_up(ceil_div(count, count_tasks(count * cycles_each, threads)), kLanes);
  for_each_task(ceil_div(count, run), threads, [&](int64_t task, int thread) {
    body(task * run, std::min(count, (task + 1) * run), thread);
  });
}

}  // namespace graphuq
