/* The library's entry points: presents each Operator to ONNX Runtime in the "lastword" domain. */
#include <pthread.h>
#include <stdlib.h>

#include "operator.h"

EXPORT const char *lastword_instruction_sets(void);
EXPORT bool lastword_cpu_has(const char *instruction_set);
EXPORT OrtStatus *RegisterCustomOps(OrtSessionOptions *options, const OrtApiBase *base);

/* One node of one session. */
typedef struct {
    const Operator *operator;
    const OrtApi *api;
    const Isa *isa;
    OrtAllocator *allocator;
    size_t threads;
    max_align_t settings[];
} Kernel;

static const Operator *operator_of(const OrtCustomOp *op) { return (const Operator *)op; }

static size_t count_ports(const Port *ports) {
    size_t count = 0;
    while (ports[count].type) count++;
    return count;
}

static const char *name(const OrtCustomOp *op) { return operator_of(op)->name; }
static const char *provider(const OrtCustomOp *op) { return "CPUExecutionProvider"; }
static size_t input_count(const OrtCustomOp *op) { return count_ports(operator_of(op)->inputs); }
static size_t output_count(const OrtCustomOp *op) { return count_ports(operator_of(op)->outputs); }
static int output_presence(const OrtCustomOp *op, size_t index) { return INPUT_OUTPUT_REQUIRED; }
static int input_memory(const OrtCustomOp *op, size_t index) { return OrtMemTypeDefault; }

static int input_presence(const OrtCustomOp *op, size_t index) {
    return operator_of(op)->inputs[index].optional ? INPUT_OUTPUT_OPTIONAL : INPUT_OUTPUT_REQUIRED;
}

static ElementType input_type(const OrtCustomOp *op, size_t index) {
    return operator_of(op)->inputs[index].type;
}

static ElementType output_type(const OrtCustomOp *op, size_t index) {
    return operator_of(op)->outputs[index].type;
}

static OrtStatus *status_of(const OrtApi *api, Problem problem) {
    return problem ? api->CreateStatus(ORT_INVALID_ARGUMENT, problem) : NULL;
}

static OrtStatus *create_kernel(const OrtCustomOp *op, const OrtApi *api, const OrtKernelInfo *info,
                                void **created) {
    const Operator *operator = operator_of(op);
    const Node node = {api, info};
    char wanted[32] = "";
    const bool fits = string_attribute(&node, "instruction_set", wanted, sizeof wanted);
    const Isa *isa = fits ? find_isa(wanted) : NULL;
    if (!isa) return status_of(api, "this CPU has no such instruction set");
    Kernel *kernel = calloc(1, sizeof(Kernel) + operator->settings_size);
    if (!kernel) return status_of(api, "out of memory");
    kernel->operator = operator;
    kernel->api = api;
    kernel->isa = isa;
    kernel->threads = (size_t)int_attribute(&node, "threads", 1);

    Problem problem = operator->configure ? operator->configure(kernel->settings, &node) : NULL;
    OrtStatus *status = status_of(api, problem);
    if (!status) status = api->KernelInfoGetAllocator(info, OrtMemTypeDefault, &kernel->allocator);
    if (status) free(kernel);
    else *created = kernel;
    return status;
}

static void destroy_kernel(void *created) {
    Kernel *kernel = created;
    if (kernel) kernel->api->ReleaseAllocator(kernel->allocator);
    free(kernel);
}

static OrtStatus *compute(void *created, OrtKernelContext *context) {
    const Kernel *kernel = created;
    const Call call = {kernel->api, context, kernel->isa, kernel->allocator, kernel->threads};
    return status_of(kernel->api, kernel->operator->compute(kernel->settings, &call));
}

static const OrtCustomOp CALLBACKS = {
    .version = ORT_API_VERSION,
    .GetName = name,
    .GetExecutionProviderType = provider,
    .GetInputType = input_type,
    .GetInputTypeCount = input_count,
    .GetOutputType = output_type,
    .GetOutputTypeCount = output_count,
    .GetInputCharacteristic = input_presence,
    .GetOutputCharacteristic = output_presence,
    .GetInputMemoryType = input_memory,
    .CreateKernelV2 = create_kernel,
    .KernelComputeV2 = compute,
    .KernelDestroy = destroy_kernel,
};

static const Operator *const DEFINITIONS[] = {OPERATORS(ADDRESS_OF)};
enum { OPERATOR_COUNT = sizeof DEFINITIONS / sizeof *DEFINITIONS };

/* The domain and its operators must outlive every session, so they are made once and kept. */
static OrtStatus *find_domain(const OrtApi *api, OrtCustomOpDomain **found) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static Operator operators[OPERATOR_COUNT];
    static OrtCustomOpDomain *domain;

    OrtStatus *status = NULL;
    pthread_mutex_lock(&lock);
    if (!domain) {
        status = api->CreateCustomOpDomain("lastword", &domain);
        for (size_t i = 0; i < OPERATOR_COUNT && !status; i++) {
            operators[i] = *DEFINITIONS[i];
            operators[i].callbacks = CALLBACKS;
            status = api->CustomOpDomain_Add(domain, &operators[i].callbacks);
        }
    }
    *found = domain;
    pthread_mutex_unlock(&lock);
    return status;
}

OrtStatus *RegisterCustomOps(OrtSessionOptions *options, const OrtApiBase *base) {
    const OrtApi *api = base->GetApi(ORT_API_VERSION);
    if (!api) return status_of(base->GetApi(1), "this ONNX Runtime is too old for lastword");
    OrtCustomOpDomain *domain;
    OrtStatus *status = find_domain(api, &domain);
    return status ? status : api->AddCustomOpDomain(options, domain);
}

#define NAME_AND_SPACE(name) #name " "
const char *lastword_instruction_sets(void) { return INSTRUCTION_SETS(NAME_AND_SPACE); }
bool lastword_cpu_has(const char *instruction_set) { return find_isa(instruction_set); }
