/* Dense: y = x [rows, inputs] times the transpose of weights [outputs, inputs], plus a bias, in float32.
 *
 * It is for a cross-encoder's head, which is too small to be worth packing or sharing among threads. */
#include "../ort/operator.h"

enum { X, WEIGHTS, BIAS };

static Problem compute(const void *settings, const Call *call) {
    const Tensor x = input(call, X), weights = input(call, WEIGHTS), bias = input(call, BIAS);
    REQUIRE(x.rank == 2 && bias.rank == 1, "x must be [rows, inputs], and bias [outputs]");
    const size_t rows = extent(x, 0), inputs = extent(x, 1), outputs = extent(bias, 0);
    REQUIRE(is_matrix(weights, outputs, inputs), "weights must be [outputs, inputs]");
    float *y;
    REQUIRE(output_matrix(call, rows, outputs, &y), "no memory for the output");
    for (size_t r = 0; r < rows; r++, y += outputs) {
        call->isa->dot_rows((const float *)x.data + r * inputs, weights.data, outputs, inputs, y);
        for (size_t o = 0; o < outputs; o++) y[o] += ((const float *)bias.data)[o];
    }
    return NULL;
}

const Operator DENSE = {
    .name = "Dense",
    .inputs = {[X] = {FLOAT}, [WEIGHTS] = {FLOAT}, [BIAS] = {FLOAT}},
    .outputs = {{FLOAT}},
    .compute = compute,
};
