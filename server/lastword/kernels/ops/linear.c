/* Linear: x [rows, inputs] times packed weights of 16, 8 or 4 bits gives y [rows, outputs].
 *
 * Each row is scaled to int16 on its own. Products are summed exactly within a group of inputs,
 * and the groups are added in order, so a row's result depends on that row alone.
 *
 * It can also do its neighbours' work, while the values are still in the CPU's cache:
 *
 *     gain [inputs]           x is RMS-normalised first, with the attribute `epsilon`
 *     gated = 1               y is activation(first half) * second half, as in GatedActivation
 *     bias [width of y]       added to each row
 *     activated = 1           y goes through the activation
 *     residual [shape of y]   added last */
#include <math.h>
#include <stdlib.h>

#include "../isa/arithmetic.h"
#include "packed.h"

enum { X, WEIGHTS, GAIN, BIAS, RESIDUAL };

enum {
    ROWS_PER_TASK = 16,     /* while quantising */
    BYTES_PER_TASK = 32768, /* of weights: small tasks let one thread make up for a stalled one */
};

typedef struct {
    Packing packing;
    float epsilon;
    bool is_gated, is_activated;
    Activation activation;
    size_t width; /* of y. Each PANEL of its columns is a strip */
} Settings;

typedef struct {
    const Isa *isa;
    const Settings *settings;
    const uint8_t *weights;
    const float *x, *gain, *bias, *residual;
    size_t rows, padded_inputs, block_rows, pairs_per_task, tasks_per_block;
    float *row_scales;  /* [rows] */
    float *scratch;     /* [quantising tasks, inputs] */
    int16_t *quantized; /* [rows, padded_inputs] */
    float *y;
} Gemm;

static float mean_square(const float *row, size_t count) {
    float lanes[SUM_LANES] = {0};
    size_t i = 0;
    for (; i + SUM_LANES <= count; i += SUM_LANES)
        for (size_t lane = 0; lane < SUM_LANES; lane++) lanes[lane] += row[i + lane] * row[i + lane];
    for (; i < count; i++) lanes[0] += row[i] * row[i];
    return add_lanes(lanes) / (float)count;
}

/* Dividing a row by its RMS changes only its scale. */
static float quantize_normalized(const Gemm *p, const float *row, float *restrict gained,
                                 int16_t *quantized) {
    const size_t inputs = p->settings->packing.inputs;
    for (size_t i = 0; i < inputs; i++) gained[i] = row[i] * p->gain[i];
    const float rms = sqrtf(mean_square(row, inputs) + p->settings->epsilon);
    return p->isa->quantize_row(gained, inputs, quantized) / rms;
}

static void quantize_task(void *shared, size_t task) {
    const Gemm *p = shared;
    const size_t inputs = p->settings->packing.inputs;
    for (size_t r = task * ROWS_PER_TASK; r < smaller((task + 1) * ROWS_PER_TASK, p->rows); r++) {
        const float *row = p->x + r * inputs;
        int16_t *quantized = p->quantized + r * p->padded_inputs;
        p->row_scales[r] = p->gain ? quantize_normalized(p, row, p->scratch + task * inputs, quantized)
                                   : p->isa->quantize_row(row, inputs, quantized);
        memset(quantized + inputs, 0, (p->padded_inputs - inputs) * sizeof *quantized);
    }
}

/* Panels are multiplied in pairs. A gated strip needs one from each half, and other strips one each. */
static Panel nth_panel(const Gemm *p, size_t n) {
    const Packing *packing = &p->settings->packing;
    const size_t index = p->settings->is_gated ? n / 2 + n % 2 * packing->panels / 2 : n;
    return panel_at(packing, p->weights, smaller(index, packing->panels - 1));
}

static inline void add_to(float *restrict sums, const float *restrict terms, size_t count) {
    for (size_t i = 0; i < count; i++) sums[i] += terms[i];
}

static inline void finish_strip(const Gemm *p, size_t first_row, size_t row_count, size_t column,
                                size_t columns, Sums sums) {
    const Settings *s = p->settings;
    for (size_t r = 0; p->bias && r < row_count; r++) add_to(sums[r], p->bias + column, columns);
    if (s->is_activated)
        p->isa->apply_gate(s->activation, (float *)sums, NULL, row_count * PANEL, (float *)sums);
    for (size_t r = 0; r < row_count; r++) {
        const size_t at = (first_row + r) * s->width + column;
        if (p->residual) add_to(sums[r], p->residual + at, columns);
        memcpy(p->y + at, sums[r], columns * sizeof(float));
    }
}

static void compute_panel_pair(const Gemm *p, size_t first_row, size_t pair) {
    const Settings *s = p->settings;
    const Rows rows = {p->quantized + first_row * p->padded_inputs, p->row_scales + first_row,
                       smaller(p->block_rows, p->rows - first_row)};
    const size_t span = s->is_gated ? PANEL : 2 * PANEL;
    const size_t begin = pair * span, end = smaller(begin + span, s->width);
    for (size_t r = first_row; r < first_row + rows.count; r++) /* or each store would wait for memory */
        for (size_t column = begin; column < end; column += PANEL) {
            __builtin_prefetch(p->y + r * s->width + column, 1);
            if (p->residual) __builtin_prefetch(p->residual + r * s->width + column);
        }

    Panel panels[4];
    EACH(n, 4) panels[n] = nth_panel(p, 2 * pair + n);
    _Alignas(64) Sums sums[2];
    p->isa->gemm(panels, rows, sums);
    float *gate = (float *)sums[0], *up = (float *)sums[1];
    if (s->is_gated) p->isa->apply_gate(s->activation, gate, up, rows.count * PANEL, gate);

    for (size_t column = begin, n = 0; column < end; column += PANEL, n++) {
        /* A constant width is unrolled. */
        if (column + PANEL <= end) finish_strip(p, first_row, rows.count, column, PANEL, sums[n]);
        else finish_strip(p, first_row, rows.count, column, end - column, sums[n]);
    }
}

static void multiply_task(void *shared, size_t task) {
    const Gemm *p = shared;
    const size_t first = task % p->tasks_per_block * p->pairs_per_task;
    const size_t end = smaller(first + p->pairs_per_task, ceil_div(p->settings->packing.panels, 2));
    for (size_t pair = first; pair < end; pair++)
        compute_panel_pair(p, task / p->tasks_per_block * p->block_rows, pair);
}

static Problem read_tensors(const Call *call, Gemm *p) {
    const Settings *s = p->settings;
    const Tensor x = input(call, X), weights = input(call, WEIGHTS), gain = input(call, GAIN);
    const Tensor bias = input(call, BIAS), residual = input(call, RESIDUAL);
    REQUIRE(x.rank == 2 && extent(x, 1) == s->packing.inputs, "x must be [rows, inputs]");
    REQUIRE(is_packed(weights, &s->packing), "the weights do not match the attributes");
    REQUIRE(!gain.present || is_vector(gain, s->packing.inputs), "gain must be [inputs]");
    REQUIRE(!bias.present || is_vector(bias, s->width), "bias must be as long as a row of y");
    REQUIRE(!residual.present || is_matrix(residual, extent(x, 0), s->width), "residual must be like y");
    p->rows = extent(x, 0), p->x = x.data, p->weights = weights.data;
    p->gain = gain.data, p->bias = bias.data, p->residual = residual.data;
    REQUIRE(output_matrix(call, p->rows, s->width, &p->y), "no memory for the output");
    return NULL;
}

static Problem compute(const void *settings, const Call *call) {
    const Settings *s = settings;
    Gemm p = {.isa = call->isa, .settings = s};
    Problem problem = read_tensors(call, &p);
    if (problem || p.rows == 0) return problem;

    p.padded_inputs = s->packing.groups * s->packing.format.group_size;
    p.block_rows = ceil_div(p.rows, ceil_div(p.rows, BLOCK_ROWS) * ROW_TILE) * ROW_TILE; /* equal blocks */
    p.pairs_per_task = ceil_div(BYTES_PER_TASK, 2 * s->packing.panel_bytes);
    p.tasks_per_block = ceil_div(s->packing.panels, 2 * p.pairs_per_task);

    const size_t quantizers = ceil_div(p.rows, ROWS_PER_TASK);
    const size_t floats = p.rows + quantizers * p.padded_inputs;
    p.row_scales = malloc(floats * sizeof(float) + p.rows * p.padded_inputs * sizeof(int16_t));
    REQUIRE(p.row_scales, "out of memory");
    p.scratch = p.row_scales + p.rows, p.quantized = (int16_t *)(p.row_scales + floats);
    const size_t multipliers = ceil_div(p.rows, p.block_rows) * p.tasks_per_block;
    problem = run_tasks(call, quantize_task, quantizers, &p);
    if (!problem) problem = run_tasks(call, multiply_task, multipliers, &p);
    free(p.row_scales);
    return problem;
}

static Problem configure(void *settings, const Node *node) {
    Settings *s = settings;
    Problem problem = configure_packing(&s->packing, node);
    if (problem) return problem;
    s->epsilon = float_attribute(node, "epsilon", 0);
    s->is_gated = int_attribute(node, "gated", 0);
    s->is_activated = int_attribute(node, "activated", 0);
    REQUIRE(!s->is_gated || s->packing.outputs % (2 * PANEL) == 0, "each gated half must be whole panels");
    s->width = s->packing.outputs / (s->is_gated ? 2 : 1);
    return read_activation(node, &s->activation);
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
