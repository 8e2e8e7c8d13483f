/* A libFuzzer target for the operators' checks of their attributes, shapes and indices.
 *
 * It stands in for ort/operator.c, so that a case needs no session. Each tensor is an allocation of its own,
 * so the sanitizers see any access that a check should have refused. */
#include <stdlib.h>
#include <string.h>

#include "isa/arithmetic.h"
#include "ort/operator.h"

enum { PORTS = 13, MAX_RANK = 5, VALUES = 16, ATTRIBUTES = 12, NAME = 24, MAX_BYTES = 1 << 18 };

/* operator_seeds.py writes these. Numbers are as wide as the operators compare them, so that libFuzzer can
 * copy what a check wanted. */
typedef struct {
    char name[NAME];
    int64_t value; /* or the bits of a float */
} Attribute;

typedef struct {
    uint8_t is_absent, rank;
    int64_t shape[MAX_RANK];
    int32_t values[VALUES]; /* repeated to fill the tensor */
} Input;

typedef struct {
    char operator[NAME];
    uint8_t instruction_set, threads;
    Attribute attributes[ATTRIBUTES];
    Input inputs[PORTS];
} Case;

#define NAME_OF(name) #name,
static const Operator *const DEFINITIONS[] = {OPERATORS(ADDRESS_OF)};
static const char *const SETS[] = {INSTRUCTION_SETS(NAME_OF)};
#define PICK(list, index) (list)[(index) % (sizeof(list) / sizeof *(list))]

static struct {
    Case given;
    const Operator *operator;
    Tensor inputs[PORTS];
    void *outputs[4];
} run;

int64_t int_attribute(const Node *node, const char *name, int64_t otherwise) {
    for (size_t i = 0; i < ATTRIBUTES; i++)
        if (!strncmp(run.given.attributes[i].name, name, NAME)) return run.given.attributes[i].value;
    return otherwise;
}

float float_attribute(const Node *node, const char *name, float otherwise) {
    return float_of((uint32_t)int_attribute(node, name, bits_of(otherwise)));
}

/* NULL for a shape that ONNX Runtime would refuse, or that is too large to be quick. */
static void *allocate(ElementType type, const int64_t *shape, size_t rank, size_t *bytes) {
    *bytes = type == UINT8 ? 1 : type == INT16 ? 2 : type == INT64 ? 8 : 4;
    for (size_t axis = 0; axis < rank; axis++)
        if (shape[axis] < 0 || shape[axis] > MAX_BYTES || (*bytes *= (size_t)shape[axis]) > MAX_BYTES)
            return NULL;
    return malloc(*bytes);
}

__attribute__((no_sanitize("address"))) /* which would take most of the time */
static void fill(ElementType type, const int32_t *values, uint8_t *data, size_t bytes) {
    if (type == INT64)
        for (size_t i = 0; i < bytes / 8; i++) ((int64_t *)data)[i] = values[i % VALUES];
    else
        for (size_t i = 0; i < bytes; i++) data[i] = ((const uint8_t *)values)[i % (4 * VALUES)];
}

static bool make_inputs(void) {
    for (size_t i = 0; run.operator->inputs[i].type; i++) {
        const Port port = run.operator->inputs[i];
        const Input *given = &run.given.inputs[i];
        if (port.optional && given->is_absent % 2) continue;
        size_t rank = given->rank % (MAX_RANK + 1), bytes;
        void *data = allocate(port.type, given->shape, rank, &bytes);
        if (!data) return false;
        fill(port.type, given->values, data, bytes);
        run.inputs[i] = (Tensor){true, data, given->shape, rank};
    }
    return true;
}

Tensor input(const Call *call, size_t index) { return run.inputs[index]; }

/* A cache or a state is asked for with its input's own shape, and is bound to that input. */
bool output(const Call *call, size_t index, const int64_t *shape, size_t rank, void **data) {
    for (size_t i = 0; index > 0 && i < PORTS; i++)
        if (run.inputs[i].shape == shape) return (*data = (void *)run.inputs[i].data);
    size_t bytes;
    return (*data = run.outputs[index] = allocate(run.operator->outputs[index].type, shape, rank, &bytes));
}

void *borrow(const Call *call, size_t bytes) { return bytes <= 64 * MAX_BYTES ? malloc(bytes) : NULL; }
void give_back(const Call *call, void *memory) { free(memory); }

Problem run_tasks(const Call *call, void (*task)(void *, size_t), size_t count, void *shared) {
    while (count) task(shared, --count);
    return NULL;
}

size_t LLVMFuzzerMutate(uint8_t *bytes, size_t size, size_t max_size);

static int64_t *some_number(Case *c) {
    Input *input = &PICK(c->inputs, (size_t)rand());
    return rand() % 4 ? &input->shape[(size_t)rand() % larger(input->rank % (MAX_RANK + 1), 1)]
                      : &PICK(c->attributes, (size_t)rand()).value;
}

/* Changed bytes seldom make shapes that agree, so most mutations take a small number, or copy one. */
size_t LLVMFuzzerCustomMutator(uint8_t *bytes, size_t size, size_t max_size, unsigned seed) {
    Case c = {0};
    memcpy(&c, bytes, smaller(size, sizeof c));
    srand(seed);
    Input *input = &PICK(c.inputs, (size_t)rand());
    switch (rand() % 9) {
    case 0: c.threads = (uint8_t)rand(), c.instruction_set = (uint8_t)rand(); break;
    case 1: input->rank = (uint8_t)rand(), input->is_absent = (uint8_t)rand(); break;
    case 2: *input = PICK(c.inputs, (size_t)rand()); break;
    case 3: PICK(input->values, (size_t)rand()) = rand() % 8 - 1; break;
    case 4: *some_number(&c) = rand() % 20; break;
    case 5: *some_number(&c) = 1 << rand() % 11; break;
    case 6: *some_number(&c) = *some_number(&c); break;
    default: LLVMFuzzerMutate((uint8_t *)&c, sizeof c, sizeof c);
    }
    memcpy(bytes, &c, smaller(max_size, sizeof c));
    return smaller(max_size, sizeof c);
}

static const Operator *find_operator(const char *name) {
    for (size_t i = 0; i < sizeof DEFINITIONS / sizeof *DEFINITIONS; i++)
        if (!strncmp(name, DEFINITIONS[i]->name, NAME)) return DEFINITIONS[i];
    return NULL;
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    memset(&run, 0, sizeof run);
    memcpy(&run.given, bytes, smaller(size, sizeof run.given));
    const Operator *operator = run.operator = find_operator(run.given.operator);
    if (!operator) return -1;
    const Isa *isa = find_isa(PICK(SETS, run.given.instruction_set));
    const Call call = {.isa = isa ? isa : find_isa(""), .threads = run.given.threads};
    void *settings = calloc(1, operator->settings_size);
    const Problem problem = operator->configure ? operator->configure(settings, &(Node){0}) : NULL;
    if (!problem && make_inputs()) operator->compute(settings, &call);
    free(settings);
    for (size_t i = 0; i < PORTS; i++) free((void *)run.inputs[i].data);
    for (size_t i = 0; i < 4; i++) free(run.outputs[i]);
    return 0;
}
