/* The inner loops, which each instruction set implements.
 *
 * portable.c defines the results, and every other implementation gives the same bits. That takes
 * three rules: float sums run in the order that portable.c shows, each fused multiply-add is
 * written out, and the compiler adds none of its own (-ffp-contract=off). A loop that needs no
 * intrinsics is written once, in shared_loops.h. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

/* Every instruction set, the fastest first. To add one, name it here and write NAME_isa(), which gives
 * its Isa, or NULL where the CPU lacks it. */
#define INSTRUCTION_SETS(X) X(avx512) X(avxvnni) X(avx2) X(neon) X(portable)

#define EXPORT __attribute__((visibility("default")))

enum {
    PANEL = 16,        /* outputs of a linear layer that are packed together */
    PLANES = 4,        /* places in memory over which a panel is spread */
    BLOCK_ROWS = 64,   /* rows that are multiplied in one call: they stay in the second-level cache */
    ROW_TILE = 4,      /* rows that go through a panel at once, or twice that with AVX-512 */
    BLOCK_TOKENS = 16, /* tokens in a cache block */
    QUERY_TILE = 6,    /* queries that go through a cache block at once */
    SLICE = 16,        /* dimensions of a value that are mixed at once */
    RUN_BLOCKS = 4,    /* blocks over which attention's weights share a scale */
    LOOKAHEAD = 4,     /* blocks of the cache that are fetched ahead */
    SUM_LANES = 8,     /* partial sums of a softmax or a norm */
    STRIP = 32,        /* columns of a recurrent state, or of a float product, that go at once */
    RUN_TOKENS = RUN_BLOCKS * BLOCK_TOKENS,
};

_Static_assert(BLOCK_TOKENS == PANEL && SLICE == PANEL, "attention uses the linear layers' inner loop");

static inline size_t smaller(size_t a, size_t b) { return a < b ? a : b; }
static inline size_t larger(size_t a, size_t b) { return a > b ? a : b; }
static inline size_t ceil_div(size_t a, size_t b) { return (a + b - 1) / b; }

/* A matrix is a header for each group of each panel, and then the levels:
 *
 *     struct { float scales[PANEL]; int8 zero_points[PANEL]; } headers[panels][groups]
 *     Pair levels[PLANES][panels][groups][group_size / 2 / PLANES]
 *
 * A weight is (level - zero point) * scale. Zero points may be absent at 8 bits, and are at 16. At 4 bits
 * without them, the levels are MXFP4's: what is stored is an index into FP4_LEVELS.
 * Inputs are paired because one instruction multiplies and adds a pair:
 *
 *     int16 Pair[PANEL][2]        at 16 bits, where a group's magnitudes add up to less than 2^16
 *     int8 Pair[PANEL][2]         at 8 bits
 *     uint8 Pair[PANEL / 2][2]    at 4 bits, output o low and o + PANEL / 2 high
 *
 * Pairs are dealt to the planes in turn. A core reads memory faster in several sweeps than in one.
 *
 * Those formats are multiplied in 16-bit arithmetic. rotated/rotated.h has the ones for 8-bit arithmetic. */
typedef struct {
    size_t group_size, bits;
    bool has_zero_points, is_rotated;
} Format;

typedef struct {
    const uint8_t *headers, *levels; /* the levels in the first plane */
    size_t groups, plane_bytes;
    Format format;
} Panel;

enum { SCALE_BYTES = PANEL * sizeof(float) };

/* Twice each 4-bit float, plus FP4_ZERO. As the first is 0, a byte shuffle can look up int16s. */
enum { FP4_ZERO = 12 };
static const uint8_t FP4_LEVELS[16] = {0, 4, 6, 8, 9, 10, 11, 12, 13, 14, 15, 16, 18, 20, 24, 12};

static inline bool is_fp4(Format format) { return format.bits == 4 && !format.has_zero_points; }

static inline size_t header_bytes(Format format) {
    if (format.is_rotated) return PANEL * sizeof(uint16_t);
    return SCALE_BYTES + (format.has_zero_points ? PANEL : 0u);
}

static inline size_t pair_bytes(Format format) { return 2 * PANEL * format.bits / 8; }

/* What one group has in one plane. */
static inline size_t group_plane_bytes(Format format) {
    return format.group_size / 2 / PLANES * pair_bytes(format);
}

static inline size_t group_bytes(Format format) {
    return header_bytes(format) + PLANES * group_plane_bytes(format);
}

static inline const uint8_t *pair_at(Panel panel, size_t input) {
    const size_t pair = input / 2;
    return panel.levels + pair % PLANES * panel.plane_bytes + pair / PLANES * pair_bytes(panel.format);
}

typedef enum { SILU, GELU_TANH, GELU, SIGMOID, TANH, ACTIVATION_COUNT } Activation;

/* Row r is scales[r] * levels[r], and is as long as a panel's groups or a key. */
typedef struct {
    const int16_t *levels;
    const float *scales;
    size_t count;
} Rows;

typedef float Sums[BLOCK_ROWS][PANEL];

/* One head's keys or values for BLOCK_TOKENS tokens. Token t's is scales[t] times its levels, of
 * which there are `width`, a multiple of SLICE. What one instruction sums over is paired:
 *
 *     int16 keys[width / 2][BLOCK_TOKENS][2]
 *     int16 values[width / SLICE][BLOCK_TOKENS / 2][SLICE][2]
 *
 * The levels of a query, a key or a value have an L2 norm of INT16_MAX, and those of a run
 * of weights add up to it. So no sum of their products needs more than an int32. */
typedef struct {
    float scales[BLOCK_TOKENS];
    int16_t levels[];
} Block;

static inline size_t key_index(size_t slot, size_t d) { return (d / 2 * BLOCK_TOKENS + slot) * 2 + d % 2; }

static inline size_t value_index(size_t slot, size_t d) {
    return ((d / SLICE * BLOCK_TOKENS / 2 + slot / 2) * SLICE + d % SLICE) * 2 + slot % 2;
}

/* An implementation may prefetch the LOOKAHEAD entries after those that it is asked to read. */
typedef const Block *const *Blocks;

/* What one token brings to one head of a delta net. The query and the key count times their scales. */
typedef struct {
    const float *query, *key, *value;
    float query_scale, key_scale, decay, rate;
    float *output;
} DeltaToken;

typedef struct RotatedLoops RotatedLoops;

typedef struct {
    const RotatedLoops *rotated;

    /* Fills `quantized` with row / scale and returns the scale, NaN if the row is not finite. */
    float (*quantize_row)(const float *row, size_t width, int16_t *quantized);

    /* sums[p][r][o] = row r . the weights of output o of panels[p], for p of 0 and 1.
     * It may prefetch the other two panels. All four are of one matrix. */
    void (*gemm)(const Panel panels[4], Rows rows, Sums sums[2]);

    /* Like quantize_row, but it scales the vector's L2 norm, whose square must be finite.
     * `width` is a multiple of SLICE. */
    float (*quantize_vector)(const float *vector, size_t width, int16_t *quantized);

    /* scores[q * stride + t] = query q . key t.
     * Each slot has its own sum, so what an unused one holds reaches no other score. */
    void (*score_keys)(Rows queries, size_t width, Blocks keys, size_t block_count, float *scores,
                       size_t stride);

    /* Replaces each score by exp(score - largest) and returns their sum.
     * May overwrite SUM_LANES floats past the end. */
    float (*exponentiate)(float *scores, size_t count);

    /* mixed[q] += weights[q * stride + t] * value t, over one run of at most RUN_BLOCKS blocks.
     * No weight is negative, and a slot with none may hold anything. */
    void (*mix_values)(const float *weights, size_t stride, size_t query_count, Blocks values,
                       size_t block_count, size_t width, float *mixed);

    /* gated = activation(gate) * up, which may overwrite either. NULL stands for ones. */
    void (*apply_gate)(Activation activation, const float *gate, const float *up, size_t count,
                       float *gated);

    /* scores = cap * tanh(scores / cap) */
    void (*soft_cap)(float *scores, size_t count, float cap);

    /* products[n] = row . weights[n], for `count` rows of weights, each `width` long. */
    void (*dot_rows)(const float *row, const float *weights, size_t count, size_t width, float *products);

    /* For each of at least one token: S *= decay; S += key (x) rate * (value - key . S); output = query . S.
     * S starts as `past` and ends in `state`, which may be the same. It is [key_size, value_size], kept as
     * one [key_size][STRIP] after another, of which the last may be narrower. */
    void (*delta_rule)(const DeltaToken *tokens, size_t count, size_t key_size, size_t value_size,
                       const float *past, float *state);
} Isa;

#define DECLARE_ISA(name) const Isa *name##_isa(void);
INSTRUCTION_SETS(DECLARE_ISA)
extern const RotatedLoops AVX512_ROTATED, AVXVNNI_ROTATED, AVX2_ROTATED, NEON_ROTATED, PORTABLE_ROTATED;

/* The one called `name`, or the fastest if `name` is empty. NULL if this CPU has no such one. */
static inline const Isa *find_isa(const char *name) {
#define TRY_ISA(each) if ((!*name || !strcmp(name, #each)) && each##_isa()) return each##_isa();
    INSTRUCTION_SETS(TRY_ISA)
    return NULL;
}
