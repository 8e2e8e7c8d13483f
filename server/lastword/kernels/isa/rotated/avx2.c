/* The 8-bit matmul with AVX2. Its multiplication of bytes saturates, and moving signs about to prevent that
 * costs more than it saves. So it multiplies int16s, and widens only half of the weights to get them:
 *
 *     w0 * x0 + w1 * x1 = (w0 + 256 * w1) * x0 + w1 * (x1 - 256 * x0)
 *
 * The first factor is two weights as they lie in memory, and the last still fits. */
#include "rotated.h"

#ifdef __x86_64__
#define TARGET __attribute__((target("avx2,fma")))
typedef int16_t Level;
#include "avx.h"

INLINE void store_levels(Ints levels, Level *to) {
    levels -= (Ints)_mm256_slli_epi64((__m256i)(levels * 256), 32);
    _mm_storeu_si128((__m128i *)to, to_int16s(_mm256_shuffle_epi32((__m256i)levels, 0xd8)));
}

INLINE Words part_of(Words quads, size_t bits, size_t part) {
    if (bits == 8) quads ^= ODD_TOP_BITS; /* which undoes the unpacking, so that neither is compiled */
    return part ? (Words)_mm256_srai_epi16((__m256i)quads, 8) : quads;
}

INLINE Ints uncentered(Ints levels, size_t bits) {
    return bits == 8 ? levels & (Ints){-1, 0, -1, 0, -1, 0, -1, 0} : levels;
}

INLINE Ints add_products(Ints exact, Words weights, Words inputs) {
    const __m256i products = _mm256_madd_epi16((__m256i)weights, (__m256i)inputs);
    /* Given a plain addition, the compiler regroups these sums, which runs it out of registers. */
    __asm__("vpaddd %1, %0, %0" : "+x"(exact) : "x"(products));
    return exact;
}

const RotatedLoops AVX2_ROTATED = {quantize_row, gemm};
#endif
