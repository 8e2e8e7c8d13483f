/* An operator's access to its attributes, tensors and threads. */
#include "operator.h"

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

Problem run_tasks(const Call *call, void (*task)(void *, size_t), size_t count, void *shared) {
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
