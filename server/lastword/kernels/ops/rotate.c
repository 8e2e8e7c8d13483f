/* Rotate: y is x [rows, width], with each group of 64 rotated as in isa/rotated/rotated.h.
 *
 * A Linear rotates its own inputs. This turns back the rows of an embedding that is tied to the head. */
#include "../isa/rotated/rotated.h"
#include "../ort/operator.h"

static Problem compute(const void *settings, const Call *call) {
    const Tensor x = input(call, 0);
    REQUIRE(x.rank == 2 && extent(x, 1) % GROUP == 0, "x must be [rows, a multiple of 64]");
    float *y;
    REQUIRE(output_matrix(call, extent(x, 0), extent(x, 1), &y), "no memory for the output");
    for (size_t first = 0; first < extent(x, 0) * extent(x, 1); first += GROUP)
        rotate_group(memcpy(y + first, (const float *)x.data + first, GROUP * sizeof *y));
    return NULL;
}

const Operator ROTATE = {.name = "Rotate", .inputs = {{FLOAT}}, .outputs = {{FLOAT}}, .compute = compute};
