/* portable.c for vectors of any width. An instruction set includes this once it has defined:
 *
 *     TARGET          the attribute that lets a function use it
 *     LANES           32-bit numbers in a vector
 *     TILE_ROWS, TILE_PANELS    how many sums its registers hold
 *     Level           what it keeps a row's levels as: int8_t, or int16_t if it multiplies only those
 *
 * It then defines the functions that are only declared here. */
#pragma once

#include "rotated.h"

#define INLINE static inline TARGET __attribute__((always_inline))
#define EACH_LANE(index, count) UNROLL(16) for (size_t index = 0; index < (count); index++)

enum {
    PARTS = sizeof(Level), /* multiplications that a quad takes */
    GROUP_VECTORS = GROUP / LANES,
    PANEL_VECTORS = PANEL / LANES,
    TILE_VECTORS = TILE_PANELS * PANEL_VECTORS,
};

typedef float Floats __attribute__((vector_size(4 * LANES)));
typedef float StoredFloats __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef int32_t Ints __attribute__((vector_size(4 * LANES)));
typedef uint32_t Words __attribute__((vector_size(4 * LANES)));

/* a * b + c, rounded once. */
INLINE Floats fused(Floats a, Floats b, Floats c);
/* Lane i of the result is lane i ^ distance. */
INLINE Ints exchange(Ints lanes, size_t distance);
INLINE Ints greater(Ints a, Ints b);
/* Stores LANES levels, in the order in which add_products meets their weights. */
INLINE void store_levels(Ints levels, Level *to);
INLINE Floats load_scales(const uint8_t *bfloat16s);
/* What one multiplication takes from a quad of weights in each lane. */
INLINE Words part_of(Words quads, size_t bits, size_t part);
/* A row's levels, but for those whose weights part_of has already taken the middle level from. */
INLINE Ints uncentered(Ints levels, size_t bits);
/* exact + each lane's weights . the levels in `inputs` */
INLINE Ints add_products(Ints exact, Words weights, Words inputs);

typedef struct {
    Level levels[GROUP];
    float scale;
    int32_t offset; /* makes up for the middle level: each sum starts from it */
} RowGroup;

_Static_assert(sizeof(RowGroup) <= ROW_GROUP_BYTES, "a row must fit");

#define EACH_DISTANCE(distance, end) UNROLL(6) for (size_t distance = 1; distance < (end); distance *= 2)

/* 1 in the first lane of each pair that lies `distance` apart, and -1 in the second. */
INLINE Floats butterfly_signs(size_t distance) {
    Floats signs = {0};
    EACH_LANE(lane, LANES) signs[lane] = lane & distance ? -1.0f : 1.0f;
    return signs;
}

INLINE void rotate_vectors(Floats values[GROUP_VECTORS]) {
    const StoredFloats *signs = (const StoredFloats *)ROTATION_SIGNS;
    EACH_LANE(v, GROUP_VECTORS) {
        values[v] *= signs[v];
        EACH_DISTANCE(distance, LANES) {
            const Floats partners = (Floats)exchange((Ints)values[v], distance);
            values[v] = fused(values[v], butterfly_signs(distance), partners);
        }
    }
    EACH_DISTANCE(distance, GROUP_VECTORS) {
        EACH_LANE(v, GROUP_VECTORS) {
            if (v & distance) continue;
            const Floats a = values[v], b = values[v + distance];
            values[v] = a + b, values[v + distance] = a - b;
        }
    }
    EACH_LANE(v, GROUP_VECTORS) values[v] *= signs[v] * ROTATION_FACTOR;
}

INLINE void round_group(const Floats values[GROUP_VECTORS], size_t bits, RowGroup *group) {
    Ints largest = {0}, total = {0};
    EACH_LANE(v, GROUP_VECTORS) largest = greater(largest, (Ints)values[v] & INT32_MAX);
    EACH_DISTANCE(distance, LANES) largest = greater(largest, exchange(largest, distance));
    const float scale = group_scale_for(float_of((uint32_t)largest[0]));
    if (!(scale > 0)) {
        *group = (RowGroup){.scale = scale};
        return;
    }
    const float inverse = 1.0f / scale, rounder = 0x1.8p23f; /* which leaves a whole number in the low bits */
    EACH_LANE(v, GROUP_VECTORS) {
        const Ints levels = (Ints)(values[v] * inverse + rounder) - (int32_t)bits_of(rounder);
        store_levels(levels, group->levels + v * LANES);
        total += uncentered(levels, bits);
    }
    EACH_DISTANCE(distance, LANES) total += exchange(total, distance);
    group->scale = scale, group->offset = -total[0] * middle_level(bits);
}

static TARGET void quantize_row(const float *row, const float *gain, size_t groups, size_t bits,
                                void *quantized) {
    for (size_t g = 0; g < groups; g++) {
        Floats values[GROUP_VECTORS];
        EACH_LANE(v, GROUP_VECTORS) values[v] = ((const StoredFloats *)(row + g * GROUP))[v];
        if (gain) EACH_LANE(v, GROUP_VECTORS) values[v] *= ((const StoredFloats *)(gain + g * GROUP))[v];
        rotate_vectors(values);
        round_group(values, bits, (RowGroup *)quantized + g);
    }
}

/* Some rows and panels whose sums stay in registers. The counts and `bits` are constants once inlined. */
typedef struct {
    const Panel *panels;
    Rows rows;
    size_t first, count, panel_count, bits;
    Sums *sums;
} Tile;

#define EACH_VECTOR(v, tile) EACH(v, (tile).panel_count * PANEL_VECTORS)

INLINE const RowGroup *group_at(Tile t, size_t r, size_t g) {
    return (const RowGroup *)row_at(t.rows, t.panels->groups, t.first + r) + g;
}

INLINE StoredFloats *sums_at(Tile t, size_t r, size_t v) {
    return (StoredFloats *)t.sums[v / PANEL_VECTORS][t.first + r] + v % PANEL_VECTORS;
}

/* One quad's levels, for the outputs of the tile's vth vector. Only the lines that hold it are loaded. */
INLINE Words load_quad(Tile t, size_t g, size_t plane, size_t quad, size_t v) {
    const Panel *panel = &t.panels[v / PANEL_VECTORS];
    const uint8_t *first = panel->levels + plane * t.panels->plane_bytes + g * t.bits / 2 * LINE_BYTES;
    Words lines[PLANE_QUADS] = {0};
    first += v % PANEL_VECTORS * sizeof *lines;
    EACH(n, t.bits / 2) memcpy(&lines[n], first + n * LINE_BYTES, sizeof *lines);
    return UNPACK_QUAD(lines, t.bits, quad);
}

INLINE void add_plane(Tile t, size_t g, size_t plane, Ints exact[TILE_ROWS][TILE_VECTORS]) {
    EACH(quad, PLANE_QUADS) {
        EACH(part, PARTS) {
            Words weights[TILE_VECTORS];
            EACH_VECTOR(v, t) weights[v] = part_of(load_quad(t, g, plane, quad, v), t.bits, part);
            EACH(r, t.count) {
                const Level *levels = group_at(t, r, g)->levels + (plane * PLANE_QUADS + quad) * QUAD;
                const Words inputs = (Words){0} + word_at(levels + part * QUAD / PARTS);
                EACH_VECTOR(v, t) exact[r][v] = add_products(exact[r][v], weights[v], inputs);
            }
        }
    }
}

/* The next panels are fetched a share per tile, so that memory works while the cores do. The addresses are
 * integers because rounding may carry them past the end. */
typedef struct {
    size_t fetched, step; /* bytes of each plane: so far, and for each group */
} Prefetch;

INLINE void prefetch_plane(Tile t, size_t plane, Prefetch ahead) {
    EACH(p, t.panel_count) {
        const Panel *next = &t.panels[t.panel_count + p];
        const uintptr_t start = (uintptr_t)next->levels + plane * t.panels->plane_bytes + ahead.fetched;
        EACH(line, t.bits / 2) __builtin_prefetch((const void *)(start + line * LINE_BYTES));
    }
}

INLINE void multiply_tile(Tile t, Prefetch *ahead) {
    EACH(r, t.count) { EACH_VECTOR(v, t) *sums_at(t, r, v) = (Floats){0}; }
    for (size_t g = 0; g < t.panels->groups; g++, ahead->fetched += ahead->step) {
        const size_t header = g * PANEL * sizeof(uint16_t);
        EACH(p, t.panel_count) __builtin_prefetch(t.panels[t.panel_count + p].headers + header);
        Ints exact[TILE_ROWS][TILE_VECTORS];
        EACH(r, t.count) { EACH_VECTOR(v, t) exact[r][v] = (Ints){0} + group_at(t, r, g)->offset; }
        EACH(plane, PLANES) {
            prefetch_plane(t, plane, *ahead);
            add_plane(t, g, plane, exact);
        }
        EACH_VECTOR(v, t) {
            const uint8_t *headers = t.panels[v / PANEL_VECTORS].headers + header;
            const Floats scales = load_scales(headers + v % PANEL_VECTORS * LANES * sizeof(uint16_t));
            EACH(r, t.count) {
                const Floats products = __builtin_convertvector(exact[r][v], Floats);
                *sums_at(t, r, v) = fused(products, scales * group_at(t, r, g)->scale, *sums_at(t, r, v));
            }
        }
        __asm__("" ::: "memory"); /* or these sums are kept in registers that the next group needs */
    }
    EACH(r, t.count) { EACH_VECTOR(v, t) *sums_at(t, r, v) *= t.rows.scales[t.first + r]; }
}

INLINE void multiply_panels(size_t bits, size_t panel_count, const Panel *given, Rows rows, Sums *sums) {
    Panel panels[2 * TILE_PANELS]; /* copies, which no store to the sums can change */
    EACH(p, 2 * panel_count) panels[p] = given[p];
    Prefetch ahead = {0, ceil_div(bits / 2 * LINE_BYTES, ceil_div(rows.count, TILE_ROWS))};
    for (size_t first = 0; first < rows.count; first += TILE_ROWS) {
        const size_t left = smaller(rows.count - first, TILE_ROWS);
#define TILE_OF(count)                       \
    if (count <= TILE_ROWS && left == count) \
        multiply_tile((Tile){panels, rows, first, count, panel_count, bits, sums}, &ahead);
        TILE_OF(1) TILE_OF(2) TILE_OF(3) TILE_OF(4) TILE_OF(5) TILE_OF(6) TILE_OF(7) TILE_OF(8)
    }
}

/* A few rows wait for memory, which is read faster a panel at a time. */
INLINE void multiply_as(size_t bits, const Panel panels[4], Rows rows, Sums sums[2]) {
    if (TILE_PANELS == 2 && rows.count >= ROW_TILE) {
        multiply_panels(bits, TILE_PANELS, panels, rows, sums);
        return;
    }
#pragma GCC unroll 1
    for (size_t p = 0; p < 2; p++) multiply_panels(bits, 1, panels + p, rows, sums + p);
}

static TARGET void gemm(const Panel panels[4], Rows rows, Sums sums[2]) {
    if (panels->format.bits == 8) multiply_as(8, panels, rows, sums);
    else if (panels->format.bits == 6) multiply_as(6, panels, rows, sums);
    else multiply_as(4, panels, rows, sums);
}
