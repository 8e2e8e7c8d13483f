/* Runs every function of one Isa table on seeded inputs, and prints a hash of each result.
 * Usage: isa_driver INSTRUCTION_SET */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "isa/rotated/rotated.h"

enum { WIDTH = 768, ROWS = 17, HEAD = 144, PANEL_BYTES = 3 * WIDTH * PANEL };

static uint32_t draw(void) {
    static uint64_t state = 1;
    state = state * 6364136223846793005u + 1442695040888963407u;
    return (uint32_t)(state >> 32);
}

/* Of either sign, with magnitudes from about 2^-octaves to 2^octaves. */
static void fill_floats(float *values, size_t count, int octaves) {
    for (size_t i = 0; i < count; i++) {
        int exponent = (int)(draw() % (uint32_t)(2 * octaves)) - octaves;
        values[i] = ldexpf((float)(int32_t)draw(), exponent - 30);
    }
}

static void show(const char *function, const void *result, size_t bytes) {
    uint32_t hash = 2166136261u;
    for (size_t i = 0; i < bytes; i++) hash = (hash ^ ((const uint8_t *)result)[i]) * 16777619u;
    printf("%s %08x\n", function, hash);
}

static void check_rows(const Isa *isa, size_t count) {
    float gate[WIDTH], up[WIDTH], result[WIDTH + SUM_LANES];
    int16_t quantized[WIDTH];
    fill_floats(gate, count, 8), fill_floats(up, count, 26);
    float scale = isa->quantize_row(gate, count, quantized);
    show("quantize_row", &scale, sizeof scale), show("quantize_row", quantized, count * sizeof *quantized);
    const size_t width = count / SLICE * SLICE;
    scale = isa->quantize_vector(up, width, quantized);
    show("quantize_vector", &scale, sizeof scale);
    show("quantize_vector", quantized, width * sizeof *quantized);
    for (Activation activation = SILU; activation < ACTIVATION_COUNT; activation++) {
        isa->apply_gate(activation, gate, count % 3 ? up : NULL, count, result);
        show("apply_gate", result, count * sizeof *result);
    }
    isa->dot_rows(gate, up, 3, count / 3, result);
    show("dot_rows", result, 3 * sizeof *result);
    isa->soft_cap(gate, count, 30);
    show("soft_cap", gate, count * sizeof *gate);
    fill_floats(result, count, count % 2 ? 2 : 7);
    float sum = isa->exponentiate(result, count);
    show("exponentiate", &sum, sizeof sum), show("exponentiate", result, count * sizeof *result);
}

static Panel draw_panel(Format format, uint8_t data[PANEL_BYTES]) {
    const size_t groups = WIDTH / format.group_size;
    for (size_t i = 0; i < PANEL_BYTES; i++) data[i] = (uint8_t)draw();
    for (size_t g = 0; g < groups; g++) {
        float scales[PANEL];
        uint8_t *group = data + g * header_bytes(format);
        fill_floats(scales, PANEL, 4), memcpy(group, scales, sizeof scales);
        for (size_t o = 0; format.bits == 4 && o < PANEL; o++) group[SCALE_BYTES + o] &= 15;
    }
    const size_t plane_bytes = groups * group_plane_bytes(format);
    return (Panel){data, data + groups * header_bytes(format), groups, plane_bytes, format};
}

static void check_gemm(const Isa *isa, Format format, size_t row_count) {
    static _Alignas(4) uint8_t data[2][PANEL_BYTES];
    const Panel first = draw_panel(format, data[0]), second = draw_panel(format, data[1]);
    int16_t rows[ROWS * WIDTH];
    float row_scales[ROWS];
    for (size_t i = 0; i < ROWS * WIDTH; i++) rows[i] = (int16_t)((int32_t)(draw() % 65535) - INT16_MAX);
    fill_floats(row_scales, ROWS, 4);
    Sums sums[2];
    isa->gemm((Panel[]){first, second, first, second}, (Rows){rows, row_scales, row_count}, sums);
    for (size_t p = 0; p < 2; p++) show("gemm", sums[p], row_count * sizeof **sums);
}

/* How a quantised row is laid out is up to each instruction set, so only the products are shown. */
static void check_rotated(const RotatedLoops *loops, size_t bits, size_t row_count) {
    enum { GROUPS = WIDTH / GROUP };
    static _Alignas(4) uint8_t data[2][PANEL_BYTES], rows[ROWS][GROUPS * ROW_GROUP_BYTES];
    const Format format = {GROUP, bits, .is_rotated = true};
    Panel panels[4];
    for (size_t p = 0; p < 2; p++) {
        for (size_t i = 0; i < PANEL_BYTES; i++) data[p][i] = (uint8_t)draw();
        for (size_t i = 0; i < GROUPS * PANEL; i++) /* the scales' top bytes */
            data[p][2 * i + 1] = draw() % 2 ? 0x3d : 0xbf;
        const uint8_t *levels = data[p] + GROUPS * header_bytes(format);
        panels[p] = (Panel){data[p], levels, GROUPS, GROUPS * group_plane_bytes(format), format};
        panels[p + 2] = panels[p];
    }
    float row[WIDTH], gain[WIDTH], row_scales[ROWS];
    fill_floats(gain, WIDTH, 3), fill_floats(row_scales, ROWS, 4);
    for (size_t r = 0; r < row_count; r++) {
        fill_floats(row, WIDTH, 1 + (int)r);
        memset(row + draw() % GROUPS * GROUP, 0, GROUP * sizeof *row);
        loops->quantize_row(row, r % 2 ? gain : NULL, GROUPS, bits, rows[r]);
    }
    Sums sums[2];
    loops->gemm(panels, (Rows){(const int16_t *)rows, row_scales, row_count}, sums);
    for (size_t p = 0; p < 2; p++) show("gemm", sums[p], row_count * sizeof **sums);
}

static float draw_vector(const Isa *isa, size_t width, int16_t *levels) {
    float vector[HEAD];
    fill_floats(vector, width, 6);
    return isa->quantize_vector(vector, width, levels);
}

static Block *draw_block(const Isa *isa, size_t width, size_t (*index)(size_t, size_t)) {
    Block *block = malloc(sizeof *block + BLOCK_TOKENS * width * sizeof *block->levels);
    for (size_t slot = 0; slot < BLOCK_TOKENS; slot++) {
        int16_t levels[HEAD];
        block->scales[slot] = draw_vector(isa, width, levels);
        for (size_t d = 0; d < width; d++) block->levels[index(slot, d)] = levels[d];
    }
    return block;
}

static void check_attention(const Isa *isa, size_t query_count, size_t width) {
    float scales[QUERY_TILE], scores[QUERY_TILE * RUN_TOKENS] = {0}, mixed[QUERY_TILE * HEAD];
    int16_t queries[QUERY_TILE * HEAD];
    Block *keys[RUN_BLOCKS + LOOKAHEAD], *values[RUN_BLOCKS + LOOKAHEAD];
    for (size_t b = 0; b < RUN_BLOCKS + LOOKAHEAD; b++) {
        keys[b] = draw_block(isa, width, key_index);
        values[b] = draw_block(isa, width, value_index);
    }
    for (size_t q = 0; q < query_count; q++) scales[q] = draw_vector(isa, width, queries + q * width);
    fill_floats(mixed, QUERY_TILE * HEAD, 4);

    const size_t block_count = 1 + draw() % RUN_BLOCKS;
    const Rows rows = {queries, scales, query_count};
    isa->score_keys(rows, width, (Blocks)keys, block_count, scores, RUN_TOKENS);
    show("score_keys", scores, sizeof scores);
    for (size_t i = 0; i < QUERY_TILE * RUN_TOKENS; i++) scores[i] = scores[i] > 0 ? scores[i] : 0;
    isa->mix_values(scores, RUN_TOKENS, query_count, (Blocks)values, block_count, width, mixed);
    show("mix_values", mixed, sizeof mixed);
    for (size_t b = 0; b < RUN_BLOCKS + LOOKAHEAD; b++) free(keys[b]), free(values[b]);
}

static void check_delta_rule(const Isa *isa, size_t key_size, size_t value_size) {
    static float past[HEAD * HEAD], state[HEAD * HEAD], vectors[ROWS][3][HEAD], outputs[ROWS][HEAD];
    DeltaToken tokens[ROWS];
    fill_floats(past, HEAD * HEAD, 2);
    for (size_t t = 0; t < ROWS; t++) {
        for (size_t v = 0; v < 3; v++) fill_floats(vectors[t][v], HEAD, 2);
        const float *query = vectors[t][0], *key = vectors[t][1], *value = vectors[t][2];
        tokens[t] = (DeltaToken){query, key, value, 0.3f, 0.05f, 0.9f, 0.7f, outputs[t]};
    }
    isa->delta_rule(tokens, 1, key_size, value_size, past, state);
    isa->delta_rule(tokens + 1, ROWS - 1, key_size, value_size, state, state);
    show("delta_rule", state, sizeof state), show("delta_rule", outputs, sizeof outputs);
}

int main(int argc, char **argv) {
    const Isa *isa = argc == 2 ? find_isa(argv[1]) : NULL;
    if (!isa) return fputs("this CPU has no such instruction set\n", stderr), 1;
    for (size_t count = 1; count <= WIDTH; count += 59) check_rows(isa, count);
    for (size_t group_size = 16; group_size <= 256; group_size *= 2)
        for (size_t rows = 1; rows <= ROWS; rows++) {
            check_gemm(isa, (Format){group_size, 16, false}, rows);
            check_gemm(isa, (Format){group_size, 8, false}, rows);
            check_gemm(isa, (Format){group_size, 8, true}, rows);
            check_gemm(isa, (Format){group_size, 4, true}, rows);
            check_gemm(isa, (Format){group_size, 4, false}, rows);
        }
    for (size_t bits = 4; bits <= 8; bits += 2)
        for (size_t rows = 1; rows <= ROWS; rows++) check_rotated(isa->rotated, bits, rows);
    for (size_t size = 5; size < HEAD; size += 41) check_delta_rule(isa, HEAD - size, size);
    for (size_t queries = 1; queries <= QUERY_TILE; queries++)
        for (size_t head_size = 16; head_size <= HEAD; head_size += 16)
            check_attention(isa, queries, head_size);
}
