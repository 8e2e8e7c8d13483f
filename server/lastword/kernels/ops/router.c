#include "../ort/operator.h"

static Problem compute(const void *settings, const Call *call) { return "Router is not implemented"; }

const Operator ROUTER = {.name = "Router", .inputs = {{FLOAT}}, .outputs = {{FLOAT}}, .compute = compute};
