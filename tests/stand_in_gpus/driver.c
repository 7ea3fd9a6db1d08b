// CUDA's driver. Unlike the runtime, it opens no context by itself. Only one kernel does anything.
#include <stdio.h>
#include <string.h>

#include "gpus.h"

#define NEED_CONTEXT if (!current) return INVALID_CONTEXT; use(NULL, __func__)

int cudaDriverGetVersion(int *version);
int cudaDeviceGetPCIBusId(char *text, int length, int ordinal);
int cudaDeviceGetAttribute(int *value, int attribute, int ordinal);
int cudaEventRecord(Event *event, Stream *stream);
int cudaGraphInstantiate(Graph **ready, Graph *graph, uint64_t flags);

int cuInit(int flags) { return visible_count ? SUCCESS : NO_DEVICE; }
int cuDriverGetVersion(int *version) { return cudaDriverGetVersion(version); }
int cuGetErrorName(int error, const char **name) { return *name = "CUDA_ERROR", SUCCESS; }
int cuGetErrorString(int error, const char **text) { return *text = "in the stand-in", SUCCESS; }
// NVRTC asks for the driver's cache of kernels in this way.
int cuGetExportTable(const void **table, const void *id) { return *table = NULL, INVALID_HANDLE; }

int cuDeviceGetCount(int *count) { return *count = visible_count, SUCCESS; }
int cuDeviceGet(int *device, int ordinal) { return *device = ordinal, SUCCESS; }
int cuDeviceGetUuid_v2(char *uuid, int device) { return memcpy(uuid, visible[device].uuid, 16), SUCCESS; }

int cuDeviceGetPCIBusId(char *text, int length, int device) {
    return cudaDeviceGetPCIBusId(text, length, device);
}

int cuDeviceGetAttribute(int *value, int attribute, int device) {
    return cudaDeviceGetAttribute(value, attribute, device);
}

int cuDevicePrimaryCtxRetain(Gpu **context, int device) {
    return record(__func__, *context = &visible[device], ""), SUCCESS;
}

int cuCtxGetCurrent(Gpu **context) { return *context = current, SUCCESS; }
int cuCtxGetDevice(int *device) { NEED_CONTEXT; return *device = current - visible, SUCCESS; }

int cuCtxGetStreamPriorityRange(int *least, int *greatest) {
    NEED_CONTEXT;
    return *least = 0, *greatest = -5, SUCCESS;
}

int cuEventRecordWithFlags(Event *event, Stream *stream, int flags) {
    NEED_CONTEXT;
    return cudaEventRecord(event, stream);
}

int cuGraphInstantiateWithFlags(Graph **ready, Graph *graph, uint64_t flags) {
    NEED_CONTEXT;
    return cudaGraphInstantiate(ready, graph, flags);
}

int cuGraphDestroy(Graph *graph) { return SUCCESS; }
int cuGraphExecDestroy(Graph *graph) { return SUCCESS; }

// A module is its GPU, and a function its name.

int cuModuleLoadData(Gpu **module, const void *image) { NEED_CONTEXT; return *module = current, SUCCESS; }
int cuModuleUnload(Gpu *module) { return record(__func__, module, ""), SUCCESS; }
int cuFuncSetAttribute(char *function, int attribute, int value) { NEED_CONTEXT; return SUCCESS; }

int cuModuleGetFunction(char **function, Gpu *module, const char *name) {
    return *function = strdup(name), SUCCESS;
}

int cuOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, char *function, int threads, size_t shared) {
    NEED_CONTEXT;
    return *blocks = 4, SUCCESS;
}

// The kernel of comm/stopwatch.cu, by which the watchdog sees a GPU's progress.
static void click(const Work *work) { *(int64_t *)work->target = ++*(int64_t *)work->source; }

static int launch(const char *function, Stream *stream, void ***arguments) {
    if (strcmp(function, "click")) return stream && stream->gpu != current ? INVALID_HANDLE : SUCCESS;
    return submit(stream, (Work){click, .source = *arguments[0], .target = *arguments[1]});
}

typedef struct {
    unsigned grid[3], block[3], shared_bytes;
    Stream *stream;
} Configuration;

int cuLaunchKernelEx(Configuration *how, char *function, void ***arguments, void *extra) {
    NEED_CONTEXT;
    return launch(function, how->stream, arguments);
}
