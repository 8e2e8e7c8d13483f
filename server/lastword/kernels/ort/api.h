/* The few entries of ONNX Runtime's C API that the operators call.
 *
 * The wheels ship no headers. The API is an append-only table of functions, so an entry's slot
 * never moves; tests/interop/test_ort_header.py checks each slot against the real header. */
#pragma once

#include <stddef.h>
#include <stdint.h>

enum { ORT_API_VERSION = 24, ORT_INVALID_ARGUMENT = 2 };
enum { INPUT_OUTPUT_REQUIRED = 0, INPUT_OUTPUT_OPTIONAL = 1, OrtMemTypeDefault = 0 };

typedef enum { FLOAT = 1, UINT8 = 2, INT16 = 5, INT32 = 6, INT64 = 7 } ElementType;

typedef struct OrtStatus OrtStatus;
typedef struct OrtValue OrtValue;
typedef struct OrtAllocator OrtAllocator;
typedef struct OrtKernelInfo OrtKernelInfo;
typedef struct OrtKernelContext OrtKernelContext;
typedef struct OrtSessionOptions OrtSessionOptions;
typedef struct OrtCustomOpDomain OrtCustomOpDomain;
typedef struct OrtCustomOp OrtCustomOp;

#define UNUSED_SLOTS(first, last) void *slots_from_##first[(last) - (first) + 1]

typedef struct {
    OrtStatus *(*CreateStatus)(int code, const char *message);
    UNUSED_SLOTS(1, 25);
    OrtStatus *(*CreateCustomOpDomain)(const char *name, OrtCustomOpDomain **);
    OrtStatus *(*CustomOpDomain_Add)(OrtCustomOpDomain *, const OrtCustomOp *);
    OrtStatus *(*AddCustomOpDomain)(OrtSessionOptions *, OrtCustomOpDomain *);
    UNUSED_SLOTS(29, 50);
    OrtStatus *(*GetTensorMutableData)(OrtValue *, void **);
    UNUSED_SLOTS(52, 74);
    OrtStatus *(*AllocatorAlloc)(OrtAllocator *, size_t bytes, void **);
    OrtStatus *(*AllocatorFree)(OrtAllocator *, void *);
    UNUSED_SLOTS(77, 84);
    OrtStatus *(*KernelInfoGetAttribute_float)(const OrtKernelInfo *, const char *, float *);
    OrtStatus *(*KernelInfoGetAttribute_int64)(const OrtKernelInfo *, const char *, int64_t *);
    OrtStatus *(*KernelInfoGetAttribute_string)(const OrtKernelInfo *, const char *, char *, size_t *);
    UNUSED_SLOTS(88, 89);
    OrtStatus *(*KernelContext_GetInput)(const OrtKernelContext *, size_t, const OrtValue **);
    OrtStatus *(*KernelContext_GetOutput)(OrtKernelContext *, size_t, const int64_t *shape,
                                          size_t rank, OrtValue **);
    UNUSED_SLOTS(92, 92);
    void (*ReleaseStatus)(OrtStatus *);
    UNUSED_SLOTS(94, 131);
    void (*ReleaseAllocator)(OrtAllocator *);
    UNUSED_SLOTS(133, 273);
    OrtStatus *(*KernelContext_ParallelFor)(const OrtKernelContext *, void (*)(void *, size_t),
                                            size_t tasks, size_t batches, void *shared);
    UNUSED_SLOTS(275, 277);
    OrtStatus *(*KernelInfoGetAllocator)(const OrtKernelInfo *, int memory_type, OrtAllocator **);
    UNUSED_SLOTS(279, 377);
    OrtStatus *(*GetTensorData)(const OrtValue *, const void **);
    UNUSED_SLOTS(379, 413);
    OrtStatus *(*GetTensorElementTypeAndShapeDataReference)(const OrtValue *, ElementType *,
                                                            const int64_t **shape, size_t *rank);
} OrtApi;

typedef struct {
    const OrtApi *(*GetApi)(uint32_t version);
} OrtApiBase;

struct OrtCustomOp {
    uint32_t version;
    UNUSED_SLOTS(1, 1);
    const char *(*GetName)(const OrtCustomOp *);
    const char *(*GetExecutionProviderType)(const OrtCustomOp *);
    ElementType (*GetInputType)(const OrtCustomOp *, size_t);
    size_t (*GetInputTypeCount)(const OrtCustomOp *);
    ElementType (*GetOutputType)(const OrtCustomOp *, size_t);
    size_t (*GetOutputTypeCount)(const OrtCustomOp *);
    UNUSED_SLOTS(8, 8);
    void (*KernelDestroy)(void *kernel);
    /* ONNX Runtime calls these three without checking them for null. */
    int (*GetInputCharacteristic)(const OrtCustomOp *, size_t);
    int (*GetOutputCharacteristic)(const OrtCustomOp *, size_t);
    int (*GetInputMemoryType)(const OrtCustomOp *, size_t);
    UNUSED_SLOTS(13, 16);
    OrtStatus *(*CreateKernelV2)(const OrtCustomOp *, const OrtApi *, const OrtKernelInfo *,
                                 void **kernel);
    OrtStatus *(*KernelComputeV2)(void *kernel, OrtKernelContext *);
    UNUSED_SLOTS(19, 25);
};
