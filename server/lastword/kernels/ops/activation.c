#include "../ort/operator.h"

static Problem compute(const void *settings, const Call *call) { return "Activation is not implemented"; }

const Operator ACTIVATION = {.name = "Activation", .inputs = {{FLOAT}}, .outputs = {{FLOAT}}, .compute = compute};
