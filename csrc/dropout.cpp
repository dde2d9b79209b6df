// out[n, m, f] = x[n, m, f] · gate(f → n, m), and 0 wherever active[n, m, f] ≤ 0.
//
// Traffic: the inputs and the result, once each.
#include "dropout.h"

using namespace graphuq;

int graphuq_dropout(GraphuqCall call, const GraphuqArray* x, const GraphuqMask* mask,
                    const GraphuqArray* active, void* out) {
  return launch(call, [&](auto zero) {
    using T = decltype(zero);
    const Dropout<T> dropout(*x, mask, active, nullptr);
    const int64_t rows = x->rows * x->samples, width = x->width;
    T* result = fresh(static_cast<T*>(out), rows * width);
    for_each_run(rows, 16 + width / 2, call.threads, [&](int64_t begin, int64_t end, int) {
      dropout.apply(begin, end - begin, 0, width, result + begin * width, width);
    });
  });
}
