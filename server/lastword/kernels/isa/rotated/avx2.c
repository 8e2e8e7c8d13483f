/* The 8-bit matmul with AVX2. Its multiplication of bytes saturates, and moving signs about to prevent that
 * costs more than it saves. So it multiplies int16s: a quad's even inputs, and then its odd ones. */
#include "rotated.h"

#ifdef __x86_64__
#define TARGET __attribute__((target("avx2,fma")))
typedef int16_t Level;
#include "avx.h"

INLINE void store_levels(Ints levels, Level *to) {
    _mm_storeu_si128((__m128i *)to, to_int16s(_mm256_shuffle_epi32((__m256i)levels, 0xd8)));
}

INLINE Words part_of(Words quads, size_t bits, size_t part) {
    return part ? (Words)_mm256_srli_epi16((__m256i)quads, 8) : quads & 0x00ff00ff;
}

INLINE Ints add_products(Ints exact, Words weights, Words inputs) {
    const __m256i products = _mm256_madd_epi16((__m256i)weights, (__m256i)inputs);
    /* Given a plain addition, the compiler regroups these sums, which runs it out of registers. */
    __asm__("vpaddd %1, %0, %0" : "+x"(exact) : "x"(products));
    return exact;
}

const RotatedLoops AVX2_ROTATED = {quantize_row, gemm};
#endif
