/* The inner loops for x86-64 with AVX2 and FMA: portable.c, eight lanes at a time.
 *
 * A tile's sums must stay in registers, so each tiled loop is inlined once for every tile height
 * and format, and a switch picks among the copies. */
#include "shared_loops.h"

#ifndef __x86_64__
const Isa *avx2_isa(void) { return NULL; }
#else
#include "x86.h"

enum { EXP_VECTORS = 4 };

AVX2_INLINE __m256 splat(float value) { return _mm256_set1_ps(value); }

/* Each step waits for the one before, so several vectors at once take little longer than one. */
AVX2_INLINE void exp_vectors(__m256 *x, size_t count) {
    __m256 rounded[EXP_VECTORS], r[EXP_VECTORS], series[EXP_VECTORS];
    EACH(v, count) {
        rounded[v] = _mm256_fmadd_ps(x[v], splat(LOG2_E), splat(EXP_ROUNDER));
        __m256 n = _mm256_sub_ps(rounded[v], splat(EXP_ROUNDER));
        r[v] = _mm256_fmadd_ps(n, splat(-LN2), x[v]);
        series[v] = splat(EXP_SERIES[0]);
    }
    EACH(i, EXP_TERMS - 1) {
        EACH(v, count) series[v] = _mm256_fmadd_ps(series[v], r[v], splat(EXP_SERIES[i + 1]));
    }
    EACH(v, count) {
        __m256 power = _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_castps_si256(rounded[v]), 23));
        __m256 too_small = _mm256_cmp_ps(x[v], splat(EXP_FLOOR), _CMP_LT_OQ);
        x[v] = _mm256_andnot_ps(too_small, _mm256_mul_ps(series[v], power));
    }
}

AVX2_INLINE float to_levels(const float *row, size_t width, float norm, int16_t *quantized) {
    const float scale = scale_for(norm);
    if (!(scale > 0)) return memset(quantized, 0, width * sizeof *quantized), scale;

    const float inverse = 1.0f / scale;
    const __m256 factor = splat(inverse);
    size_t i = 0;
    for (; i + 16 <= width; i += 16) {
        __m256i whole[2];
        EACH(h, 2) whole[h] = _mm256_cvtps_epi32(_mm256_mul_ps(_mm256_loadu_ps(row + i + 8 * h), factor));
        __m256i quarters = _mm256_packs_epi32(whole[0], whole[1]);
        _mm256_storeu_si256((__m256i *)(quantized + i), _mm256_permute4x64_epi64(quarters, 0xd8));
    }
    for (; i < width; i++) quantized[i] = (int16_t)rintf(row[i] * inverse);
    return scale;
}

AVX2 float quantize_row(const float *row, size_t width, int16_t *quantized) {
    return to_levels(row, width, largest_magnitude(row, width), quantized);
}

AVX2 float quantize_vector(const float *vector, size_t width, int16_t *quantized) {
    return to_levels(vector, width, l2_norm(vector, width), quantized);
}

/* An int16 for each output of a panel and each input of a pair. */
typedef struct {
    __m256i low, high;
} Pairs;

AVX2_INLINE Pairs load_zero_points(const uint8_t *zero_points) {
    __m128i bytes = _mm_loadu_si128((const __m128i *)zero_points);
    return (Pairs){_mm256_cvtepi8_epi16(_mm_unpacklo_epi8(bytes, bytes)),
                   _mm256_cvtepi8_epi16(_mm_unpackhi_epi8(bytes, bytes))};
}

AVX2_INLINE Pairs load_pairs(const void *levels) {
    return (Pairs){_mm256_loadu_si256(levels), _mm256_loadu_si256((const __m256i *)levels + 1)};
}

AVX2_INLINE __m256i look_up_fp4(__m256i indices) {
    const __m256i table = _mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i *)FP4_LEVELS));
    return _mm256_sub_epi16(_mm256_shuffle_epi8(table, indices), _mm256_set1_epi16(FP4_ZERO));
}

AVX2_INLINE Pairs load_weights(const uint8_t *levels, Format format, Pairs zero_points) {
    if (format.bits == 16) return load_pairs(levels);
    Pairs pairs;
    if (format.bits == 4) {
        __m256i both = _mm256_cvtepu8_epi16(_mm_loadu_si128((const __m128i *)levels));
        pairs = (Pairs){_mm256_and_si256(both, _mm256_set1_epi16(15)), _mm256_srli_epi16(both, 4)};
    } else {
        pairs = (Pairs){_mm256_cvtepi8_epi16(_mm_loadu_si128((const __m128i *)levels)),
                        _mm256_cvtepi8_epi16(_mm_loadu_si128((const __m128i *)levels + 1))};
    }
    if (is_fp4(format)) return (Pairs){look_up_fp4(pairs.low), look_up_fp4(pairs.high)};
    if (!format.has_zero_points) return pairs;
    return (Pairs){_mm256_sub_epi16(pairs.low, zero_points.low),
                   _mm256_sub_epi16(pairs.high, zero_points.high)};
}

/* exact[r] += one pair of row r's inputs times that pair's weights for all of a panel's outputs. */
AVX2_INLINE void add_pair(Pairs weights, const int16_t *inputs, size_t width, size_t row_count,
                          __m256i (*exact)[2]) {
    EACH(r, row_count) {
        __m256i pairs = _mm256_set1_epi32(pair_from(inputs + r * width));
        exact[r][0] = _mm256_add_epi32(exact[r][0], _mm256_madd_epi16(weights.low, pairs));
        exact[r][1] = _mm256_add_epi32(exact[r][1], _mm256_madd_epi16(weights.high, pairs));
        /* Stops the compiler from regrouping these sums, which runs it out of registers. */
        __asm__("" : "+x"(exact[r][0]), "+x"(exact[r][1]));
    }
}

AVX2_INLINE void multiply_tile(Panel panel, const int16_t *inputs, const float *row_scales,
                               size_t row_count, Prefetch *prefetch, float (*sums)[PANEL]) {
    const Format format = panel.format;
    const size_t width = panel.groups * format.group_size;
    const uint8_t *header = panel.headers, *cursor = panel.levels;
    EACH(r, row_count) { EACH(h, 2) _mm256_storeu_ps(sums[r] + 8 * h, splat(0)); }
    for (size_t g = 0; g < panel.groups; g++, header += header_bytes(format)) {
        const float *scales = (const float *)header;
        Pairs zero_points = {0};
        if (format.has_zero_points) zero_points = load_zero_points(header + SCALE_BYTES);
        __builtin_prefetch(prefetch->headers + g * header_bytes(format));

        __m256i exact[ROW_TILE][2];
        EACH(r, row_count) exact[r][0] = exact[r][1] = _mm256_setzero_si256();
        for (const int16_t *end = inputs + format.group_size; inputs < end;) {
            EACH(plane, PLANES) {
                __builtin_prefetch((const void *)(prefetch->levels + plane * panel.plane_bytes));
                const Pairs weights = load_weights(cursor + plane * panel.plane_bytes, format, zero_points);
                add_pair(weights, inputs + 2 * plane, width, row_count, exact);
            }
            inputs += 2 * PLANES, cursor += pair_bytes(format), prefetch->levels += prefetch->step;
        }
        EACH(r, row_count) {
            EACH(h, 2) {
                __m256 group = _mm256_cvtepi32_ps(exact[r][h]), sum = _mm256_loadu_ps(sums[r] + 8 * h);
                sum = _mm256_fmadd_ps(group, _mm256_loadu_ps(scales + 8 * h), sum);
                if (g + 1 == panel.groups) sum = _mm256_mul_ps(sum, splat(row_scales[r]));
                _mm256_storeu_ps(sums[r] + 8 * h, sum);
            }
        }
    }
}

AVX2_INLINE void multiply_as(size_t bits, bool has_zero_points, Panel panel, Rows rows, Panel next,
                             Sums sums) {
    panel.format.bits = bits, panel.format.has_zero_points = has_zero_points; /* now constants */
    Prefetch prefetch = prefetch_over(ceil_div(rows.count, ROW_TILE), next);
    for (size_t r = 0; r < rows.count; r += ROW_TILE) {
        const int16_t *inputs = rows.levels + r * panel.groups * panel.format.group_size;
        switch (rows.count - r) {
        case 1: multiply_tile(panel, inputs, rows.scales + r, 1, &prefetch, sums + r); break;
        case 2: multiply_tile(panel, inputs, rows.scales + r, 2, &prefetch, sums + r); break;
        case 3: multiply_tile(panel, inputs, rows.scales + r, 3, &prefetch, sums + r); break;
        default: multiply_tile(panel, inputs, rows.scales + r, 4, &prefetch, sums + r); break;
        }
    }
}

AVX2 void multiply_panel(Panel panel, Rows rows, Panel next, Sums sums) {
    if (is_fp4(panel.format)) multiply_as(4, false, panel, rows, next, sums);
    else if (panel.format.bits == 4) multiply_as(4, true, panel, rows, next, sums);
    else if (panel.format.bits == 16) multiply_as(16, false, panel, rows, next, sums);
    else if (panel.format.has_zero_points) multiply_as(8, true, panel, rows, next, sums);
    else multiply_as(8, false, panel, rows, next, sums);
}

/* Sixteen registers hold the sums of only one panel. */
static void gemm(const Panel panels[4], Rows rows, Sums sums[2]) {
    for (size_t p = 0; p < 2; p++) multiply_panel(panels[p], rows, panels[p + 1], sums[p]);
}

/* Both halves of attention are this product. Meanwhile it fetches as much as it reads, from `ahead` on. */
AVX2_INLINE void add_products(const int16_t *factors, size_t stride, size_t query_count, size_t count,
                              const int16_t *levels, const int16_t *ahead, __m256i exact[QUERY_TILE][2]) {
#pragma GCC unroll 4
    for (size_t i = 0; i < count; i += 2) {
        __builtin_prefetch(ahead + i * SLICE);
        add_pair(load_pairs(levels + i * SLICE), factors + i, stride, query_count, exact);
    }
}

AVX2_INLINE void score_tile(Rows queries, size_t count, size_t width, Blocks keys, size_t block_count,
                            float *scores, size_t stride) {
    for (size_t b = 0; b < block_count; b++, scores += BLOCK_TOKENS) {
        __m256i exact[QUERY_TILE][2];
        EACH(q, count) exact[q][0] = exact[q][1] = _mm256_setzero_si256();
        __builtin_prefetch(keys[b + LOOKAHEAD]->scales);
        for (size_t d = 0; d < width; d += SLICE)
            add_products(queries.levels + d, width, count, SLICE, keys[b]->levels + key_index(0, d),
                         keys[b + LOOKAHEAD]->levels + key_index(0, d), exact);
        EACH(q, count) {
            EACH(h, 2) {
                __m256 score = _mm256_cvtepi32_ps(exact[q][h]);
                score = _mm256_mul_ps(score, _mm256_loadu_ps(keys[b]->scales + 8 * h));
                _mm256_storeu_ps(scores + q * stride + 8 * h, _mm256_mul_ps(score, splat(queries.scales[q])));
            }
        }
    }
}

AVX2 void score_keys(Rows queries, size_t width, Blocks keys, size_t block_count, float *scores,
                     size_t stride) {
    switch (queries.count) {
    case 1: score_tile(queries, 1, width, keys, block_count, scores, stride); break;
    case 2: score_tile(queries, 2, width, keys, block_count, scores, stride); break;
    case 3: score_tile(queries, 3, width, keys, block_count, scores, stride); break;
    case 4: score_tile(queries, 4, width, keys, block_count, scores, stride); break;
    case 5: score_tile(queries, 5, width, keys, block_count, scores, stride); break;
    case 6: score_tile(queries, 6, width, keys, block_count, scores, stride); break;
    }
}

AVX2 float largest_of(const float *scores, size_t count) {
    float lanes[SUM_LANES], largest = -INFINITY;
    __m256 peaks = splat(-INFINITY);
    for (size_t i = 0; i < count; i += 8) peaks = _mm256_max_ps(_mm256_loadu_ps(scores + i), peaks);
    _mm256_storeu_ps(lanes, peaks);
    for (size_t i = 0; i < SUM_LANES; i++) largest = lanes[i] > largest ? lanes[i] : largest;
    return largest;
}

AVX2_INLINE __m256 add_weights(float *scores, size_t vector_count, float largest, __m256 sums) {
    __m256 weights[EXP_VECTORS];
    EACH(v, vector_count) weights[v] = _mm256_sub_ps(_mm256_loadu_ps(scores + 8 * v), splat(largest));
    exp_vectors(weights, vector_count);
    EACH(v, vector_count) {
        _mm256_storeu_ps(scores + 8 * v, weights[v]);
        sums = _mm256_add_ps(sums, weights[v]);
    }
    return sums;
}

AVX2 float exponentiate(float *scores, size_t count) {
    _mm256_storeu_ps(scores + count, splat(-INFINITY)); /* pads the last vector with no weight */
    const float largest = largest_of(scores, count);
    __m256 sums = splat(0);
    size_t i = 0;
    for (; i + 8 * EXP_VECTORS <= count; i += 8 * EXP_VECTORS)
        sums = add_weights(scores + i, EXP_VECTORS, largest, sums);
    for (; i < count; i += 8) sums = add_weights(scores + i, 1, largest, sums);
    return add_vector(sums);
}

AVX2_INLINE float scale_weights(const float *weights, Blocks values, size_t block_count, float *scaled) {
    __m256 sums = splat(0);
    for (size_t b = 0; b < block_count; b++) {
        EACH(h, 2) {
            __m256 weight = _mm256_loadu_ps(weights + b * BLOCK_TOKENS + 8 * h);
            __m256 product = _mm256_mul_ps(weight, _mm256_loadu_ps(values[b]->scales + 8 * h));
            product = _mm256_and_ps(product, _mm256_cmp_ps(weight, splat(0), _CMP_NEQ_UQ));
            _mm256_storeu_ps(scaled + b * BLOCK_TOKENS + 8 * h, product);
            sums = _mm256_add_ps(sums, product);
        }
    }
    return add_vector(sums);
}

AVX2_INLINE void mix_tile(Rows weights, size_t count, Blocks values, size_t block_count, size_t width,
                          float *mixed) {
    for (size_t d = 0; d < width; d += SLICE) {
        const size_t slice = value_index(0, d);
        __m256i exact[QUERY_TILE][2];
        EACH(q, count) exact[q][0] = exact[q][1] = _mm256_setzero_si256();
        for (size_t b = 0; b < block_count; b++)
            add_products(weights.levels + b * BLOCK_TOKENS, RUN_TOKENS, count, BLOCK_TOKENS,
                         values[b]->levels + slice, values[b + LOOKAHEAD]->levels + slice, exact);
        EACH(q, count) {
            EACH(h, 2) {
                float *sums = mixed + q * width + d + 8 * h;
                __m256 run = _mm256_cvtepi32_ps(exact[q][h]);
                _mm256_storeu_ps(sums, _mm256_fmadd_ps(run, splat(weights.scales[q]), _mm256_loadu_ps(sums)));
            }
        }
    }
}

AVX2 void mix_values(const float *weights, size_t stride, size_t query_count, Blocks values,
                     size_t block_count, size_t width, float *mixed) {
    _Alignas(64) float scaled[QUERY_TILE][RUN_TOKENS], scales[QUERY_TILE];
    _Alignas(64) int16_t levels[QUERY_TILE * RUN_TOKENS];
    for (size_t b = 0; b < block_count; b++) __builtin_prefetch(values[b + LOOKAHEAD]->scales);
    for (size_t q = 0; q < query_count; q++)
        scales[q] = scale_weights(weights + q * stride, values, block_count, scaled[q]);
    for (size_t q = 0; q < query_count; q++)
        scales[q] = to_levels(scaled[q], block_count * BLOCK_TOKENS, scales[q], levels + q * RUN_TOKENS);

    const Rows rows = {levels, scales, query_count};
    switch (query_count) {
    case 1: mix_tile(rows, 1, values, block_count, width, mixed); break;
    case 2: mix_tile(rows, 2, values, block_count, width, mixed); break;
    case 3: mix_tile(rows, 3, values, block_count, width, mixed); break;
    case 4: mix_tile(rows, 4, values, block_count, width, mixed); break;
    case 5: mix_tile(rows, 5, values, block_count, width, mixed); break;
    case 6: mix_tile(rows, 6, values, block_count, width, mixed); break;
    }
}

AVX2_INLINE void gate_vectors(Activation activation, const float *gate, const float *up, size_t count,
                              float *gated) {
    const Polynomial *polynomial = &ACTIVATIONS[activation];
    __m256 x[EXP_VECTORS], e[EXP_VECTORS], one = splat(1.0f);
    EACH(v, count) {
        x[v] = _mm256_loadu_ps(gate + 8 * v);
        __m256 factor = splat(polynomial->terms[0]), square = _mm256_mul_ps(x[v], x[v]);
        for (size_t i = 1; i < polynomial->count; i++)
            factor = _mm256_fmadd_ps(factor, square, splat(polynomial->terms[i]));
        e[v] = _mm256_or_ps(_mm256_mul_ps(x[v], factor), splat(-0.0f));
    }
    exp_vectors(e, count);
    EACH(v, count) {
        __m256 numerator = _mm256_mul_ps(x[v], _mm256_blendv_ps(one, e[v], x[v])); /* e where x < 0 */
        __m256 activated = _mm256_div_ps(numerator, _mm256_add_ps(one, e[v]));
        _mm256_storeu_ps(gated + 8 * v, _mm256_mul_ps(activated, up ? _mm256_loadu_ps(up + 8 * v) : one));
    }
}

AVX2 void apply_gate(Activation activation, const float *gate, const float *up, size_t count,
                     float *gated) {
    if (is_bounded(activation)) {
        apply_bounded_gate(activation, gate, up, count, gated);
        return;
    }
    size_t i = 0;
    for (; i + 8 * EXP_VECTORS <= count; i += 8 * EXP_VECTORS)
        gate_vectors(activation, gate + i, up ? up + i : NULL, EXP_VECTORS, gated + i);
    for (; i + 8 <= count; i += 8) gate_vectors(activation, gate + i, up ? up + i : NULL, 1, gated + i);
    for (; i < count; i++) gated[i] = activate(activation, gate[i]) * (up ? up[i] : 1.0f);
}

AVX2 void soft_cap(float *scores, size_t count, float cap) { cap_scores(scores, count, cap); }

AVX2 void dot_rows(const float *row, const float *weights, size_t count, size_t width, float *products) {
    for (size_t n = 0; n < count; n++) products[n] = dot(row, weights + n * width, width);
}

AVX2 void delta_rule(const DeltaToken *tokens, size_t count, size_t key_size, size_t value_size,
                     const float *past, float *state) {
    run_delta_rule(tokens, count, key_size, value_size, past, state);
}

const Isa *avx2_isa(void) {
    static const Isa isa = {
        .rotated = &AVX2_ROTATED,
        .quantize_row = quantize_row,
        .gemm = gemm,
        .quantize_vector = quantize_vector,
        .score_keys = score_keys,
        .exponentiate = exponentiate,
        .mix_values = mix_values,
        .apply_gate = apply_gate,
        .soft_cap = soft_cap,
        .dot_rows = dot_rows,
        .delta_rule = delta_rule,
    };
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") ? &isa : NULL;
}
#endif
