/* The 8-bit matmul in plain C. It defines the results. */
#include "rotated.h"

typedef struct {
    float scale;
    int16_t levels[GROUP];
} RowGroup;

static void quantize_row(const float *row, const float *gain, size_t groups, size_t bits, void *quantized) {
    RowGroup *group = quantized;
    for (size_t first = 0; first < groups * GROUP; first += GROUP, group++) {
        float values[GROUP];
        for (size_t i = 0; i < GROUP; i++) values[i] = row[first + i] * (gain ? gain[first + i] : 1.0f);
        rotate_group(values);
        group->scale = group_scale_for(largest_magnitude(values, GROUP));
        if (group->scale > 0) {
            const float inverse = 1.0f / group->scale;
            for (size_t i = 0; i < GROUP; i++) group->levels[i] = (int16_t)rintf(values[i] * inverse);
        } else {
            memset(group->levels, 0, sizeof group->levels);
        }
    }
}

static void add_group(Panel panel, size_t g, size_t output, Rows rows, Sums sums) {
    int8_t levels[GROUP];
    read_levels(panel, g, output, levels);
    const float scale = read_scale(panel, g, output);
    for (size_t r = 0; r < rows.count; r++) {
        const RowGroup *group = (const RowGroup *)row_at(rows, panel.groups, r) + g;
        int32_t exact = 0;
        for (size_t i = 0; i < GROUP; i++) exact += levels[i] * group->levels[i];
        sums[r][output] = fmaf((float)exact, scale * group->scale, sums[r][output]);
    }
}

static void gemm(const Panel panels[4], Rows rows, Sums sums[2]) {
    for (size_t p = 0; p < 2; p++) {
        memset(sums[p], 0, rows.count * sizeof *sums[p]);
        for (size_t g = 0; g < panels[p].groups; g++)
            for (size_t o = 0; o < PANEL; o++) add_group(panels[p], g, o, rows, sums[p]);
        for (size_t r = 0; r < rows.count; r++)
            for (size_t o = 0; o < PANEL; o++) sums[p][r][o] *= rows.scales[r];
    }
}

const RotatedLoops PORTABLE_ROTATED = {quantize_row, gemm};
