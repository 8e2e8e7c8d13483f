/* Linear: x [rows, inputs] times packed weights gives y [rows, outputs], by the matmul of gemm.h.
 *
 * It can also do its neighbours' work, while the values are still in the CPU's cache:
 *
 *     normalized = 1          x is divided by its RMS, with the attribute `epsilon`
 *     gain [inputs]           x is multiplied by it
 *     gated = 1               y is activation(first half) * second half, as in GatedActivation
 *     bias [width of y]       added to each row
 *     activated = 1           y goes through the activation
 *     residual [shape of y]   added last */
#include <math.h>
#include <stdlib.h>

#include "../isa/arithmetic.h"
#include "gemm.h"

enum { X, WEIGHTS, GAIN, BIAS, RESIDUAL };

typedef struct {
    Layer layer;
    bool is_normalized;
    float epsilon;
} Settings;

typedef struct {
    const Isa *isa;
    const Settings *settings;
    const float *x, *gain;
    size_t rows;
    float *scales;   /* [rows] */
    float *scratch;  /* [tasks, inputs], if there is a gain */
    int16_t *levels; /* [rows, row_size] */
} Quantizing;

static float rms_of(const Quantizing *q, const float *row) {
    const size_t inputs = q->settings->layer.packing.inputs;
    float lanes[SUM_LANES] = {0};
    size_t i = 0;
    for (; i + SUM_LANES <= inputs; i += SUM_LANES)
        for (size_t lane = 0; lane < SUM_LANES; lane++) lanes[lane] += row[i + lane] * row[i + lane];
    for (; i < inputs; i++) lanes[0] += row[i] * row[i];
    return sqrtf(add_lanes(lanes) / (float)inputs + q->settings->epsilon);
}

static void quantize_task(void *shared, size_t task) {
    const Quantizing *q = shared;
    const Layer *layer = &q->settings->layer;
    const size_t inputs = layer->packing.inputs, rows = rows_per_task(inputs);
    float *scratch = q->gain ? q->scratch + task * inputs : NULL;
    for (size_t r = task * rows; r < smaller((task + 1) * rows, q->rows); r++) {
        const float *row = q->x + r * inputs;
        int16_t *levels = q->levels + r * row_size(layer);
        q->scales[r] = quantize_input(q->isa, layer, row, q->gain, scratch, levels);
        if (q->settings->is_normalized) q->scales[r] /= rms_of(q, row); /* which changes only its scale */
    }
}

static Problem read_tensors(const Call *call, Quantizing *q, Gemm *gemm) {
    const Packing *packing = &gemm->layer->packing;
    const size_t width = width_of(gemm->layer);
    const Tensor x = input(call, X), weights = input(call, WEIGHTS), gain = input(call, GAIN);
    const Tensor bias = input(call, BIAS), residual = input(call, RESIDUAL);
    REQUIRE(x.rank == 2 && extent(x, 1) == packing->inputs, "x must be [rows, inputs]");
    REQUIRE(is_packed(weights, packing), "the weights do not match the attributes");
    REQUIRE(!gain.present || is_vector(gain, packing->inputs), "gain must be [inputs]");
    REQUIRE(!bias.present || is_vector(bias, width), "bias must be as long as a row of y");
    REQUIRE(!residual.present || is_matrix(residual, extent(x, 0), width), "residual must be like y");
    q->rows = extent(x, 0), q->x = x.data, q->gain = gain.data;
    gemm->weights = weights.data, gemm->bias = bias.data, gemm->residual = residual.data;
    REQUIRE(output_matrix(call, q->rows, width, &gemm->y), "no memory for the output");
    return NULL;
}

static Problem compute(const void *settings, const Call *call) {
    const Settings *s = settings;
    Quantizing q = {.isa = call->isa, .settings = s};
    Gemm gemm = {.isa = call->isa, .layer = &s->layer};
    Problem problem = read_tensors(call, &q, &gemm);
    if (problem || q.rows == 0) return problem;

    const size_t inputs = s->layer.packing.inputs, size = row_size(&s->layer);
    const size_t quantizers = ceil_div(q.rows, rows_per_task(inputs));
    const size_t floats = q.rows + (q.gain ? quantizers * inputs : 0);
    q.scales = malloc(floats * sizeof(float) + q.rows * size * sizeof(int16_t));
    REQUIRE(q.scales, "out of memory");
    q.scratch = q.scales + q.rows, q.levels = (int16_t *)(q.scales + floats);
    gemm.rows = (Rows){q.levels, q.scales, q.rows};
    problem = run_tasks(call, quantize_task, quantizers, &q);
    if (!problem) problem = run_tasks(call, gemm_task, plan_gemm(&gemm), &gemm);
    free(q.scales);
    return problem;
}

static Problem configure(void *settings, const Node *node) {
    Settings *s = settings;
    Layer *layer = &s->layer;
    Problem problem = configure_packing(&layer->packing, node);
    if (problem) return problem;
    s->is_normalized = int_attribute(node, "normalized", 0);
    s->epsilon = float_attribute(node, "epsilon", 0);
    layer->is_gated = int_attribute(node, "gated", 0);
    layer->is_activated = int_attribute(node, "activated", 0);
    REQUIRE(!layer->is_gated || layer->packing.outputs % (2 * PANEL) == 0,
            "each gated half must be whole panels");
    return read_activation(node, &layer->activation);
}

const Operator LINEAR = {
    .name = "Linear",
    .inputs = {[X] = {FLOAT},
               [WEIGHTS] = {UINT8},
               [GAIN] = {FLOAT, .optional = true},
               [BIAS] = {FLOAT, .optional = true},
               [RESIDUAL] = {FLOAT, .optional = true}},
    .outputs = {{FLOAT}},
    .settings_size = sizeof(Settings),
    .configure = configure,
    .compute = compute,
};
