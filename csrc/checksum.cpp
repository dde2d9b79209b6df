// Σ mix64(word[i] + (first + i + 1) · golden) mod 2⁶⁴. Traffic: the words, once.
#include <atomic>

#include "draws.h"
#include "launch.h"

using namespace graphuq;

int graphuq_checksum(GraphuqCall call, const uint32_t* words, int64_t count, int64_t first, uint64_t* sum) {
  return launch(call, [&](auto) {
    std::atomic<uint64_t> total = 0;
    for_each_run(count, 0.5, call.threads, [&](int64_t begin, int64_t end, int) {
      uint64_t part = 0, place = (first + begin) * kGolden;
      for (int64_t at = begin; at < end; ++at) part += mix64(words[at] + (place += kGolden));
      total += part;
    });
    *sum = total;
  });
}
