/* The inner loops in plain C. They define the results; isa.h says what each one does. */
#include "shared_loops.h"

static float to_levels(const float *row, size_t width, float norm, int16_t *quantized) {
    const float scale = scale_for(norm);
    if (scale > 0) {
        float inverse = 1.0f / scale;
        for (size_t i = 0; i < width; i++) quantized[i] = (int16_t)rintf(row[i] * inverse);
    } else {
        memset(quantized, 0, width * sizeof *quantized);
    }
    return scale;
}

static float quantize_row(const float *row, size_t width, int16_t *quantized) {
    return to_levels(row, width, largest_magnitude(row, width), quantized);
}

static float quantize_vector(const float *vector, size_t width, int16_t *quantized) {
    float lanes[SUM_LANES] = {0};
    for (size_t i = 0; i < width; i += SUM_LANES)
        EACH(lane, SUM_LANES) lanes[lane] = fmaf(vector[i + lane], vector[i + lane], lanes[lane]);
    return to_levels(vector, width, l2_norm_from(add_lanes(lanes)), quantized);
}

/* Each input of a pair has its own sums, in the order of the levels, so that compilers vectorise this.
 * They are unsigned so that they may wrap, as those of a cache's unused slots do. */
typedef uint32_t Products[2 * PANEL];

static inline void add_pair(const int16_t *levels, const int16_t inputs[2], Products products) {
    int16_t repeated[2 * PANEL];
    for (size_t o = 0; o < PANEL; o++) memcpy(repeated + 2 * o, inputs, 2 * sizeof *inputs);
    for (size_t b = 0; b < 2 * PANEL; b++) products[b] += (uint32_t)(levels[b] * repeated[b]);
}

static inline int32_t sum_for(const Products products, size_t output) {
    return (int32_t)(products[2 * output] + products[2 * output + 1]);
}

static inline void widen(const uint8_t *packed, size_t bits, int16_t *restrict levels) {
    if (bits == 16) memcpy(levels, packed, 2 * PANEL * sizeof *levels);
    else if (bits == 8)
        for (size_t b = 0; b < 2 * PANEL; b++) levels[b] = (int8_t)packed[b];
    else
        for (size_t b = 0; b < PANEL; b++) levels[b] = packed[b] & 15, levels[PANEL + b] = packed[b] >> 4;
}

/* Integer sums are exact, so it changes nothing to do this once and not for every level. */
static void subtract_zero_points(const int8_t *zero_points, size_t size, const int16_t *inputs,
                                 int32_t exact[PANEL]) {
    int32_t total = 0;
    for (size_t i = 0; i < size; i++) total += inputs[i];
    for (size_t o = 0; o < PANEL; o++) exact[o] -= zero_points[o] * total;
}

static void add_group(Panel panel, size_t group, const int16_t *inputs, float sums[PANEL]) {
    const Format format = panel.format;
    const uint8_t *header = panel.headers + group * header_bytes(format);
    Products products = {0};
    for (size_t i = 0; i < format.group_size; i += 2) {
        int16_t levels[2 * PANEL];
        widen(pair_at(panel, group * format.group_size + i), format.bits, levels);
        if (is_fp4(format))
            for (size_t b = 0; b < 2 * PANEL; b++) levels[b] = (int16_t)(FP4_LEVELS[levels[b]] - FP4_ZERO);
        add_pair(levels, inputs + i, products);
    }
    int32_t exact[PANEL];
    for (size_t o = 0; o < PANEL; o++) exact[o] = sum_for(products, o);
    if (format.has_zero_points)
        subtract_zero_points((const int8_t *)header + SCALE_BYTES, format.group_size, inputs, exact);

    float scales[PANEL];
    memcpy(scales, header, sizeof scales);
    for (size_t o = 0; o < PANEL; o++) sums[o] = fmaf((float)exact[o], scales[o], sums[o]);
}

static void multiply_panel(Panel panel, Rows rows, Sums sums) {
    const int16_t *inputs = rows.levels;
    memset(sums, 0, rows.count * sizeof *sums);
    for (size_t r = 0; r < rows.count; r++) {
        for (size_t g = 0; g < panel.groups; g++, inputs += panel.format.group_size)
            add_group(panel, g, inputs, sums[r]);
        for (size_t o = 0; o < PANEL; o++) sums[r][o] *= rows.scales[r];
    }
}

static void gemm(const Panel panels[4], Rows rows, Sums sums[2]) {
    for (size_t p = 0; p < 2; p++) multiply_panel(panels[p], rows, sums[p]);
}

/* Both halves of attention are this product. */
static void add_products(const int16_t *factors, size_t count, const int16_t *levels, Products products) {
    for (size_t i = 0; i < count; i += 2) add_pair(levels + i * PANEL, factors + i, products);
}

static void score_keys(Rows queries, size_t width, Blocks keys, size_t block_count, float *scores,
                       size_t stride) {
    for (size_t b = 0; b < block_count; b++, scores += BLOCK_TOKENS)
        for (size_t q = 0; q < queries.count; q++) {
            Products products = {0};
            add_products(queries.levels + q * width, width, keys[b]->levels, products);
            for (size_t t = 0; t < BLOCK_TOKENS; t++)
                scores[q * stride + t] = (float)sum_for(products, t) * keys[b]->scales[t] * queries.scales[q];
        }
}

static float exponentiate(float *scores, size_t count) {
    float largest = -INFINITY, lanes[SUM_LANES] = {0};
    for (size_t i = 0; i < count; i++) largest = fmaxf(scores[i], largest);
    for (size_t i = 0; i < count; i++) scores[i] = exp_nonpositive(scores[i] - largest);
    memset(scores + count, 0, SUM_LANES * sizeof *scores);
    for (size_t i = 0; i < count; i += SUM_LANES) EACH(lane, SUM_LANES) lanes[lane] += scores[i + lane];
    return add_lanes(lanes);
}

/* Each weight takes on its value's scale, so that what is left to sum is integers. */
static float quantize_weights(const float *weights, Blocks values, size_t block_count, int16_t *quantized) {
    float scaled[RUN_TOKENS], lanes[SUM_LANES] = {0};
    const size_t count = block_count * BLOCK_TOKENS;
    for (size_t t = 0; t < count; t++)
        scaled[t] = weights[t] == 0 ? 0.0f : weights[t] * values[t / BLOCK_TOKENS]->scales[t % BLOCK_TOKENS];
    for (size_t t = 0; t < count; t += SUM_LANES) EACH(lane, SUM_LANES) lanes[lane] += scaled[t + lane];
    return to_levels(scaled, count, add_lanes(lanes), quantized);
}

static void mix_values(const float *weights, size_t stride, size_t query_count, Blocks values,
                       size_t block_count, size_t width, float *mixed) {
    for (size_t q = 0; q < query_count; q++, mixed += width) {
        int16_t levels[RUN_TOKENS];
        const float scale = quantize_weights(weights + q * stride, values, block_count, levels);
        for (size_t d = 0; d < width; d += SLICE) {
            Products products = {0};
            for (size_t b = 0; b < block_count; b++)
                add_products(levels + b * BLOCK_TOKENS, BLOCK_TOKENS, values[b]->levels + value_index(0, d),
                             products);
            for (size_t o = 0; o < SLICE; o++)
                mixed[d + o] = fmaf((float)sum_for(products, o), scale, mixed[d + o]);
        }
    }
}

static inline void gate_as(Activation activation, const float *gate, const float *up, size_t count,
                           float *gated) {
    for (size_t i = 0; i < count; i++) gated[i] = activate(activation, gate[i]) * (up ? up[i] : 1.0f);
}

/* A loop can be vectorised only if its activation is a constant. */
static void apply_gate(Activation activation, const float *gate, const float *up, size_t count,
                       float *gated) {
    if (is_bounded(activation)) apply_bounded_gate(activation, gate, up, count, gated);
    else if (activation == SILU) gate_as(SILU, gate, up, count, gated);
    else if (activation == GELU_TANH) gate_as(GELU_TANH, gate, up, count, gated);
    else gate_as(GELU, gate, up, count, gated);
}

static void soft_cap(float *scores, size_t count, float cap) { cap_scores(scores, count, cap); }

static void dot_rows(const float *row, const float *weights, size_t count, size_t width, float *products) {
    for (size_t n = 0; n < count; n++) products[n] = dot(row, weights + n * width, width);
}

static void delta_rule(const DeltaToken *tokens, size_t count, size_t key_size, size_t value_size,
                       const float *past, float *state) {
    run_delta_rule(tokens, count, key_size, value_size, past, state);
}

const Isa *portable_isa(void) {
    static const Isa isa = {
        .rotated = &PORTABLE_ROTATED,
        .quantize_row = quantize_row,
        .gemm = gemm,
        .quantize_vector = quantize_vector,
        .score_keys = score_keys,
        .exponentiate = exponentiate,
        .mix_values = mix_values,
        .apply_gate = apply_gate,
        .soft_cap = soft_cap,
        .dot_rows = dot_rows,
        .delta_rule = delta_rule,
    };
    return &isa;
}
