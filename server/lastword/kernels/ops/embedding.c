/* Embedding: ids [tokens] select outputs of a packed matrix, giving their weights [tokens, inputs].
 *
 * A model whose embedding is tied to its head thereby holds that matrix once. */
#include <string.h>

#include "packed.h"

static int level_at(const uint8_t *pair, size_t bits, size_t output, size_t input) {
    const size_t index = 2 * output + input % 2;
    if (bits == 16) return ((const int16_t *)pair)[index];
    if (bits == 8) return (int8_t)pair[index];
    return index < PANEL ? pair[index] & 15 : pair[index - PANEL] >> 4;
}

static float weight_at(Panel panel, size_t output, size_t input) {
    const Format format = panel.format;
    const uint8_t *header = panel.headers + input / format.group_size * header_bytes(format);
    const int stored = level_at(pair_at(panel, input), format.bits, output, input);
    const int level = is_fp4(format) ? FP4_LEVELS[stored] - FP4_ZERO : stored;
    const int zero_point = format.has_zero_points ? (int8_t)header[SCALE_BYTES + output] : 0;
    float scale;
    memcpy(&scale, header + output * sizeof scale, sizeof scale);
    return scale * (float)(level - zero_point);
}

static void read_row(Panel panel, size_t output, size_t inputs, float *row) {
    if (!panel.format.is_rotated) {
        for (size_t i = 0; i < inputs; i++) row[i] = weight_at(panel, output, i);
        return;
    }
    for (size_t g = 0; g < panel.groups; g++) {
        int8_t levels[GROUP];
        read_levels(panel, g, output, levels);
        const float scale = read_scale(panel, g, output);
        for (size_t i = 0; i < GROUP; i++) row[g * GROUP + i] = scale * levels[i];
    }
}

static Problem compute(const void *settings, const Call *call) {
    const Packing *packing = settings;
    const Tensor ids = input(call, 0), weights = input(call, 1);
    REQUIRE(ids.rank == 1, "ids must be [tokens]");
    REQUIRE(is_packed(weights, packing), "the weights do not match the attributes");

    float *rows;
    REQUIRE(output_matrix(call, extent(ids, 0), packing->inputs, &rows), "no memory for the output");
    for (size_t t = 0; t < extent(ids, 0); t++) {
        const int64_t id = ((const int64_t *)ids.data)[t];
        REQUIRE(id >= 0 && (size_t)id < packing->outputs, "a token id is outside the vocabulary");
        const Panel panel = panel_at(packing, weights.data, (size_t)id / PANEL);
        read_row(panel, (size_t)id % PANEL, packing->inputs, rows + t * packing->inputs);
    }
    return NULL;
}

const Operator EMBEDDING = {
    .name = "Embedding",
    .inputs = {{INT64}, {UINT8}},
    .outputs = {{FLOAT}},
    .settings_size = sizeof(Packing),
    .configure = configure_packing,
    .compute = compute,
};
