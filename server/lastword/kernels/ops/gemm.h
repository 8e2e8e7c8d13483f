/* The matmul that Linear and Experts share: quantised rows times packed weights of 16, 8, 6 or 4 bits.
 *
 * The weights' format decides how a row is quantised: to int16 as a whole, or rotated and to int8 in groups.
 * Products are summed exactly within a group of inputs, and the groups are added in order, so a row's result
 * depends on that row alone. */
#pragma once

#include "packed.h"

/* gpt-oss gates with g * sigmoid(alpha * g) * (u + beta), where g <= limit and |u| <= limit. */
typedef struct {
    float limit, alpha, beta;
} Clamp;

/* A matrix, and what is done to its sums while they are still in the CPU's cache. */
typedef struct {
    Packing packing;
    bool is_gated;     /* y is activation(first half) * second half */
    bool is_clamped;   /* with a gate of SILU */
    bool is_activated; /* y goes through the activation, after its bias */
    Activation activation;
    Clamp clamp;
} Layer;

typedef struct {
    const Isa *isa;
    const Layer *layer;
    const uint8_t *weights;
    Rows rows;              /* each of `row_size` */
    const float *gate_bias; /* [width, 2], added to both halves. This and the next two may be NULL */
    const float *bias;      /* [width] */
    const float *residual;  /* [rows, width], added last */
    float *y;               /* [rows, width] */
    size_t block_rows, pairs_per_task, tasks_per_block; /* from plan_gemm */
} Gemm;

/* What a quantised row takes, in int16s. */
static inline size_t row_size(const Layer *layer) {
    const Format format = layer->packing.format;
    const size_t group = format.is_rotated ? ROW_GROUP_BYTES / sizeof(int16_t) : format.group_size;
    return layer->packing.groups * group;
}

/* Of y. Each PANEL of its columns is a strip. */
static inline size_t width_of(const Layer *layer) {
    return layer->packing.outputs / (layer->is_gated ? 2 : 1);
}

/* Fills `row_size` levels from one row of the layer's inputs times `gain`, and returns their scale.
 * The gain may be NULL. With one, `scratch` has room for the inputs. */
float quantize_input(const Isa *isa, const Layer *layer, const float *row, const float *gain, float *scratch,
                     int16_t *levels);

/* Cuts the work on one row or more into tasks, and returns their number. */
size_t plan_gemm(Gemm *gemm);
void gemm_task(void *gemm, size_t task);
