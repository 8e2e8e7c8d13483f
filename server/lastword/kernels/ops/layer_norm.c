/* LayerNorm: each row of x [rows, width] is brought to a mean of 0 and a variance of 1, then multiplied by
 * gain [width] and added to bias [width]. Unlike the stock kernel's, its bits are the same on any CPU. */
#include <math.h>

#include "../isa/arithmetic.h"
#include "../ort/operator.h"

enum { X, GAIN, BIAS };

enum { ROWS_PER_TASK = 16 };

typedef struct {
    const Isa *isa;
    float epsilon;
    size_t rows, width;
    const float *x, *gain, *bias;
    float *y;
} Norm;

static float mean_of(const float *row, size_t width) {
    float sums[STRIP] = {0}, total = 0;
    size_t i = 0;
    for (; i + STRIP <= width; i += STRIP)
        for (size_t j = 0; j < STRIP; j++) sums[j] += row[i + j];
    for (; i < width; i++) total += row[i];
    for (size_t j = 0; j < STRIP; j += SUM_LANES) total += add_lanes(sums + j);
    return total / (float)width;
}

/* Squaring only what is left after the mean keeps the variance exact where the mean is large. */
static void normalize(const Norm *n, const float *restrict x, float *restrict y) {
    const float mean = mean_of(x, n->width);
    for (size_t i = 0; i < n->width; i++) y[i] = x[i] - mean;
    float squares;
    n->isa->dot_rows(y, y, 1, n->width, &squares);
    const float scale = 1.0f / sqrtf(squares / (float)n->width + n->epsilon);
    for (size_t i = 0; i < n->width; i++) y[i] = y[i] * scale * n->gain[i] + n->bias[i];
}

static void normalize_task(void *shared, size_t task) {
    const Norm *n = shared;
    for (size_t r = task * ROWS_PER_TASK; r < smaller((task + 1) * ROWS_PER_TASK, n->rows); r++)
        normalize(n, n->x + r * n->width, n->y + r * n->width);
}

static Problem compute(const void *settings, const Call *call) {
    const Tensor x = input(call, X), gain = input(call, GAIN), bias = input(call, BIAS);
    REQUIRE(x.rank == 2, "x must be [rows, width]");
    Norm n = {call->isa, *(const float *)settings, extent(x, 0), extent(x, 1), x.data, gain.data, bias.data};
    REQUIRE(is_vector(gain, n.width) && is_vector(bias, n.width), "gain and bias must be [width]");
    REQUIRE(output_matrix(call, n.rows, n.width, &n.y), "no memory for the output");
    return run_tasks(call, normalize_task, ceil_div(n.rows, ROWS_PER_TASK), &n);
}

static Problem configure(void *settings, const Node *node) {
    *(float *)settings = float_attribute(node, "epsilon", 1e-5f);
    return NULL;
}

const Operator LAYER_NORM = {
    .name = "LayerNorm",
    .inputs = {[X] = {FLOAT}, [GAIN] = {FLOAT}, [BIAS] = {FLOAT}},
    .outputs = {{FLOAT}},
    .settings_size = sizeof(float),
    .configure = configure,
    .compute = compute,
};
