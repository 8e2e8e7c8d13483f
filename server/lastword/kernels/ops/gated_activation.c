/* GatedActivation: x [rows, 2 * width], a gate and then what it lets through, gives
 * activation(gate) * up as [rows, width]. Linear does the same where it gives x itself.
 *
 * Activation: x of any shape gives activation(x). Stock kernels may round a number differently by
 * its place in the batch. */
#include "../ort/operator.h"

enum { FLOATS_PER_TASK = 16384 };

typedef struct {
    const Isa *isa;
    Activation activation;
    size_t rows, width;
    const float *x;
    float *y;
} Gating;

static void gate_task(void *shared, size_t task) {
    const Gating *g = shared;
    const size_t rows = rows_per_task(g->width);
    for (size_t r = task * rows; r < smaller((task + 1) * rows, g->rows); r++) {
        const float *gate = g->x + r * 2 * g->width;
        g->isa->apply_gate(g->activation, gate, gate + g->width, g->width, g->y + r * g->width);
    }
}

static Problem compute(const void *settings, const Call *call) {
    const Tensor x = input(call, 0);
    REQUIRE(x.rank == 2 && extent(x, 1) > 0 && extent(x, 1) % 2 == 0, "x must be [rows, 2 * width]");
    Gating g = {call->isa, *(const Activation *)settings, extent(x, 0), extent(x, 1) / 2, x.data};
    REQUIRE(output_matrix(call, g.rows, g.width, &g.y), "no memory for the output");
    return run_tasks(call, gate_task, ceil_div(g.rows, rows_per_task(g.width)), &g);
}

static Problem configure(void *settings, const Node *node) { return read_activation(node, settings); }

const Operator GATED_ACTIVATION = {
    .name = "GatedActivation",
    .inputs = {{FLOAT}},
    .outputs = {{FLOAT}},
    .settings_size = sizeof(Activation),
    .configure = configure,
    .compute = compute,
};

static void activate_task(void *shared, size_t task) {
    const Gating *g = shared;
    const size_t first = task * FLOATS_PER_TASK, count = smaller(FLOATS_PER_TASK, g->width - first);
    g->isa->apply_gate(g->activation, g->x + first, NULL, count, g->y + first);
}

static Problem compute_ungated(const void *settings, const Call *call) {
    const Tensor x = input(call, 0);
    void *y = NULL;
    REQUIRE(output(call, 0, x.shape, x.rank, &y), "no memory for the output");
    Gating g = {call->isa, *(const Activation *)settings, .width = 1, .x = x.data, .y = y};
    for (size_t axis = 0; axis < x.rank; axis++) g.width *= extent(x, axis);
    return run_tasks(call, activate_task, ceil_div(g.width, FLOATS_PER_TASK), &g);
}

const Operator ACTIVATION = {
    .name = "Activation",
    .inputs = {{FLOAT}},
    .outputs = {{FLOAT}},
    .settings_size = sizeof(Activation),
    .configure = configure,
    .compute = compute_ungated,
};
