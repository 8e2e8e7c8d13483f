#include "../ort/operator.h"

static Problem compute(const void *settings, const Call *call) { return "DeltaRule is not implemented"; }

const Operator DELTA_RULE = {.name = "DeltaRule", .inputs = {{FLOAT}}, .outputs = {{FLOAT}}, .compute = compute};
