/* What avx2.c and avxvnni.c share. */
#pragma once

#include <immintrin.h>

enum { LANES = 8, TILE_ROWS = 4, TILE_PANELS = 1 };
#include "vectors.h"

INLINE Floats fused(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }

INLINE Ints exchange(Ints lanes, size_t distance) {
    const __m256i v = (__m256i)lanes;
    if (distance == 4) return (Ints)_mm256_permute2x128_si256(v, v, 1);
    return (Ints)(distance == 1 ? _mm256_shuffle_epi32(v, 0xb1) : _mm256_shuffle_epi32(v, 0x4e));
}

INLINE Ints greater(Ints a, Ints b) { return (Ints)_mm256_max_epi32((__m256i)a, (__m256i)b); }

INLINE Floats load_scales(const uint8_t *bfloat16s) {
    return (Floats)((Words)_mm256_cvtepu16_epi32(_mm_loadu_si128((const __m128i *)bfloat16s)) << 16);
}

INLINE __m128i to_int16s(__m256i levels) {
    return _mm_packs_epi32(_mm256_castsi256_si128(levels), _mm256_extracti128_si256(levels, 1));
}
