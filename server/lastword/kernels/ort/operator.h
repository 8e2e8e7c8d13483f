/* What an operator is, and all that it may ask of ONNX Runtime.
 *
 * An operator checks every shape and index before it uses one, and reports trouble by returning
 * a constant message. Its result for one token never depends on the other tokens in the call or
 * on how the work is split into tasks. */
#pragma once

#include <stdbool.h>

#include "../isa/isa.h"
#include "api.h"

typedef const char *Problem; /* NULL when there is none */

#define REQUIRE(condition, problem)                                                              \
    do {                                                                                         \
        if (!(condition)) return (problem);                                                      \
    } while (0)

typedef struct {
    const OrtApi *api;
    const OrtKernelInfo *info;
} Node;

typedef struct {
    const OrtApi *api;
    OrtKernelContext *context;
    const Isa *isa;
    OrtAllocator *allocator;
    size_t threads; /* of the session. It may sway how work is cut, and nothing else */
} Call;

typedef struct {
    bool present;
    const void *data;
    const int64_t *shape;
    size_t rank;
} Tensor;

typedef struct {
    ElementType type;
    bool optional;
} Port;

typedef struct {
    OrtCustomOp callbacks; /* first, so that ONNX Runtime's pointer to it is ours too */
    const char *name;
    Port inputs[16], outputs[4]; /* each list ends at the first port without a type */
    size_t settings_size;
    Problem (*configure)(void *settings, const Node *node);
    Problem (*compute)(const void *settings, const Call *call);
} Operator;

/* Every operator. To add one, name it here. */
#define OPERATORS(X)                                                                        \
    X(LINEAR) X(ROUTER) X(EXPERTS) X(EMBEDDING) X(ROTATE) X(ACTIVATION) X(GATED_ACTIVATION) \
    X(PAGED_ATTENTION) X(SHARED_ATTENTION) X(ENCODER_ATTENTION) X(CAUSAL_CONV) X(DELTA_RULE) \
    X(LAYER_NORM) X(DENSE) X(PATCH_ATTENTION)
#define DECLARE_OPERATOR(name) extern const Operator name;
#define ADDRESS_OF(name) &name,
OPERATORS(DECLARE_OPERATOR)

int64_t int_attribute(const Node *node, const char *name, int64_t otherwise);
float float_attribute(const Node *node, const char *name, float otherwise);
/* Leaves `value` alone if the attribute is unset. Returns false if it does not fit into `size` bytes. */
bool string_attribute(const Node *node, const char *name, char *value, size_t size);

Tensor input(const Call *call, size_t index);
/* Returns false if the output could not be made. */
bool output(const Call *call, size_t index, const int64_t *shape, size_t rank, void **data);

/* Scratch memory, or NULL. The session's arena keeps it for the next call, whereas malloc would map a large
 * piece afresh each time. */
void *borrow(const Call *call, size_t bytes);
void give_back(const Call *call, void *memory);

/* Runs task(shared, 0) to task(shared, count - 1) on the session's threads, in any order.
 * The run may pause between them. After a problem, some of their output may be unwritten. */
__attribute__((warn_unused_result))
Problem run_tasks(const Call *call, void (*task)(void *, size_t), size_t count, void *shared);

/* The attribute `activation`, which is SILU if it is unset. */
static inline Problem read_activation(const Node *node, Activation *activation) {
    const int64_t number = int_attribute(node, "activation", SILU);
    REQUIRE(number >= 0 && number < ACTIVATION_COUNT, "there is no such activation");
    *activation = (Activation)number;
    return NULL;
}

static inline bool output_matrix(const Call *call, size_t rows, size_t columns, float **data) {
    void *memory = NULL;
    bool made = output(call, 0, (int64_t[]){(int64_t)rows, (int64_t)columns}, 2, &memory);
    *data = memory;
    return made;
}

/* For light work on rows of `width` floats: few enough to fill many threads, but worth waking one for. */
static inline size_t rows_per_task(size_t width) { return ceil_div(4096, larger(width, 1)); }

static inline size_t extent(Tensor tensor, size_t axis) { return (size_t)tensor.shape[axis]; }

static inline bool is_vector(Tensor tensor, size_t length) {
    return tensor.rank == 1 && extent(tensor, 0) == length;
}

static inline bool is_matrix(Tensor tensor, size_t rows, size_t columns) {
    return tensor.rank == 2 && extent(tensor, 0) == rows && extent(tensor, 1) == columns;
}
