/* Cuts a matmul into blocks of rows and pairs of panels; gemm.h says what it computes. */
#include "gemm.h"

#include "../isa/arithmetic.h"

enum {
    BYTES_PER_TASK = 32768, /* of weights: small tasks let one thread make up for a stalled one */
    ENOUGH_TASKS = 64,      /* a small matrix gets smaller ones, or many threads would have none */
};

float quantize_input(const Isa *isa, const Layer *layer, const float *row, const float *gain,
                     float *restrict scratch, int16_t *levels) {
    const Packing *packing = &layer->packing;
    if (packing->format.is_rotated) {
        isa->rotated->quantize_row(row, gain, packing->groups, packing->format.bits, levels);
        return 1;
    }
    for (size_t i = 0; gain && i < packing->inputs; i++) scratch[i] = row[i] * gain[i];
    memset(levels + packing->inputs, 0, (row_size(layer) - packing->inputs) * sizeof *levels);
    return isa->quantize_row(gain ? scratch : row, packing->inputs, levels);
}

/* Panels are multiplied in pairs. A gated strip needs one from each half, and other strips one each. */
static Panel nth_panel(const Gemm *p, size_t n) {
    const Packing *packing = &p->layer->packing;
    const size_t index = p->layer->is_gated ? n / 2 + n % 2 * packing->panels / 2 : n;
    return panel_at(packing, p->weights, smaller(index, packing->panels - 1));
}

/* Left to itself the compiler adds a strip's floats one by one, or copies them with a slow string move. */
typedef float Four __attribute__((vector_size(16), aligned(4), may_alias));

static inline void add_to(float *restrict sums, const float *restrict terms, size_t count) {
    if (count == PANEL) EACH(i, PANEL / 4) ((Four *)sums)[i] += ((const Four *)terms)[i];
    else for (size_t i = 0; i < count; i++) sums[i] += terms[i];
}

static inline void copy_to(float *restrict to, const float *restrict from, size_t count) {
    if (count == PANEL) EACH(i, PANEL / 4) ((Four *)to)[i] = ((const Four *)from)[i];
    else memcpy(to, from, count * sizeof *to);
}

/* g * sigmoid(alpha * g) is SiLU(alpha * g) / alpha. Unlike fminf, these comparisons keep a NaN. */
static void clamp_gate(Clamp clamp, float *restrict gate, float *restrict up, size_t count) {
    for (size_t i = 0; i < count; i++) {
        const float capped = up[i] > clamp.limit ? clamp.limit : up[i];
        up[i] = ((capped < -clamp.limit ? -clamp.limit : capped) + clamp.beta) / clamp.alpha;
        gate[i] = (gate[i] > clamp.limit ? clamp.limit : gate[i]) * clamp.alpha;
    }
}

static void gate_strip(const Gemm *p, size_t row_count, size_t column, Sums sums[2]) {
    const Layer *layer = p->layer;
    for (size_t r = 0; p->gate_bias && r < row_count; r++)
        for (size_t o = 0; o < PANEL; o++)
            EACH(half, 2) sums[half][r][o] += p->gate_bias[2 * (column + o) + half];
    float *gate = (float *)sums[0], *up = (float *)sums[1];
    if (layer->is_clamped) clamp_gate(layer->clamp, gate, up, row_count * PANEL);
    p->isa->apply_gate(layer->activation, gate, up, row_count * PANEL, gate);
}

static inline void finish_strip(const Gemm *p, size_t first_row, size_t row_count, size_t column,
                                size_t columns, Sums sums) {
    const Layer *layer = p->layer;
    const size_t width = width_of(layer);
    for (size_t r = 0; p->bias && r < row_count; r++) add_to(sums[r], p->bias + column, columns);
    if (layer->is_activated)
        p->isa->apply_gate(layer->activation, (float *)sums, NULL, row_count * PANEL, (float *)sums);
    for (size_t r = 0; r < row_count; r++) {
        const size_t at = (first_row + r) * width + column;
        if (p->residual) add_to(sums[r], p->residual + at, columns);
        copy_to(p->y + at, sums[r], columns);
    }
}

static void compute_panel_pair(const Gemm *p, size_t first_row, size_t pair) {
    const Layer *layer = p->layer;
    const Rows rows = {p->rows.levels + first_row * row_size(layer), p->rows.scales + first_row,
                       smaller(p->block_rows, p->rows.count - first_row)};
    const size_t width = width_of(layer), span = layer->is_gated ? PANEL : 2 * PANEL;
    const size_t begin = pair * span, end = smaller(begin + span, width);
    for (size_t r = first_row; r < first_row + rows.count; r++) /* or each store would wait for memory */
        for (size_t column = begin; column < end; column += PANEL) {
            __builtin_prefetch(p->y + r * width + column, 1);
            if (p->residual) __builtin_prefetch(p->residual + r * width + column);
        }

    Panel panels[4];
    EACH(n, 4) panels[n] = nth_panel(p, 2 * pair + n);
    _Alignas(64) Sums sums[2];
    (layer->packing.format.is_rotated ? p->isa->rotated->gemm : p->isa->gemm)(panels, rows, sums);
    if (layer->is_gated) gate_strip(p, rows.count, begin, sums);

    for (size_t column = begin, n = 0; column < end; column += PANEL, n++)
        finish_strip(p, first_row, rows.count, column, smaller(end - column, PANEL), sums[n]);
}

size_t plan_gemm(Gemm *p) {
    const Packing *packing = &p->layer->packing;
    const size_t rows = p->rows.count;
    p->block_rows = ceil_div(rows, ceil_div(rows, BLOCK_ROWS) * ROW_TILE) * ROW_TILE; /* equal blocks */
    const size_t blocks = ceil_div(rows, p->block_rows), pairs = ceil_div(packing->panels, 2);
    const size_t most = larger(blocks * pairs / ENOUGH_TASKS, 1);
    p->pairs_per_task = smaller(ceil_div(BYTES_PER_TASK, 2 * packing->panel_bytes), most);
    p->tasks_per_block = ceil_div(pairs, p->pairs_per_task);
    return blocks * p->tasks_per_block;
}

void gemm_task(void *gemm, size_t task) {
    const Gemm *p = gemm;
    const size_t first = task % p->tasks_per_block * p->pairs_per_task;
    const size_t end = smaller(first + p->pairs_per_task, ceil_div(p->layer->packing.panels, 2));
    for (size_t pair = first; pair < end; pair++)
        compute_panel_pair(p, task / p->tasks_per_block * p->block_rows, pair);
}
