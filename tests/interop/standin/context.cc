// What a worker calls to learn whether the context is lost, and the benchmark to name the card.

#include <cuda_runtime_api.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>

extern "C" {

cudaError_t cudaStreamQuery(cudaStream_t) {
    const char* file = getenv("STANDIN_FAULT_FILE");
    return file && access(file, F_OK) == 0 ? cudaErrorIllegalAddress : cudaSuccess;
}

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode*) {
    return cudaSuccess;
}

int cuDeviceGetName(char* name, int size, int) {
    snprintf(name, size, "the stand-in");
    return 0;
}

}  // extern "C"
