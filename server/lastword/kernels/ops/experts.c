#include "../ort/operator.h"

static Problem compute(const void *settings, const Call *call) { return "Experts is not implemented"; }

const Operator EXPERTS = {.name = "Experts", .inputs = {{FLOAT}}, .outputs = {{FLOAT}}, .compute = compute};
