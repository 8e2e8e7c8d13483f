/* The matmul in 8-bit arithmetic, which is twice as fast as in 16 where a CPU has VNNI or sdot.
 *
 * A few of a layer's inputs are far larger than the rest, and 8 bits could not hold both. So each GROUP of
 * inputs is rotated first, which spreads a large one over all. The weights were rotated alike when they
 * were stored, so the products are the same.
 *
 * A matrix has the headers and planes that isa.h describes, but four inputs go together, not two:
 *
 *     bfloat16 scales[panels][groups][PANEL]
 *     Line levels[PLANES][panels][groups][bits / 2]     where a Line is uint8 [PANEL][4]
 *
 * Each plane has a quarter of a group's inputs, which is four quads. At 8 bits a quad is a line. At 4, line
 * n has quad 2n in its low bits and 2n + 1 in its high ones. At 6, line n has quad n in its low bits, and
 * bits 2n and 2n + 1 of the last quad on top. A weight is (level - middle_level) * scale.
 * At 8 bits the top bit of each odd input's level is flipped, which makes it signed, for avx2.c's sake. */
#pragma once

#include "../arithmetic.h"

enum {
    GROUP = 64,
    QUAD = 4,
    PLANE_QUADS = GROUP / QUAD / PLANES,
    LINE_BYTES = PANEL * QUAD,
    /* What a quantised row may take for each group. How it is laid out is up to each instruction set. */
    ROW_GROUP_BYTES = GROUP * sizeof(int16_t) + 8,
};

struct RotatedLoops {
    /* Rotates row * gain, and rounds each group to 8 bits, for weights of `bits`. The gain may be NULL. */
    void (*quantize_row)(const float *row, const float *gain, size_t groups, size_t bits, void *quantized);

    /* As Isa's, for rows of `groups * ROW_GROUP_BYTES`. */
    void (*gemm)(const Panel panels[4], Rows rows, Sums sums[2]);
};

/* The rotation is S H S / 8, where H is Sylvester's Hadamard matrix and S has these signs. It is its own
 * inverse. They are a bent function's, so that inputs with a common offset are spread evenly too. */
static const float ROTATION_SIGNS[GROUP] = {
    +1, +1, +1, +1, +1, +1, +1, +1, +1, -1, +1, -1, +1, -1, +1, -1,
    +1, +1, -1, -1, +1, +1, -1, -1, +1, -1, -1, +1, +1, -1, -1, +1,
    +1, +1, +1, +1, -1, -1, -1, -1, +1, -1, +1, -1, -1, +1, -1, +1,
    +1, +1, -1, -1, -1, -1, +1, +1, +1, -1, -1, +1, -1, +1, +1, -1,
};
#define ROTATION_FACTOR 0.125f

static inline void rotate_group(float values[GROUP]) {
    for (size_t i = 0; i < GROUP; i++) values[i] *= ROTATION_SIGNS[i];
    EACH(stage, 6) {
        const size_t distance = (size_t)1 << stage;
        for (size_t first = 0; first < GROUP; first += 2 * distance)
            for (size_t i = first; i < first + distance; i++) {
                const float a = values[i], b = values[i + distance];
                values[i] = a + b, values[i + distance] = a - b;
            }
    }
    for (size_t i = 0; i < GROUP; i++) values[i] *= ROTATION_SIGNS[i] * ROTATION_FACTOR;
}

/* Like scale_for, to 8 bits. */
static inline float group_scale_for(float largest) {
    return !isfinite(largest) ? NAN : largest < 1e-30f ? 0.0f : largest * (1.0f / INT8_MAX);
}

static inline int middle_level(size_t bits) { return 1 << (bits - 1); }

#define ODD_TOP_BITS 0x80008000u

/* A quad's levels, from the same bytes of each of a plane's lines. It serves words and vectors alike. */
#define UNPACK_QUAD(lines, bits, quad)                                                               \
    ((bits) == 8   ? (lines)[quad] ^ ODD_TOP_BITS                                                    \
     : (bits) == 4 ? (lines)[(quad) / 2] >> (quad) % 2 * 4 & 0x0f0f0f0f                              \
     : (quad) < 3  ? (lines)[quad] & 0x3f3f3f3f                                                      \
                   : ((lines)[0] >> 6 & 0x03030303) | ((lines)[1] >> 4 & 0x0c0c0c0c) |               \
                         ((lines)[2] >> 2 & 0x30303030))

static inline const void *row_at(Rows rows, size_t groups, size_t row) {
    return (const uint8_t *)rows.levels + row * groups * ROW_GROUP_BYTES;
}

static inline uint32_t word_at(const void *bytes) {
    uint32_t word;
    memcpy(&word, bytes, sizeof word);
    return word;
}

/* One output's levels in one group, less the middle one. */
static inline void read_levels(Panel panel, size_t group, size_t output, int8_t levels[GROUP]) {
    const size_t bits = panel.format.bits;
    const uint8_t *first = panel.levels + group * group_plane_bytes(panel.format) + output * QUAD;
    for (size_t plane = 0; plane < PLANES; plane++) {
        uint32_t lines[PLANE_QUADS] = {0};
        for (size_t n = 0; n < bits / 2; n++)
            lines[n] = word_at(first + plane * panel.plane_bytes + n * LINE_BYTES);
        EACH(quad, PLANE_QUADS) {
            const uint32_t word = UNPACK_QUAD(lines, bits, quad);
            EACH(i, QUAD) *levels++ = (int8_t)((int)(word >> 8 * i & 255) - middle_level(bits));
        }
    }
}

static inline float read_scale(Panel panel, size_t group, size_t output) {
    uint16_t top;
    memcpy(&top, panel.headers + (group * PANEL + output) * sizeof top, sizeof top);
    return float_of((uint32_t)top << 16);
}
