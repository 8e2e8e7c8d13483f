/* An operator's access to its attributes, tensors and threads. */
#define _POSIX_C_SOURCE 200809L
#include "operator.h"

#include <time.h>

EXPORT void lastword_pause_every(double seconds, bool (*pause)(void));

static bool succeeded(const OrtApi *api, OrtStatus *status) {
    if (status) api->ReleaseStatus(status);
    return !status;
}

int64_t int_attribute(const Node *node, const char *name, int64_t otherwise) {
    int64_t value;
    OrtStatus *status = node->api->KernelInfoGetAttribute_int64(node->info, name, &value);
    return succeeded(node->api, status) ? value : otherwise;
}

float float_attribute(const Node *node, const char *name, float otherwise) {
    float value;
    OrtStatus *status = node->api->KernelInfoGetAttribute_float(node->info, name, &value);
    return succeeded(node->api, status) ? value : otherwise;
}

bool string_attribute(const Node *node, const char *name, char *value, size_t size) {
    size_t needed = size;
    OrtStatus *status = node->api->KernelInfoGetAttribute_string(node->info, name, value, &needed);
    return succeeded(node->api, status) || needed <= size;
}

Tensor input(const Call *call, size_t index) {
    const OrtApi *api = call->api;
    const OrtValue *value = NULL;
    ElementType type;
    Tensor tensor = {.present = true};
    bool found = succeeded(api, api->KernelContext_GetInput(call->context, index, &value)) &&
                 value && succeeded(api, api->GetTensorData(value, &tensor.data)) &&
                 succeeded(api, api->GetTensorElementTypeAndShapeDataReference(
                                    value, &type, &tensor.shape, &tensor.rank));
    return found ? tensor : (Tensor){0};
}

bool output(const Call *call, size_t index, const int64_t *shape, size_t rank, void **data) {
    const OrtApi *api = call->api;
    OrtValue *value = NULL;
    OrtStatus *status = api->KernelContext_GetOutput(call->context, index, shape, rank, &value);
    return succeeded(api, status) && value &&
           succeeded(api, api->GetTensorMutableData(value, data));
}

void *borrow(const Call *call, size_t bytes) {
    void *memory = NULL;
    return succeeded(call->api, call->api->AllocatorAlloc(call->allocator, bytes, &memory)) ? memory : NULL;
}

void give_back(const Call *call, void *memory) {
    succeeded(call->api, call->api->AllocatorFree(call->allocator, memory));
}

static Problem run_together(const Call *call, void (*task)(void *, size_t), size_t count, void *shared) {
    if (count == 1) {
        task(shared, 0);
    } else if (count > 1) {
        /* With no batches asked for, a thread that runs out of tasks takes another's. */
        const OrtApi *api = call->api;
        OrtStatus *status = api->KernelContext_ParallelFor(call->context, task, count, 0, shared);
        REQUIRE(succeeded(api, status), "the threads could not run every task");
    }
    return NULL;
}

/* Enough that threads seldom wait for a wave's last task, yet a tenth of a second of the longest attention. */
enum { WAVE_TASKS_PER_THREAD = 256 };

static _Thread_local struct {
    bool (*pause)(void);
    double seconds, since;
} pausing;

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

/* Graphs that this thread runs will call `pause` after each `seconds` of work, and fail if it returns false. */
void lastword_pause_every(double seconds, bool (*pause)(void)) {
    pausing.pause = pause, pausing.seconds = seconds, pausing.since = now();
}

typedef struct {
    void (*task)(void *, size_t);
    void *shared;
    size_t first;
} Wave;

static void wave_task(void *shared, size_t index) {
    const Wave *wave = shared;
    wave->task(wave->shared, wave->first + index);
}

Problem run_tasks(const Call *call, void (*task)(void *, size_t), size_t count, void *shared) {
    if (!pausing.pause) return run_together(call, task, count, shared);
    const size_t most = WAVE_TASKS_PER_THREAD * larger(call->threads, 1);
    for (Wave wave = {task, shared, 0}; wave.first < count; wave.first += most) {
        if (now() - pausing.since >= pausing.seconds) {
            REQUIRE(pausing.pause(), "the run was stopped");
            pausing.since = now();
        }
        const Problem problem = run_together(call, wave_task, smaller(most, count - wave.first), &wave);
        if (problem) return problem;
    }
    return NULL;
}
