/* Scalar arithmetic that every instruction set shares or mirrors. libm's exp differs between
 * systems, so we have our own. */
#pragma once

#include <math.h>
#include <string.h>

#include "isa.h"

/* For sanitized builds, whose checks make unrolled loops take minutes to compile. */
#ifdef NO_UNROLLING
#define UNROLL(count)
#else
#define PRAGMA(text) _Pragma(#text)
#define UNROLL(count) PRAGMA(GCC unroll count)
#endif

/* A loop that is unrolled early. That lets the compiler keep its arrays in registers, and vectorise
 * the loop around it. */
#define EACH(index, count) UNROLL(8) for (size_t index = 0; index < (count); index++)

/* exp(x) is 2^n * exp(r), where n = round(x / ln 2) and r = x - n ln 2. */
#define EXP_FLOOR -60.0f /* below this the result is 0, which keeps slow subnormals out */
#define LOG2_E 1.44269502f
#define LN2 0.693147182f
#define EXP_ROUNDER (0x1.8p23f + 127) /* adding it leaves n + 127, a float's exponent, in the low bits */

/* Fitted to exp(r) for |r| <= ln 2 / 2, where its relative error is under 1e-7. */
enum { EXP_TERMS = 6 };
static const float EXP_SERIES[EXP_TERMS] = {0.00829030667f, 0.0418979749f, 0.166676372f,
                                            0.499991506f,   0.999999702f,  1.0f};

static inline uint32_t bits_of(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline float float_of(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* As integers, the bits of magnitudes order all floats, with infinity and NaN on top. */
static inline float largest_magnitude(const float *values, size_t count) {
    uint32_t largest = 0;
    for (size_t i = 0; i < count; i++) {
        const uint32_t magnitude = bits_of(values[i]) & 0x7fffffff;
        largest = magnitude > largest ? magnitude : largest;
    }
    return float_of(largest);
}

static inline float exp_nonpositive(float x) {
    float rounded = fmaf(x, LOG2_E, EXP_ROUNDER);
    float n = rounded - EXP_ROUNDER;
    float r = fmaf(n, -LN2, x);
    float series = EXP_SERIES[0];
    EACH(i, EXP_TERMS - 1) series = fmaf(series, r, EXP_SERIES[i + 1]);
    return x < EXP_FLOOR ? 0.0f : series * float_of(bits_of(rounded) << 23);
}

static inline float sigmoid(float x) {
    const float e = exp_nonpositive(-fabsf(x));
    return (x < 0 ? e : 1.0f) / (1.0f + e);
}

/* log(1 + exp(x)), by log(1 + e) = 2 atanh(z) with z = e / (2 + e), which is at most a third. */
static inline float softplus(float x) {
    const float e = exp_nonpositive(-fabsf(x)), z = e / (2.0f + e);
    float series = 0;
    for (int power = 13; power > 0; power -= 2) series = fmaf(series, z * z, 2.0f / (float)power);
    return fmaf(series, z, x > 0 ? x : 0.0f);
}

/* Near 0, where 1 - e would lose its digits, Taylor's series serves. */
static inline float tanh_of(float x) {
    static const float terms[] = {62.0f / 2835, -17.0f / 315, 2.0f / 15, -1.0f / 3, 1.0f};
    const float size = fabsf(x), e = exp_nonpositive(-2 * size);
    float series = terms[0];
    EACH(i, 4) series = fmaf(series, x * x, terms[i + 1]);
    return copysignf(size < 0.25f ? size * series : (1.0f - e) / (1.0f + e), x);
}

static inline bool is_bounded(Activation activation) { return activation == SIGMOID || activation == TANH; }

/* Each other activation is x * sigmoid(z), where z is x times a polynomial in x squared. */
typedef struct {
    size_t count;
    float terms[5]; /* the highest power first */
} Polynomial;

static const Polynomial ACTIVATIONS[ACTIVATION_COUNT] = {
    [SILU] = {1, {1.0f}},
    [GELU_TANH] = {2, {0.0713548163f, 1.59576912f}}, /* 2 sqrt(2 / pi), and 0.044715 times that */
    /* Fitted to the form with erf, from which the activation is never further than 4e-6. */
    [GELU] = {5, {2.22526364e-06f, -6.09344024e-05f, -0.000250952377f, 0.0729398578f, 1.5956552f}},
};

static inline float activate(Activation activation, float x) {
    const Polynomial *polynomial = &ACTIVATIONS[activation];
    float factor = polynomial->terms[0];
    EACH(i, polynomial->count - 1) factor = fmaf(factor, x * x, polynomial->terms[i + 1]);
    float z = x * factor;
    float e = exp_nonpositive(-fabsf(z));
    return x * (x < 0 ? e : 1.0f) / (1.0f + e);
}

static inline float add_lanes(const float lanes[SUM_LANES]) {
    return ((lanes[0] + lanes[4]) + (lanes[2] + lanes[6])) +
           ((lanes[1] + lanes[5]) + (lanes[3] + lanes[7]));
}

/* The scale that takes a norm to INT16_MAX. It is positive only if the numbers can be quantised:
 * 0 stands for (nearly) zeros, and NaN for numbers that are not finite. */
static inline float scale_for(float norm) {
    return !isfinite(norm) ? NAN : norm < 1e-30f ? 0.0f : norm / INT16_MAX;
}

/* Below this the squares underflow, and their sum could be less than that of the largest alone. */
static inline float l2_norm_from(float sum_of_squares) {
    return sum_of_squares < 1e-30f ? 0.0f : sqrtf(sum_of_squares);
}
