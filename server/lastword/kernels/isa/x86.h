/* What avx2.c and avx512.c share. */
#pragma once

#include <immintrin.h>

#include "arithmetic.h"

#define AVX2 static __attribute__((target("avx2,fma")))
#define AVX2_INLINE AVX2 inline __attribute__((always_inline))

AVX2_INLINE float add_vector(__m256 lanes) { /* in the order of add_lanes */
    __m128 four = _mm_add_ps(_mm256_castps256_ps128(lanes), _mm256_extractf128_ps(lanes, 1));
    __m128 two = _mm_add_ps(four, _mm_movehl_ps(four, four));
    return _mm_cvtss_f32(_mm_add_ss(two, _mm_movehdup_ps(two)));
}

AVX2_INLINE float l2_norm(const float *vector, size_t width) {
    __m256 sums = _mm256_setzero_ps();
    for (size_t i = 0; i < width; i += 8)
        sums = _mm256_fmadd_ps(_mm256_loadu_ps(vector + i), _mm256_loadu_ps(vector + i), sums);
    return l2_norm_from(add_vector(sums));
}

/* Two neighbouring inputs, as one lane. */
static inline int32_t pair_from(const int16_t *inputs) {
    int32_t pair;
    memcpy(&pair, inputs, sizeof pair);
    return pair;
}

/* The next panel is fetched a share per tile, so that memory works while the cores do: `step` bytes
 * more of each plane for each pair used from it. The address is an integer because rounding may carry
 * it past the end. */
typedef struct {
    const uint8_t *headers;
    uintptr_t levels;
    size_t step;
} Prefetch;

static inline Prefetch prefetch_over(size_t tiles, Panel next) {
    return (Prefetch){next.headers, (uintptr_t)next.levels, ceil_div(pair_bytes(next.format), tiles)};
}
