/* The inner loops for x86-64 with AVX-512 and VNNI: portable.c, sixteen lanes at a time.
 *
 * One register holds a whole panel's sums, and one instruction multiplies a pair and adds it to them.
 * That takes four cycles, so each loop keeps at least eight sums going where it can. Tiles are inlined
 * for every size, as in avx2.c. */
#include "shared_loops.h"

#ifndef __x86_64__
const Isa *avx512_isa(void) { return NULL; }
#else
#include "x86.h"

#define AVX512 static __attribute__((target("avx2,fma,avx512f,avx512bw,avx512dq,avx512vl,avx512vnni")))
#define AVX512_INLINE AVX512 inline __attribute__((always_inline))

enum {
    LANES = 16,
    TALL_TILE = 2 * ROW_TILE,
    UNROLL = 4, /* blocks of keys, or slices of values, that are worked on at once */
};

AVX512_INLINE __m512 splat(float value) { return _mm512_set1_ps(value); }

AVX512_INLINE __mmask16 first_lanes(size_t count) { return (__mmask16)((1u << smaller(count, LANES)) - 1); }

/* Sums have SUM_LANES lanes on every instruction set, so a vector is added in two halves. */
AVX512_INLINE __m256 add_halves(__m256 sums, __m512 terms) {
    sums = _mm256_add_ps(sums, _mm512_castps512_ps256(terms));
    return _mm256_add_ps(sums, _mm512_extractf32x8_ps(terms, 1));
}

AVX512_INLINE __m512 exp_vector(__m512 x) {
    const __m512 n = _mm512_sub_ps(_mm512_fmadd_ps(x, splat(LOG2_E), splat(EXP_ROUNDER)), splat(EXP_ROUNDER));
    const __m512 r = _mm512_fmadd_ps(n, splat(-LN2), x);
    __m512 series = splat(EXP_SERIES[0]);
    EACH(i, EXP_TERMS - 1) series = _mm512_fmadd_ps(series, r, splat(EXP_SERIES[i + 1]));
    return _mm512_maskz_scalef_ps(_mm512_cmp_ps_mask(x, splat(EXP_FLOOR), _CMP_NLT_UQ), series, n);
}

AVX512_INLINE float to_levels(const float *row, size_t width, float norm, int16_t *quantized) {
    const float scale = scale_for(norm);
    if (!(scale > 0)) return memset(quantized, 0, width * sizeof *quantized), scale;

    const float inverse = 1.0f / scale;
    size_t i = 0;
    for (; i + LANES <= width; i += LANES) {
        const __m512i whole = _mm512_cvtps_epi32(_mm512_mul_ps(_mm512_loadu_ps(row + i), splat(inverse)));
        _mm256_storeu_si256((__m256i *)(quantized + i), _mm512_cvtsepi32_epi16(whole));
    }
    for (; i < width; i++) quantized[i] = (int16_t)rintf(row[i] * inverse);
    return scale;
}

AVX512 float quantize_row(const float *row, size_t width, int16_t *quantized) {
    return to_levels(row, width, largest_magnitude(row, width), quantized);
}

AVX512 float quantize_vector(const float *vector, size_t width, int16_t *quantized) {
    return to_levels(vector, width, l2_norm(vector, width), quantized);
}

/* exact += each lane's pair of levels times `pair`. */
AVX512_INLINE __m512i add_pair(__m512i exact, __m512i levels, __m512i pair) {
    exact = _mm512_dpwssd_epi32(exact, levels, pair);
    __asm__("" : "+v"(exact)); /* or the compiler copies the sums from register to register */
    return exact;
}

AVX512_INLINE __m512i load_zero_points(const uint8_t *header) {
    const __m128i bytes = _mm_loadu_si128((const __m128i *)(header + SCALE_BYTES));
    const __m256i twice = _mm256_set_m128i(_mm_unpackhi_epi8(bytes, bytes), _mm_unpacklo_epi8(bytes, bytes));
    return _mm512_cvtepi8_epi16(twice);
}

AVX512_INLINE __m512i look_up_fp4(__m512i indices) {
    const __m512i table = _mm512_broadcast_i32x4(_mm_loadu_si128((const __m128i *)FP4_LEVELS));
    return _mm512_sub_epi16(_mm512_shuffle_epi8(table, indices), _mm512_set1_epi16(FP4_ZERO));
}

AVX512_INLINE __m512i load_weights(const uint8_t *levels, Format format, __m512i zero_points) {
    if (format.bits == 16) return _mm512_loadu_si512(levels);
    __m512i pairs;
    if (format.bits == 4) {
        const __m128i bytes = _mm_loadu_si128((const __m128i *)levels);
        const __m512i twice = _mm512_cvtepu8_epi16(_mm256_broadcastsi128_si256(bytes));
        pairs = _mm512_and_si512(_mm512_mask_srli_epi16(twice, 0xffff0000, twice, 4), _mm512_set1_epi16(15));
    } else {
        pairs = _mm512_cvtepi8_epi16(_mm256_loadu_si256((const __m256i *)levels));
    }
    if (is_fp4(format)) return look_up_fp4(pairs);
    return format.has_zero_points ? _mm512_sub_epi16(pairs, zero_points) : pairs;
}

/* sums += exact * scales */
AVX512_INLINE void add_scaled(float *sums, __m512i exact, __m512 scales) {
    _mm512_storeu_ps(sums, _mm512_fmadd_ps(_mm512_cvtepi32_ps(exact), scales, _mm512_loadu_ps(sums)));
}

/* Loading a pair of inputs costs as much as using it, so each is used for both panels. */
AVX512_INLINE void multiply_tile(const Panel panels[2], Format format, Rows rows, size_t first, size_t count,
                                 Prefetch ahead[2], Sums sums[2]) {
    const size_t groups = panels[0].groups, width = groups * format.group_size;
    const int16_t *inputs = rows.levels + first * width;
    EACH(r, count) { EACH(p, 2) _mm512_storeu_ps(sums[p][first + r], splat(0)); }
    for (size_t g = 0, header = 0, cursor = 0; g < groups; g++, header += header_bytes(format)) {
        __m512i zero_points[2] = {0}, exact[2][TALL_TILE];
        EACH(p, 2) {
            if (format.has_zero_points) zero_points[p] = load_zero_points(panels[p].headers + header);
            __builtin_prefetch(ahead[p].headers + header);
            EACH(r, count) exact[p][r] = _mm512_setzero_si512();
        }
        const int16_t *end = inputs + format.group_size;
        do {
            EACH(plane, PLANES) {
                const size_t offset = plane * panels[0].plane_bytes;
                __m512i weights[2];
                EACH(p, 2) {
                    __builtin_prefetch((const void *)(ahead[p].levels + offset));
                    weights[p] = load_weights(panels[p].levels + offset + cursor, format, zero_points[p]);
                }
                EACH(r, count) {
                    const __m512i pair = _mm512_set1_epi32(pair_from(inputs + r * width));
                    EACH(p, 2) exact[p][r] = add_pair(exact[p][r], weights[p], pair);
                }
                inputs += 2;
                __asm__("" : "+r"(inputs)); /* or it keeps an offset for every row and plane, on the stack */
            }
            cursor += pair_bytes(format);
            EACH(p, 2) ahead[p].levels += ahead[p].step;
        } while (inputs < end);
        EACH(p, 2) {
            const __m512 scales = _mm512_loadu_ps(panels[p].headers + header);
            EACH(r, count) add_scaled(sums[p][first + r], exact[p][r], scales);
        }
    }
    EACH(r, count) {
        EACH(p, 2) {
            float *row = sums[p][first + r];
            _mm512_storeu_ps(row, _mm512_mul_ps(_mm512_loadu_ps(row), splat(rows.scales[first + r])));
        }
    }
}

AVX512_INLINE void multiply_as(size_t bits, bool has_zero_points, const Panel panels[4], Rows rows,
                               Sums sums[2]) {
    const Format format = {panels[0].format.group_size, bits, has_zero_points}; /* now with constants */
    const size_t tiles = ceil_div(rows.count, TALL_TILE);
    const Panel current[2] = {panels[0], panels[1]};
    Prefetch ahead[2] = {prefetch_over(tiles, panels[2]), prefetch_over(tiles, panels[3])};
    for (size_t r = 0; r < rows.count; r += TALL_TILE) {
        switch (rows.count - r) {
        case 1: multiply_tile(current, format, rows, r, 1, ahead, sums); break;
        case 2: multiply_tile(current, format, rows, r, 2, ahead, sums); break;
        case 3: multiply_tile(current, format, rows, r, 3, ahead, sums); break;
        case 4: multiply_tile(current, format, rows, r, 4, ahead, sums); break;
        case 5: multiply_tile(current, format, rows, r, 5, ahead, sums); break;
        case 6: multiply_tile(current, format, rows, r, 6, ahead, sums); break;
        case 7: multiply_tile(current, format, rows, r, 7, ahead, sums); break;
        default: multiply_tile(current, format, rows, r, 8, ahead, sums); break;
        }
    }
}

AVX512 void gemm(const Panel panels[4], Rows rows, Sums sums[2]) {
    const Format format = panels[0].format;
    /* So few rows only wait for memory, which is read faster a panel at a time. */
    if (rows.count < ROW_TILE) avx2_isa()->gemm(panels, rows, sums);
    else if (is_fp4(format)) multiply_as(4, false, panels, rows, sums);
    else if (format.bits == 4) multiply_as(4, true, panels, rows, sums);
    else if (format.bits == 16) multiply_as(16, false, panels, rows, sums);
    else if (format.has_zero_points) multiply_as(8, true, panels, rows, sums);
    else multiply_as(8, false, panels, rows, sums);
}

/* Both halves of attention are this product: exact[q][a] += SLICE of query q's factors times `levels[a]`.
 * Meanwhile it fetches as much as it reads, from `ahead[a]` on. */
AVX512_INLINE void add_products(const int16_t *factors, size_t stride, size_t query_count, size_t unroll,
                                const int16_t *const *levels, const int16_t *const *ahead,
                                __m512i exact[QUERY_TILE][UNROLL]) {
#pragma GCC unroll 8
    for (size_t i = 0; i < SLICE; i += 2) {
        __m512i loaded[UNROLL];
        EACH(a, unroll) {
            __builtin_prefetch(ahead[a] + i * SLICE);
            loaded[a] = _mm512_loadu_si512(levels[a] + i * SLICE);
        }
        EACH(q, query_count) {
            const __m512i pair = _mm512_set1_epi32(pair_from(factors + q * stride + i));
            EACH(a, unroll) exact[q][a] = add_pair(exact[q][a], loaded[a], pair);
        }
    }
}

AVX512_INLINE void score_blocks(Rows queries, size_t count, size_t width, Blocks keys, size_t unroll,
                                float *scores, size_t stride) {
    __m512i exact[QUERY_TILE][UNROLL];
    EACH(q, count) { EACH(a, unroll) exact[q][a] = _mm512_setzero_si512(); }
    EACH(a, unroll) __builtin_prefetch(keys[a + LOOKAHEAD]->scales);
    for (size_t d = 0; d < width; d += SLICE) {
        const int16_t *levels[UNROLL], *ahead[UNROLL];
        EACH(a, unroll) levels[a] = keys[a]->levels + key_index(0, d);
        EACH(a, unroll) ahead[a] = keys[a + LOOKAHEAD]->levels + key_index(0, d);
        add_products(queries.levels + d, width, count, unroll, levels, ahead, exact);
    }
    EACH(q, count) {
        EACH(a, unroll) {
            __m512 score = _mm512_mul_ps(_mm512_cvtepi32_ps(exact[q][a]), _mm512_loadu_ps(keys[a]->scales));
            score = _mm512_mul_ps(score, splat(queries.scales[q]));
            _mm512_storeu_ps(scores + q * stride + a * BLOCK_TOKENS, score);
        }
    }
}

AVX512_INLINE void score_tile(Rows queries, size_t count, size_t width, Blocks keys, size_t block_count,
                              float *scores, size_t stride) {
    size_t b = 0;
    for (; b + UNROLL <= block_count; b += UNROLL)
        score_blocks(queries, count, width, keys + b, UNROLL, scores + b * BLOCK_TOKENS, stride);
    for (; b < block_count; b++)
        score_blocks(queries, count, width, keys + b, 1, scores + b * BLOCK_TOKENS, stride);
}

AVX512 void score_keys(Rows queries, size_t width, Blocks keys, size_t block_count, float *scores,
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

AVX512_INLINE float largest_of(const float *scores, size_t count) {
    __m512 peaks = splat(-INFINITY);
    size_t i = 0;
    for (; i + LANES <= count; i += LANES) peaks = _mm512_max_ps(_mm512_loadu_ps(scores + i), peaks);
    peaks = _mm512_max_ps(_mm512_mask_loadu_ps(peaks, first_lanes(count - i), scores + i), peaks);
    return _mm512_reduce_max_ps(peaks);
}

AVX512_INLINE __m256 add_weights(float *scores, __mmask16 lanes, float largest, __m256 sums) {
    const __m512 weights = exp_vector(_mm512_sub_ps(_mm512_maskz_loadu_ps(lanes, scores), splat(largest)));
    _mm512_mask_storeu_ps(scores, lanes, weights);
    return add_halves(sums, _mm512_maskz_mov_ps(lanes, weights));
}

AVX512 float exponentiate(float *scores, size_t count) {
    const float largest = largest_of(scores, count);
    __m256 sums = _mm256_setzero_ps();
    size_t i = 0;
    for (; i + LANES <= count; i += LANES) sums = add_weights(scores + i, first_lanes(LANES), largest, sums);
    return add_vector(add_weights(scores + i, first_lanes(count - i), largest, sums));
}

AVX512_INLINE float scale_weights(const float *weights, Blocks values, size_t block_count, float *scaled) {
    __m256 sums = _mm256_setzero_ps();
    for (size_t b = 0; b < block_count; b++) {
        const __m512 weight = _mm512_loadu_ps(weights + b * BLOCK_TOKENS);
        const __mmask16 used = _mm512_cmp_ps_mask(weight, splat(0), _CMP_NEQ_UQ);
        const __m512 product = _mm512_maskz_mul_ps(used, weight, _mm512_loadu_ps(values[b]->scales));
        _mm512_storeu_ps(scaled + b * BLOCK_TOKENS, product);
        sums = add_halves(sums, product);
    }
    return add_vector(sums);
}

/* Mixes `unroll` slices, from dimension `d` on. */
AVX512_INLINE void mix_slices(Rows weights, size_t count, Blocks values, size_t block_count, size_t width,
                              size_t d, size_t unroll, float *mixed) {
    __m512i exact[QUERY_TILE][UNROLL];
    EACH(q, count) { EACH(a, unroll) exact[q][a] = _mm512_setzero_si512(); }
    for (size_t b = 0; b < block_count; b++) {
        const int16_t *levels[UNROLL], *ahead[UNROLL];
        EACH(a, unroll) {
            const size_t slice = value_index(0, d) + value_index(0, a * SLICE);
            levels[a] = values[b]->levels + slice, ahead[a] = values[b + LOOKAHEAD]->levels + slice;
        }
        add_products(weights.levels + b * BLOCK_TOKENS, RUN_TOKENS, count, unroll, levels, ahead, exact);
    }
    EACH(q, count) {
        EACH(a, unroll) add_scaled(mixed + q * width + d + a * SLICE, exact[q][a], splat(weights.scales[q]));
    }
}

AVX512_INLINE void mix_tile(Rows weights, size_t count, Blocks values, size_t block_count, size_t width,
                            float *mixed) {
    size_t d = 0;
    for (; d + UNROLL * SLICE <= width; d += UNROLL * SLICE)
        mix_slices(weights, count, values, block_count, width, d, UNROLL, mixed);
    for (; d < width; d += SLICE) mix_slices(weights, count, values, block_count, width, d, 1, mixed);
}

AVX512_INLINE void quantize_weights(const float *weights, size_t stride, size_t query_count, Blocks values,
                                    size_t block_count, int16_t *levels, float *scales) {
    _Alignas(64) float scaled[QUERY_TILE][RUN_TOKENS];
    for (size_t b = 0; b < block_count; b++) __builtin_prefetch(values[b + LOOKAHEAD]->scales);
    for (size_t q = 0; q < query_count; q++)
        scales[q] = scale_weights(weights + q * stride, values, block_count, scaled[q]);
    for (size_t q = 0; q < query_count; q++)
        scales[q] = to_levels(scaled[q], block_count * BLOCK_TOKENS, scales[q], levels + q * RUN_TOKENS);
}

AVX512 void mix_values(const float *weights, size_t stride, size_t query_count, Blocks values,
                       size_t block_count, size_t width, float *mixed) {
    float scales[QUERY_TILE];
    _Alignas(64) int16_t levels[QUERY_TILE * RUN_TOKENS];
    if (block_count == RUN_BLOCKS) /* nearly always, and a constant is unrolled */
        quantize_weights(weights, stride, query_count, values, RUN_BLOCKS, levels, scales);
    else quantize_weights(weights, stride, query_count, values, block_count, levels, scales);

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

AVX512_INLINE __m512 activate_vector(const Polynomial *polynomial, __m512 x) {
    const __m512 one = splat(1.0f), square = _mm512_mul_ps(x, x);
    __m512 factor = splat(polynomial->terms[0]);
    for (size_t i = 1; i < polynomial->count; i++)
        factor = _mm512_fmadd_ps(factor, square, splat(polynomial->terms[i]));
    const __m512 e = exp_vector(_mm512_or_ps(_mm512_mul_ps(x, factor), splat(-0.0f)));
    const __mmask16 negative = _mm512_cmp_ps_mask(x, splat(0), _CMP_LT_OQ);
    return _mm512_div_ps(_mm512_mask_mul_ps(x, negative, x, e), _mm512_add_ps(one, e));
}

AVX512 void apply_gate(Activation activation, const float *gate, const float *up, size_t count,
                       float *gated) {
    if (is_bounded(activation)) {
        apply_bounded_gate(activation, gate, up, count, gated);
        return;
    }
    size_t i = 0;
    for (; i + LANES <= count; i += LANES) {
        const __m512 activated = activate_vector(&ACTIVATIONS[activation], _mm512_loadu_ps(gate + i));
        _mm512_storeu_ps(gated + i, up ? _mm512_mul_ps(activated, _mm512_loadu_ps(up + i)) : activated);
    }
    for (; i < count; i++) gated[i] = activate(activation, gate[i]) * (up ? up[i] : 1.0f);
}

AVX512 void soft_cap(float *scores, size_t count, float cap) { cap_scores(scores, count, cap); }

AVX512 void dot_rows(const float *row, const float *weights, size_t count, size_t width, float *products) {
    for (size_t n = 0; n < count; n++) products[n] = dot(row, weights + n * width, width);
}

AVX512 void delta_rule(const DeltaToken *tokens, size_t count, size_t key_size, size_t value_size,
                       const float *past, float *state) {
    run_delta_rule(tokens, count, key_size, value_size, past, state);
}

const Isa *avx512_isa(void) {
    static const Isa isa = {
        .rotated = &AVX512_ROTATED,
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
    const bool has_parts = __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
                           __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512vnni");
    return avx2_isa() && has_parts ? &isa : NULL;
}
#endif
