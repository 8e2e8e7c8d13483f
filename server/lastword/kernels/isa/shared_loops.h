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
