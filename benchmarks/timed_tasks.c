/* Stands between ONNX Runtime and the operators, and times the work that they share out among threads. */
#define _POSIX_C_SOURCE 200809L
#include <time.h>

#include "../server/lastword/kernels/ort/api.h"

typedef OrtStatus *Register(OrtSessionOptions *, const OrtApiBase *);
typedef OrtStatus *CreateKernel(const OrtCustomOp *, const OrtApi *, const OrtKernelInfo *, void **);

/* timed_server.py clears these before each run, and reads them after it. */
double parallel_seconds;
double predicted_seconds; /* for the same tasks on `many_threads`, were they equal and none any slower */

static size_t threads, many_threads;
static Register *real_register;
static CreateKernel *real_create_kernel; /* all the operators have the same */
static const OrtApi *real_api;
static OrtApi timed_api;

void stand_before(Register *operators, size_t actual, size_t many) {
    real_register = operators, threads = actual, many_threads = many;
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

static OrtStatus *parallel_for(const OrtKernelContext *context, void (*task)(void *, size_t), size_t tasks,
                               size_t batches, void *shared) {
    const double began = now();
    OrtStatus *status = real_api->KernelContext_ParallelFor(context, task, tasks, batches, shared);
    const double seconds = now() - began;
    const size_t busy_threads = tasks < threads ? tasks : threads;
    const size_t rounds = (tasks + many_threads - 1) / many_threads;
    parallel_seconds += seconds;
    predicted_seconds += seconds * (double)busy_threads / (double)tasks * (double)rounds;
    return status;
}

static OrtStatus *create_kernel(const OrtCustomOp *op, const OrtApi *api, const OrtKernelInfo *info,
                                void **kernel) {
    return real_create_kernel(op, &timed_api, info, kernel);
}

static OrtStatus *add_operator(OrtCustomOpDomain *domain, const OrtCustomOp *op) {
    real_create_kernel = op->CreateKernelV2;
    ((OrtCustomOp *)op)->CreateKernelV2 = create_kernel;
    return real_api->CustomOpDomain_Add(domain, op);
}

static const OrtApi *get_timed_api(uint32_t version) { return &timed_api; }

OrtStatus *RegisterCustomOps(OrtSessionOptions *options, const OrtApiBase *base) {
    real_api = base->GetApi(ORT_API_VERSION);
    timed_api = *real_api;
    timed_api.CustomOpDomain_Add = add_operator;
    timed_api.KernelContext_ParallelFor = parallel_for;
    return real_register(options, &(OrtApiBase){get_timed_api});
}
