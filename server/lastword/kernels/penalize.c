/* The penalties that engine/generate/penalties.py defines, bit for bit. They are called from Python.
 * Each returns false at an id that has no logit. */
#include "isa/isa.h"

EXPORT bool lastword_penalize_repeats(float *logits, size_t size, const uint64_t *ids, size_t count,
                                      double penalty);
EXPORT bool lastword_penalize_counts(float *logits, size_t size, const uint64_t *ids, const int64_t *times,
                                     size_t count, double each, double once);

static float bounded(double logit) { return (float)(logit > 1e30 ? 1e30 : logit < -1e30 ? -1e30 : logit); }

bool lastword_penalize_repeats(float *logits, size_t size, const uint64_t *ids, size_t count,
                               double penalty) {
    for (size_t i = 0; i < count; i++) {
        if (ids[i] >= size) return false;
        const double logit = logits[ids[i]], either[2] = {logit * penalty, logit / penalty};
        logits[ids[i]] = bounded(either[logit > 0]); /* a branch would be mispredicted half the time */
    }
    return true;
}

bool lastword_penalize_counts(float *logits, size_t size, const uint64_t *ids, const int64_t *times,
                              size_t count, double each, double once) {
    for (size_t i = 0; i < count; i++) {
        if (ids[i] >= size) return false;
        logits[ids[i]] = bounded(logits[ids[i]] - each * (double)times[i] - once);
    }
    return true;
}
