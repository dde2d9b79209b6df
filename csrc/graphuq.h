// The C ABI of graphuq's CPU kernels. kernels/graphuq_kernels/reference specifies what each computes,
// and kernels/graphuq_kernels/cpu/library.py mirrors these declarations.
//
// Data is float32, or float64 where `GraphuqCall::wide` is set. Arguments are trusted. Every kernel
// returns 0, or 1 if it ran out of memory, and gives the same bits at any thread count.
#pragma once

#include <cstdint>

#define GRAPHUQ_API extern "C" __attribute__((visibility("default")))

struct GraphuqCall {
  int32_t threads;
  int32_t wide;
};

struct GraphuqCsr {
  const int64_t* offsets;  // [tiles, rows + 1]
  const int32_t* columns;
  const void* weights;    // null means ones
  const int32_t* visits;  // null, or every row once: the order in which to take them
  int64_t rows, tiles;
};

// [rows, samples, width], with unit stride along the last axis. Strides count elements.
struct GraphuqArray {
  void* data;
  int64_t rows, samples, width;
  int64_t row_stride, sample_stride;
};

// spec.Mask, with its scalars read and its clock added to its stream.
struct GraphuqMask {
  const double* sample_drops;  // null, or one for each sample in place of `drop`
  double drop, temperature;
  int64_t seed, stream, first_sample, blocks, first_block, block_step, first_source, first_target;
  int32_t share, keep_loops, antithetic, rescale, transposed;
};

// The inputs and results of attention, all contiguous.
struct GraphuqAttention {
  int64_t sources, heads, depth;
  double slope;
  const void *x, *source_score, *target_score;
  void *out, *peak, *total;
};

// The same for GATv2's.
struct GraphuqDynamicAttention {
  int64_t sources, heads, depth;
  double slope;
  const void *source, *target, *att;
  void *out, *peak, *total;
};

struct GraphuqLoss {
  int64_t nodes, classes;
  const void* log_evidence;
  const int64_t* labels;  // each of these three may be null
  const void *prior, *teacher;
  double risk_weight, prior_weight, teacher_weight;
  int32_t target_gradients;
};

// 0, 1 or 2: the widest of baseline, AVX2 and AVX-512 that this processor and its system can run.
GRAPHUQ_API int graphuq_widest_instruction_set();

// Its values are int32, or int64 where `wide`.
GRAPHUQ_API int graphuq_group_edges(GraphuqCall, const int32_t* rows, const void* values, int64_t edges,
                                    int64_t num_rows, int64_t* offsets, void* grouped);
// So are these.
GRAPHUQ_API int graphuq_tile_edges(GraphuqCall, const GraphuqCsr*, const void* values, int64_t sources,
                                   int64_t tiles, int64_t* offsets, void* tiled);
GRAPHUQ_API int graphuq_edge_mask(GraphuqCall, const int32_t* source, const int32_t* target, int64_t edges,
                                  const GraphuqMask*, uint8_t* kept);
GRAPHUQ_API int graphuq_draw_sum(GraphuqCall, const int32_t* source, const int32_t* target, int64_t edges,
                                 const GraphuqMask*, double* sum);
GRAPHUQ_API int graphuq_dropout(GraphuqCall, const GraphuqArray* x, const GraphuqMask*,
                                const GraphuqArray* active, void* out);
// `standard` is null, or each feature's centre and then each one's scale.
GRAPHUQ_API int graphuq_dropout_linear(GraphuqCall, const GraphuqArray* x, const GraphuqMask*,
                                       int32_t activation, const void* standard, const void* weight,
                                       int64_t outputs, void* out);
GRAPHUQ_API int graphuq_dropout_linear_gradient(GraphuqCall, const GraphuqArray* x, const GraphuqMask*,
                                                int32_t activation, const void* standard, const void* grad,
                                                int64_t outputs, void* out);

// x may be stored as bfloat16, which halves the traffic. The result is still float32.
GRAPHUQ_API int graphuq_aggregate(GraphuqCall, const GraphuqCsr*, const GraphuqArray* x, int32_t bfloat16,
                                  const GraphuqMask*, void* out);
GRAPHUQ_API int graphuq_relaxed_backward(GraphuqCall, const GraphuqCsr*, const GraphuqArray* grad,
                                         const GraphuqArray* x, const GraphuqMask*, void* grad_x,
                                         double* grad_drop);
GRAPHUQ_API int graphuq_weight_gradient(GraphuqCall, const GraphuqCsr*, const GraphuqArray* grad,
                                        const GraphuqArray* x, const GraphuqMask*, void* grad_weights);

GRAPHUQ_API int graphuq_aggregate_mean(GraphuqCall, const GraphuqCsr*, const GraphuqArray* x,
                                       const GraphuqMask*, void* out, void* counts);
// `ties` may be null.
GRAPHUQ_API int graphuq_aggregate_max(GraphuqCall, const GraphuqCsr*, const GraphuqArray* x,
                                      const GraphuqMask*, void* out, void* ties);
GRAPHUQ_API int graphuq_max_backward(GraphuqCall, const GraphuqCsr*, const GraphuqArray* x,
                                     const GraphuqArray* out, const GraphuqArray* share, const GraphuqMask*,
                                     void* grad_x);

GRAPHUQ_API int graphuq_attend(GraphuqCall, const GraphuqCsr*, const GraphuqAttention*, const GraphuqMask*);
GRAPHUQ_API int graphuq_attend_backward(GraphuqCall, const GraphuqCsr*, const GraphuqCsr* transpose,
                                        const GraphuqAttention*, const GraphuqMask*, const void* grad,
                                        void* grad_x, void* grad_source_score, void* grad_target_score);
GRAPHUQ_API int graphuq_attend_dynamic(GraphuqCall, const GraphuqCsr*, const GraphuqDynamicAttention*,
                                       const GraphuqMask* mask, const GraphuqMask* edge_mask);
GRAPHUQ_API int graphuq_attend_dynamic_backward(GraphuqCall, const GraphuqCsr*, const GraphuqCsr* transpose,
                                                const GraphuqDynamicAttention*, const GraphuqMask* mask,
                                                const GraphuqMask* edge_mask, const void* grad,
                                                void* grad_source, void* grad_target, void* grad_att);

GRAPHUQ_API int graphuq_accumulate_uncertainty(GraphuqCall, const GraphuqArray* scores, int32_t softmax,
                                               double* sums);
GRAPHUQ_API int graphuq_dirichlet_loss(GraphuqCall, const GraphuqLoss*, void* loss, void* gradients);
GRAPHUQ_API int graphuq_kumaraswamy(GraphuqCall, const void* log_shapes, int32_t quantity, double prior,
                                    const GraphuqMask*, int64_t samples, double* values, void* slopes);
GRAPHUQ_API int graphuq_checksum(GraphuqCall, const uint32_t* words, int64_t count, int64_t first,
                                 uint64_t* sum);
