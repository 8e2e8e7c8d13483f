/* Arm's NEON with sdot: the portable loops, which compilers vectorise, but for the 8-bit matmul. */
#include "rotated.h"

#if !defined(__aarch64__) || !(defined(__ARM_FEATURE_DOTPROD) || defined(__linux__))
const Isa *neon_isa(void) { return NULL; }
#else
#include <arm_neon.h>
#include <pthread.h>

#ifdef __ARM_FEATURE_DOTPROD
#define TARGET
static bool has_sdot(void) { return true; }
#else
#include <sys/auxv.h>
#define TARGET __attribute__((target("arch=armv8.2-a+dotprod")))
static bool has_sdot(void) { return getauxval(AT_HWCAP) & HWCAP_ASIMDDP; }
#endif

enum { LANES = 4, TILE_ROWS = 4, TILE_PANELS = 1 };
typedef int8_t Level;
#include "vectors.h"

INLINE Floats fused(Floats a, Floats b, Floats c) { return vfmaq_f32(c, a, b); }

INLINE Ints exchange(Ints lanes, size_t distance) {
    return distance == 1 ? vrev64q_s32(lanes) : vextq_s32(lanes, lanes, 2);
}

INLINE Ints greater(Ints a, Ints b) { return vmaxq_s32(a, b); }

INLINE void store_levels(Ints levels, Level *to) {
    const int16x4_t halves = vmovn_s32(levels);
    const int8x8_t bytes = vmovn_s16(vcombine_s16(halves, halves));
    memcpy(to, &bytes, LANES);
}

INLINE Floats load_scales(const uint8_t *bfloat16s) {
    return (Floats)vshll_n_u16(vreinterpret_u16_u8(vld1_u8(bfloat16s)), 16);
}

INLINE Words part_of(Words quads, size_t bits, size_t part) {
    return (Words)vsubq_u8((uint8x16_t)quads, vdupq_n_u8((uint8_t)middle_level(bits)));
}

INLINE Ints uncentered(Ints levels, size_t bits) { return (Ints){0}; }

INLINE Ints add_products(Ints exact, Words weights, Words inputs) {
    return vdotq_s32(exact, (int8x16_t)weights, (int8x16_t)inputs);
}

const RotatedLoops NEON_ROTATED = {quantize_row, gemm};

static Isa isa;

static void detect(void) {
    if (has_sdot()) isa = *portable_isa(), isa.rotated = &NEON_ROTATED;
}

const Isa *neon_isa(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, detect);
    return isa.rotated ? &isa : NULL;
}
#endif
