/* The 8-bit matmul with AVX-512 and VNNI, where one instruction does a quad for a whole panel. */
#include "rotated.h"

#ifdef __x86_64__
#include <immintrin.h>

#define TARGET __attribute__((target("avx2,fma,avx512f,avx512bw,avx512dq,avx512vl,avx512vnni")))
enum { LANES = 16, TILE_ROWS = 8, TILE_PANELS = 2 };
typedef int8_t Level;
#include "vectors.h"

INLINE Floats fused(Floats a, Floats b, Floats c) { return _mm512_fmadd_ps(a, b, c); }

INLINE Ints exchange(Ints lanes, size_t distance) {
    const __m512i v = (__m512i)lanes;
    if (distance == 1) return (Ints)_mm512_shuffle_epi32(v, 0xb1);
    if (distance == 2) return (Ints)_mm512_shuffle_epi32(v, 0x4e);
    return (Ints)(distance == 4 ? _mm512_shuffle_i32x4(v, v, 0xb1) : _mm512_shuffle_i32x4(v, v, 0x4e));
}

INLINE Ints greater(Ints a, Ints b) { return (Ints)_mm512_max_epi32((__m512i)a, (__m512i)b); }

INLINE void store_levels(Ints levels, Level *to) {
    _mm_storeu_si128((__m128i *)to, _mm512_cvtepi32_epi8((__m512i)levels));
}

INLINE Floats load_scales(const uint8_t *bfloat16s) {
    return (Floats)((Words)_mm512_cvtepu16_epi32(_mm256_loadu_si256((const __m256i *)bfloat16s)) << 16);
}

INLINE Words part_of(Words quads, size_t bits, size_t part) { return quads; }

INLINE Ints uncentered(Ints levels, size_t bits) { return levels; }

INLINE Ints add_products(Ints exact, Words weights, Words inputs) {
    exact = (Ints)_mm512_dpbusd_epi32((__m512i)exact, (__m512i)weights, (__m512i)inputs);
    __asm__("" : "+v"(exact)); /* or the compiler copies the sums from register to register */
    return exact;
}

const RotatedLoops AVX512_ROTATED = {quantize_row, gemm};
#endif
