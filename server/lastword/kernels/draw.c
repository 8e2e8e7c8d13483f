/* The draw that engine/generate/draw.py defines and explains, bit for bit. It is called from Python. */
#include <stdlib.h>

#include "isa/arithmetic.h"

enum {
    SCAN_WIDTH = 32, /* logits that are passed over at once, if all are too small */
    BUCKET = 256,    /* weights that are summed together, so that a draw can skip them */
};

EXPORT int64_t lastword_draw(const float *logits, size_t count, size_t top_k, float temperature,
                             float top_p, float min_p, uint64_t key);

/* The first index from `i` on whose logit is at least `floor`, or `count`. */
static size_t next_reaching(const float *logits, size_t count, size_t i, float floor) {
    for (; i + SCAN_WIDTH <= count; i += SCAN_WIDTH) {
        int reaching = 0;
        for (size_t j = 0; j < SCAN_WIDTH; j++) reaching |= logits[i + j] >= floor;
        if (reaching) break;
    }
    while (i < count && !(logits[i] >= floor)) i++;
    return i;
}

/* The heap's least value is its first. */
static void replace_least(float *heap, size_t size, float value) {
    size_t at = 0;
    for (size_t child = 1; child < size; at = child, child = 2 * at + 1) {
        if (child + 1 < size && heap[child + 1] < heap[child]) child++;
        if (value <= heap[child]) break;
        heap[at] = heap[child];
    }
    heap[at] = value;
}

/* Gives the k largest logits and their ids, in the order of the ids. Returns how many that is. */
static size_t keep_top(const float *logits, size_t count, size_t k, float *kept, uint32_t *ids) {
    float *heap = kept;
    for (size_t i = 0; i < k; i++) heap[i] = -INFINITY;
    for (size_t i = 0; (i = next_reaching(logits, count, i, heap[0])) < count; i++)
        replace_least(heap, k, logits[i]);

    const float least = heap[0];
    size_t ties = 0, found = 0;
    for (size_t i = 0; i < k; i++) ties += heap[i] == least;
    for (size_t i = 0; (i = next_reaching(logits, count, i, least)) < count; i++) {
        if (logits[i] == least && ties == 0) continue;
        ties -= logits[i] == least;
        kept[found] = logits[i], ids[found++] = (uint32_t)i;
    }
    return found;
}

typedef struct {
    float *weights; /* [buckets, BUCKET], padded with zeros */
    float *sums;    /* [buckets] */
    size_t buckets;
} Distribution;

static double add_up(Distribution d) {
    double total = 0;
    for (size_t b = 0; b < d.buckets; b++) {
        const float *weights = d.weights + b * BUCKET;
        float lanes[SUM_LANES] = {0};
        for (size_t i = 0; i < BUCKET; i += SUM_LANES)
            EACH(lane, SUM_LANES) lanes[lane] += weights[i + lane];
        total += d.sums[b] = add_lanes(lanes);
    }
    return total;
}

/* Where the running sum passes `point`, which is left relative to there. A zero is never hit. */
static size_t locate(const float *weights, size_t count, double *point) {
    size_t last = 0;
    for (size_t i = 0; i < count; i++) {
        if (*point < weights[i]) return i;
        if (weights[i] > 0) last = i, *point -= weights[i];
    }
    *point = INFINITY; /* rounding has carried it past the end */
    return last;
}

static void keep_likelier(Distribution d, size_t than) {
    float *weights = d.weights;
    const float bar = weights[than];
    for (size_t i = 0; i < than; i++) weights[i] = weights[i] >= bar ? weights[i] : 0;
    for (size_t i = than; i < d.buckets * BUCKET; i++) weights[i] = weights[i] > bar ? weights[i] : 0;
}

/* A number in [0, 1), by SplitMix64. */
static double next_uniform(uint64_t *state) {
    uint64_t bits = *state += 0x9e3779b97f4a7c15u;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9u;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111ebu;
    return (double)((bits ^ bits >> 31) >> 11) * 0x1p-53;
}

/* The largest weight is 1. Returns -1 if the weights are not finite. */
static int64_t draw_from(Distribution d, float top_p, float min_p, uint64_t key) {
    const double total = add_up(d);
    for (double left = total; isfinite(total);) {
        double point = next_uniform(&key) * left;
        const size_t first = locate(d.sums, d.buckets, &point) * BUCKET;
        const size_t drawn = first + locate(d.weights + first, BUCKET, &point);
        const bool is_likely = d.weights[drawn] >= min_p;
        if (is_likely && top_p == 1) return (int64_t)drawn;
        keep_likelier(d, drawn);
        left = add_up(d);
        if (left == 0 || (is_likely && left < top_p * total)) return (int64_t)drawn;
    }
    return -1;
}

/* `key` decides the draw, and a `top_k` of 0 keeps all. No logit may be NaN.
 * Returns -1 if memory runs out, or if dividing by the temperature overflows. */
int64_t lastword_draw(const float *logits, size_t count, size_t top_k, float temperature, float top_p,
                      float min_p, uint64_t key) {
    const size_t k = top_k < count ? top_k : 0;
    Distribution d = {.buckets = ceil_div((k ? k : count) + SUM_LANES, BUCKET)};
    d.weights = malloc(d.buckets * (BUCKET + 1) * sizeof(float) + k * sizeof(uint32_t));
    if (!d.weights) return -1;
    d.sums = d.weights + d.buckets * BUCKET;
    uint32_t *ids = (uint32_t *)(d.sums + d.buckets);

    if (k) count = keep_top(logits, count, k, d.weights, ids), logits = d.weights;
    const float inverse_temperature = 1 / temperature;
    for (size_t i = 0; i < count; i++) d.weights[i] = logits[i] * inverse_temperature;
    find_isa("")->exponentiate(d.weights, count);
    memset(d.weights + count, 0, (d.buckets * BUCKET - count) * sizeof(float));

    int64_t drawn = draw_from(d, top_p, min_p, key);
    if (k && drawn >= 0) drawn = ids[drawn];
    free(d.weights);
    return drawn;
}
