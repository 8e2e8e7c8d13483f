/* Experts: each row of x [rows, width] goes through the gated MLPs that Router chose for it, and y is the sum
 * of their results, each times its share.
 *
 *     chosen, shares [rows, k]
 *     gate_up [experts, ...]    each packed as for a gated Linear, with `inputs` and `outputs`
 *     down [experts, ...]       each packed in the same format, back to `inputs`
 *     gate_up_bias [experts, outputs]   a gate's and then an up's, in turn
 *     down_bias [experts, inputs]
 *     residual [shape of y]     added last
 *
 * A row's turn at one expert is a visit. Visits are sorted by expert, so that each chosen expert's weights
 * are read once, by one matmul, and no others at all. A row's results are added in the order of `chosen`. */
#include <math.h>

#include "gemm.h"

enum { X, CHOSEN, SHARES, GATE_UP, DOWN, GATE_UP_BIAS, DOWN_BIAS, RESIDUAL };

enum { CACHE_LINE = 64 };

typedef struct {
    Layer gate_up, down;
} Settings;

typedef struct {
    Gemm gemm;
    size_t first_task;
} Matmul;

/* One of the two layers, for all experts. */
typedef struct {
    const Layer *layer;
    const uint8_t *weights;
    const float *bias;
    int16_t *levels; /* [visits, row_size] */
    float *scales;   /* [visits] */
    float *y;        /* [visits, the layer's width] */
    Matmul *matmuls; /* one for each expert that has visits */
    size_t matmul_count;
} Stage;

typedef struct {
    const Isa *isa;
    size_t rows, k, visits, experts;
    size_t task_rows; /* while quantising or mixing */
    const float *x, *shares, *residual;
    const int32_t *chosen;
    size_t *starts; /* [experts + 1]: where each expert's visits start, once they are sorted */
    size_t *places; /* [rows, k]: where each visit then is */
    Stage gate_up, down;
    float *y;
} Mixture;

/* A counting sort. `starts` holds each expert's end, and falls to its start as the visits are placed. */
static Problem sort_visits(Mixture *m) {
    memset(m->starts, 0, (m->experts + 1) * sizeof *m->starts);
    for (size_t v = 0; v < m->visits; v++) {
        REQUIRE(m->chosen[v] >= 0 && (size_t)m->chosen[v] < m->experts, "there is no such expert");
        m->starts[m->chosen[v]]++;
    }
    for (size_t e = 0; e < m->experts; e++) m->starts[e + 1] += m->starts[e];
    for (size_t v = m->visits; v-- > 0;) m->places[v] = --m->starts[m->chosen[v]];
    return NULL;
}

/* Quantises each row once, and copies it to its other visits. */
static void scatter_task(void *shared, size_t task) {
    const Mixture *m = shared;
    const Stage *stage = &m->gate_up;
    const size_t inputs = stage->layer->packing.inputs, size = row_size(stage->layer);
    for (size_t r = task * m->task_rows; r < smaller((task + 1) * m->task_rows, m->rows); r++) {
        const size_t *places = m->places + r * m->k;
        int16_t *first = stage->levels + places[0] * size;
        const float scale = quantize_input(m->isa, stage->layer, m->x + r * inputs, NULL, NULL, first);
        for (size_t n = 0; n < m->k; n++) stage->scales[places[n]] = scale;
        for (size_t n = 1; n < m->k; n++)
            memcpy(stage->levels + places[n] * size, first, size * sizeof *first);
    }
}

static void quantize_gated_task(void *shared, size_t task) {
    const Mixture *m = shared;
    const Stage *stage = &m->down;
    const size_t inputs = stage->layer->packing.inputs, size = row_size(stage->layer);
    const size_t visits = m->task_rows * m->k;
    for (size_t v = task * visits; v < smaller((task + 1) * visits, m->visits); v++)
        stage->scales[v] = quantize_input(m->isa, stage->layer, m->gate_up.y + v * inputs, NULL, NULL,
                                          stage->levels + v * size);
}

static void multiply_task(void *shared, size_t task) {
    const Stage *stage = shared;
    size_t low = 0, high = stage->matmul_count;
    while (high - low > 1) {
        const size_t middle = (low + high) / 2;
        if (stage->matmuls[middle].first_task <= task) low = middle;
        else high = middle;
    }
    gemm_task(&stage->matmuls[low].gemm, task - stage->matmuls[low].first_task);
}

static Gemm gemm_for(const Mixture *m, const Stage *stage, size_t expert) {
    const Layer *layer = stage->layer;
    const size_t first = m->starts[expert], count = m->starts[expert + 1] - first;
    const float *bias = stage->bias ? stage->bias + expert * layer->packing.outputs : NULL;
    return (Gemm){.isa = m->isa,
                  .layer = layer,
                  .weights = stage->weights + expert * layer->packing.panels * layer->packing.panel_bytes,
                  .rows = {stage->levels + first * row_size(layer), stage->scales + first, count},
                  .gate_bias = layer->is_gated ? bias : NULL,
                  .bias = layer->is_gated ? NULL : bias,
                  .y = stage->y + first * width_of(layer)};
}

/* All experts' tasks go to the threads at once. */
static Problem multiply(const Call *call, const Mixture *m, Stage *stage) {
    size_t tasks = 0;
    for (size_t e = 0; e < m->experts; e++) {
        if (m->starts[e] == m->starts[e + 1]) continue;
        Matmul *matmul = &stage->matmuls[stage->matmul_count++];
        *matmul = (Matmul){gemm_for(m, stage, e), tasks};
        tasks += plan_gemm(&matmul->gemm);
    }
    return run_tasks(call, multiply_task, tasks, stage);
}

static void add_share(float *restrict y, const float *restrict result, float share, size_t width) {
    for (size_t i = 0; i < width; i++) y[i] += share * result[i];
}

static void mix_task(void *shared, size_t task) {
    const Mixture *m = shared;
    const size_t width = width_of(m->down.layer);
    for (size_t r = task * m->task_rows; r < smaller((task + 1) * m->task_rows, m->rows); r++) {
        float *y = memset(m->y + r * width, 0, width * sizeof *y);
        for (size_t v = r * m->k; v < (r + 1) * m->k; v++)
            add_share(y, m->down.y + m->places[v] * width, m->shares[v], width);
        if (m->residual) add_share(y, m->residual + r * width, 1, width);
    }
}

/* For a single row, only the two matmuls wake the other threads. */
static Problem run_stages(const Call *call, Mixture *m) {
    m->task_rows = rows_per_task(m->k * width_of(m->down.layer));
    const size_t tasks = ceil_div(m->rows, m->task_rows);
    Problem problem = sort_visits(m);
    if (!problem) problem = run_tasks(call, scatter_task, tasks, m);
    if (!problem) problem = multiply(call, m, &m->gate_up);
    if (!problem) problem = run_tasks(call, quantize_gated_task, tasks, m);
    if (!problem) problem = multiply(call, m, &m->down);
    if (!problem) problem = run_tasks(call, mix_task, tasks, m);
    return problem;
}

/* Takes the next bytes of `memory`, in whole cache lines. Without memory, it only counts them. */
static void *take(uint8_t *memory, size_t *used, size_t bytes) {
    const size_t start = *used;
    *used += ceil_div(bytes, CACHE_LINE) * CACHE_LINE;
    return memory ? memory + start : NULL;
}

static size_t lay_out(Mixture *m, uint8_t *memory) {
    size_t used = 0;
    m->starts = take(memory, &used, (m->experts + 1) * sizeof(size_t));
    m->places = take(memory, &used, m->visits * sizeof(size_t));
    Stage *stages[] = {&m->gate_up, &m->down};
    for (size_t n = 0; n < 2; n++) {
        Stage *stage = stages[n];
        stage->matmuls = take(memory, &used, smaller(m->experts, m->visits) * sizeof(Matmul));
        stage->scales = take(memory, &used, m->visits * sizeof(float));
        stage->levels = take(memory, &used, m->visits * row_size(stage->layer) * sizeof(int16_t));
        stage->y = take(memory, &used, m->visits * width_of(stage->layer) * sizeof(float));
    }
    return used;
}

static Problem read_stage(Tensor weights, Tensor bias, size_t experts, Stage *stage) {
    const Packing *packing = &stage->layer->packing;
    REQUIRE(weights.rank == 4 && extent(weights, 0) == experts &&
                is_packed((Tensor){.shape = weights.shape + 1, .rank = 3}, packing),
            "the weights do not match the attributes");
    REQUIRE(!bias.present || is_matrix(bias, experts, packing->outputs), "a bias must be [experts, outputs]");
    stage->weights = weights.data, stage->bias = bias.data;
    return NULL;
}

static Problem read_tensors(const Call *call, Mixture *m) {
    const Tensor x = input(call, X), chosen = input(call, CHOSEN), shares = input(call, SHARES);
    const Tensor gate_up = input(call, GATE_UP), residual = input(call, RESIDUAL);
    const size_t width = width_of(m->down.layer);
    REQUIRE(x.rank == 2 && extent(x, 1) == width, "x must be [rows, inputs]");
    REQUIRE(chosen.rank == 2 && extent(chosen, 0) == extent(x, 0) && extent(chosen, 1) > 0,
            "chosen must be [rows, k]");
    m->rows = extent(x, 0), m->k = extent(chosen, 1), m->visits = m->rows * m->k;
    REQUIRE(is_matrix(shares, m->rows, m->k), "shares must be like chosen");
    REQUIRE(!residual.present || is_matrix(residual, m->rows, width), "residual must be like y");
    m->x = x.data, m->chosen = chosen.data, m->shares = shares.data, m->residual = residual.data;
    m->experts = gate_up.rank ? extent(gate_up, 0) : 0;
    REQUIRE(output_matrix(call, m->rows, width, &m->y), "no memory for the output");
    Problem problem = read_stage(gate_up, input(call, GATE_UP_BIAS), m->experts, &m->gate_up);
    return problem ? problem : read_stage(input(call, DOWN), input(call, DOWN_BIAS), m->experts, &m->down);
}

static Problem compute(const void *settings, const Call *call) {
    const Settings *s = settings;
    Mixture m = {.isa = call->isa, .gate_up.layer = &s->gate_up, .down.layer = &s->down};
    Problem problem = read_tensors(call, &m);
    if (problem || m.rows == 0) return problem;

    uint8_t *scratch = borrow(call, lay_out(&m, NULL)); /* tens of megabytes for a prompt */
    REQUIRE(scratch, "out of memory");
    lay_out(&m, scratch);
    problem = run_stages(call, &m);
    give_back(call, scratch);
    return problem;
}

static Problem configure(void *settings, const Node *node) {
    Settings *s = settings;
    Layer *gate_up = &s->gate_up;
    Problem problem = configure_packing(&gate_up->packing, node);
    if (!problem) problem = read_activation(node, &gate_up->activation);
    if (problem) return problem;
    REQUIRE(gate_up->packing.outputs % (2 * PANEL) == 0, "each gated half must be whole panels");
    REQUIRE(!gate_up->packing.format.is_rotated || gate_up->packing.outputs % (2 * GROUP) == 0,
            "rotated weights must have whole groups");
    gate_up->is_gated = true;
    s->down.packing = packing_of(gate_up->packing.format, width_of(gate_up), gate_up->packing.inputs);

    const Clamp clamp = {float_attribute(node, "limit", INFINITY), float_attribute(node, "alpha", 1),
                         float_attribute(node, "beta", 0)};
    gate_up->clamp = clamp;
    gate_up->is_clamped = clamp.limit != INFINITY || clamp.alpha != 1 || clamp.beta != 0;
    REQUIRE(!gate_up->is_clamped || (gate_up->activation == SILU && clamp.limit > 0 && clamp.alpha > 0),
            "a clamped gate must be SiLU, with a positive limit and alpha");
    return NULL;
}

const Operator EXPERTS = {
    .name = "Experts",
    .inputs = {[X] = {FLOAT},
               [CHOSEN] = {INT32},
               [SHARES] = {FLOAT},
               [GATE_UP] = {UINT8},
               [DOWN] = {UINT8},
               [GATE_UP_BIAS] = {FLOAT, .optional = true},
               [DOWN_BIAS] = {FLOAT, .optional = true},
               [RESIDUAL] = {FLOAT, .optional = true}},
    .outputs = {{FLOAT}},
    .settings_size = sizeof(Settings),
    .configure = configure,
    .compute = compute,
};
