/* Loads the operators in LIBRARY, with a table of ONNX Runtime's API whose ParallelFor fails. */
#include <dlfcn.h>

#include "ort/api.h"

static const OrtApi *real;
static OrtApi faulty;
static OrtStatus *(*create)(const OrtCustomOp *, const OrtApi *, const OrtKernelInfo *, void **);

static OrtStatus *fail(const OrtKernelContext *context, void (*task)(void *, size_t), size_t tasks,
                       size_t batches, void *shared) {
    return real->CreateStatus(ORT_INVALID_ARGUMENT, "injected");
}

static OrtStatus *create_faulty(const OrtCustomOp *op, const OrtApi *api, const OrtKernelInfo *info,
                                void **kernel) {
    return create(op, &faulty, info, kernel);
}

static OrtStatus *add_faulty(OrtCustomOpDomain *domain, const OrtCustomOp *op) {
    create = op->CreateKernelV2;
    ((OrtCustomOp *)op)->CreateKernelV2 = create_faulty;
    return real->CustomOpDomain_Add(domain, op);
}

static const OrtApi *get_faulty(uint32_t version) { return &faulty; }

OrtStatus *RegisterCustomOps(OrtSessionOptions *options, const OrtApiBase *base) {
    real = base->GetApi(ORT_API_VERSION);
    faulty = *real;
    faulty.KernelContext_ParallelFor = fail;
    faulty.CustomOpDomain_Add = add_faulty;
    OrtStatus *(*register_ops)(OrtSessionOptions *, const OrtApiBase *) =
        dlsym(dlopen(LIBRARY, RTLD_NOW), "RegisterCustomOps");
    return register_ops(options, &(OrtApiBase){get_faulty});
}
