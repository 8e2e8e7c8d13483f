/* Inner loops that compilers vectorise well as they stand. Each instruction set inlines them into
 * functions of its own, and so gets its widest vectors and the same bits from one definition. */
#pragma once

#include "arithmetic.h"

#define SHARED static inline __attribute__((always_inline))

SHARED void apply_bounded_gate(Activation activation, const float *gate, const float *up, size_t count,
                               float *gated) {
    if (activation == SIGMOID)
        for (size_t i = 0; i < count; i++) gated[i] = sigmoid(gate[i]) * (up ? up[i] : 1.0f);
    else
        for (size_t i = 0; i < count; i++) gated[i] = tanh_of(gate[i]) * (up ? up[i] : 1.0f);
}

SHARED void cap_scores(float *scores, size_t count, float cap) {
    const float inverse = 1.0f / cap;
    for (size_t i = 0; i < count; i++) scores[i] = cap * tanh_of(scores[i] * inverse);
}

/* A loop over a strip. It is unrolled only once it is vectorised, which keeps its arrays in registers. */
#define EACH_COLUMN(j, width) _Pragma("GCC unroll 4") for (size_t j = 0; j < (width); j++)

SHARED float dot(const float *a, const float *b, size_t width) {
    float sums[STRIP] = {0}, total = 0;
    size_t i = 0;
    for (; i + STRIP <= width; i += STRIP) EACH_COLUMN(j, STRIP) sums[j] = fmaf(a[i + j], b[i + j], sums[j]);
    for (; i < width; i++) total = fmaf(a[i], b[i], total);
    for (size_t j = 0; j < STRIP; j += SUM_LANES) total += add_lanes(sums + j);
    return total;
}

/* Moves a strip to where it will be updated, and gives key . strip. */
SHARED void fetch_strip(const float *past, const float *key, size_t key_size, size_t width, float *strip,
                        float recalled[STRIP]) {
    if (past != strip) memcpy(strip, past, key_size * width * sizeof *strip);
    float sums[STRIP] = {0};
    for (size_t i = 0; i < key_size; i++, strip += width)
        EACH_COLUMN(j, width) sums[j] = fmaf(key[i], strip[j], sums[j]);
    EACH_COLUMN(j, width) recalled[j] = sums[j];
}

/* One pass writes a token to the strip, reads it with the query, and recalls what the next key finds. */
SHARED void update_strip(DeltaToken token, const float *next_key, size_t key_size, size_t column,
                         size_t width, float *strip, float recalled[STRIP]) {
    float change[STRIP], read[STRIP] = {0}, sums[STRIP] = {0};
    const float kept = token.decay * token.key_scale, rate = token.rate * token.key_scale;
    EACH_COLUMN(j, width) change[j] = rate * fmaf(-kept, recalled[j], token.value[column + j]);
    for (size_t i = 0; i < key_size; i++, strip += width) {
        const float key = token.key[i], query = token.query[i], next = next_key[i];
        EACH_COLUMN(j, width) {
            const float entry = strip[j] = fmaf(key, change[j], strip[j] * token.decay);
            read[j] = fmaf(query, entry, read[j]);
            sums[j] = fmaf(next, entry, sums[j]);
        }
    }
    EACH_COLUMN(j, width) recalled[j] = sums[j];
    EACH_COLUMN(j, width) token.output[column + j] = read[j] * token.query_scale;
}

SHARED void run_strip(const DeltaToken *tokens, size_t count, size_t key_size, size_t column, size_t width,
                      const float *past, float *state) {
    float recalled[STRIP], *strip = state + column * key_size;
    fetch_strip(past + column * key_size, tokens->key, key_size, width, strip, recalled);
    for (size_t t = 0; t < count; t++) {
        const float *next_key = tokens[smaller(t + 1, count - 1)].key;
        update_strip(tokens[t], next_key, key_size, column, width, strip, recalled);
    }
}

SHARED void run_delta_rule(const DeltaToken *tokens, size_t count, size_t key_size, size_t value_size,
                           const float *past, float *state) {
    size_t column = 0;
    for (; column + STRIP <= value_size; column += STRIP) /* a constant width keeps its sums in registers */
        run_strip(tokens, count, key_size, column, STRIP, past, state);
    if (column < value_size) run_strip(tokens, count, key_size, column, value_size % STRIP, past, state);
}
