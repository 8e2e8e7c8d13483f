/* AVX-VNNI, as in Intel's desktop CPUs since Alder Lake: AVX2's loops, but for the 8-bit matmul. */
#include "rotated.h"

#if !defined(__x86_64__) || !__has_include(<avxvnniintrin.h>)
const Isa *avxvnni_isa(void) { return NULL; }
#else
#include <cpuid.h>
#include <pthread.h>

#define TARGET __attribute__((target("avx2,fma,avxvnni")))
typedef int8_t Level;
#include "avx.h"

INLINE void store_levels(Ints levels, Level *to) {
    const __m128i halves = to_int16s((__m256i)levels);
    _mm_storel_epi64((__m128i *)to, _mm_packs_epi16(halves, halves));
}

INLINE Words part_of(Words quads, size_t bits, size_t part) { return quads; }

INLINE Ints uncentered(Ints levels, size_t bits) { return levels; }

INLINE Ints add_products(Ints exact, Words weights, Words inputs) {
    exact = (Ints)_mm256_dpbusd_avx_epi32((__m256i)exact, (__m256i)weights, (__m256i)inputs);
    __asm__("" : "+x"(exact)); /* or the compiler copies the sums from register to register */
    return exact;
}

const RotatedLoops AVXVNNI_ROTATED = {quantize_row, gemm};

static Isa isa;

static void detect(void) {
    unsigned features, others;
    if (avx2_isa() && __get_cpuid_count(7, 1, &features, &others, &others, &others) && features & bit_AVXVNNI)
        isa = *avx2_isa(), isa.rotated = &AVXVNNI_ROTATED;
}

const Isa *avxvnni_isa(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, detect);
    return isa.rotated ? &isa : NULL;
}
#endif
