/* A quantised weight matrix as our operators take it. It is declared uint8 [panels, groups,
 * bytes of a group], but has the layout that isa.h gives and packing.py writes. Padding has no weight. */
#pragma once

#include "../isa/rotated/rotated.h"
#include "../ort/operator.h"

typedef struct {
    Format format;
    size_t inputs, outputs;
    size_t groups, panels, panel_bytes;
} Packing;

static inline Problem configure_format(Format *format, const Node *node) {
    int64_t group_size = int_attribute(node, "group_size", 0), bits = int_attribute(node, "bits", 8);
    bool has_zero_points = int_attribute(node, "has_zero_points", 0);
    if (int_attribute(node, "is_rotated", 0)) {
        REQUIRE((bits == 4 || bits == 6 || bits == 8) && group_size == GROUP && !has_zero_points,
                "rotated weights must have 4, 6 or 8 bits, in groups of 64 with no zero points");
        *format = (Format){GROUP, (size_t)bits, .is_rotated = true};
        return NULL;
    }
    REQUIRE(bits == 4 || bits == 8 || (bits == 16 && !has_zero_points),
            "bits must be 4 or 8, or 16 without zero points");
    /* An int32 can hold 512 products of an int16 and an int8, but 256 if zero points widen that.
     * At 16 bits it is the levels that are bounded; see isa.h. */
    REQUIRE(group_size > 0 && group_size <= (has_zero_points ? 256 : 512) && group_size % 8 == 0,
            "group_size must be a multiple of 8, at most 512, or 256 with zero points");
    *format = (Format){(size_t)group_size, (size_t)bits, has_zero_points};
    return NULL;
}

static inline Packing packing_of(Format format, size_t inputs, size_t outputs) {
    const size_t groups = ceil_div(inputs, format.group_size);
    return (Packing){format, inputs, outputs, groups, ceil_div(outputs, PANEL), groups * group_bytes(format)};
}

static inline Problem configure_packing(void *settings, const Node *node) {
    int64_t inputs = int_attribute(node, "inputs", 0), outputs = int_attribute(node, "outputs", 0);
    REQUIRE(inputs > 0 && inputs <= INT32_MAX && outputs > 0 && outputs <= INT32_MAX,
            "inputs and outputs must be positive");

    Format format;
    Problem problem = configure_format(&format, node);
    if (problem) return problem;
    REQUIRE(!format.is_rotated || inputs % GROUP == 0, "rotated weights must have whole groups");
    *(Packing *)settings = packing_of(format, (size_t)inputs, (size_t)outputs);
    return NULL;
}

static inline Panel panel_at(const Packing *packing, const uint8_t *weights, size_t index) {
    const size_t headers = packing->groups * header_bytes(packing->format);
    const size_t levels = packing->groups * group_plane_bytes(packing->format);
    return (Panel){weights + index * headers, weights + packing->panels * headers + index * levels,
                   packing->groups, packing->panels * levels, packing->format};
}

static inline bool is_packed(Tensor weights, const Packing *packing) {
    return weights.rank == 3 && extent(weights, 0) == packing->panels &&
           extent(weights, 1) == packing->groups &&
           extent(weights, 2) == group_bytes(packing->format);
}
