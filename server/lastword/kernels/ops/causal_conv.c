#include "../ort/operator.h"

static Problem compute(const void *settings, const Call *call) { return "CausalConv is not implemented"; }

const Operator CAUSAL_CONV = {.name = "CausalConv", .inputs = {{FLOAT}}, .outputs = {{FLOAT}}, .compute = compute};
