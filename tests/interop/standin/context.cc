// What a worker calls to learn whether the context is lost.

#include <cuda_runtime_api.h>
#include <unistd.h>

#include <cstdlib>

extern "C" {

cudaError_t cudaStreamQuery(cudaStream_t) {
    const char* file = getenv("STANDIN_FAULT_FILE");
    return file && access(file, F_OK) == 0 ? cudaErrorIllegalAddress : cudaSuccess;
}

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode*) {
    return cudaSuccess;
}

}  // extern "C"
