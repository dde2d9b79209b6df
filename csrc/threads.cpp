// Lends OpenMP's threads to the caller. On them, kernels and torch's own operators each run serially.
#include <omp.h>

extern "C" __attribute__((visibility("default"))) void graphuq_on_each_thread(int threads, void (*body)()) {
#pragma omp parallel num_threads(threads)
  body();
}
