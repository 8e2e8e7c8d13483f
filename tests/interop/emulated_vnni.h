/* Goes before a file that uses AVX-512 or AVX-VNNI, so that it runs on AVX2. */
#include <cpuid.h>
#include <math.h>
#include <pthread.h>

#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>

/* SIMDe lacks these two. */
#define _mm256_dpbusd_avx_epi32 simde_mm256_dpbusd_epi32
typedef int32_t Int32s __attribute__((vector_size(64)));
typedef int8_t Int8s __attribute__((vector_size(16)));
#define _mm512_cvtepi32_epi8(lanes) ((__m128i)__builtin_convertvector((Int32s)(lanes), Int8s))

#define target(instruction_sets) unused
#define __asm__(...)
