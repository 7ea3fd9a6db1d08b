// CUDA's runtime, as far as CuPy calls it for distnet. A GPU's memory is the host's.
#include <driver_types.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

#include "gpus.h"

#define USE(gpu) use(gpu, __func__)

// Calls that open no context.

int cudaDriverGetVersion(int *version) { return *version = 13000, SUCCESS; }
int cudaGetDeviceCount(int *count) { return (*count = visible_count) ? SUCCESS : NO_DEVICE; }
int cudaGetDevice(int *ordinal) { return *ordinal = current ? current - visible : 0, SUCCESS; }
int cudaGetLastError(void) { return SUCCESS; }

int cudaGetDeviceProperties(struct cudaDeviceProp *properties, int ordinal) {
    const Gpu *gpu = &visible[ordinal];
    *properties = (struct cudaDeviceProp){.major = gpu->capability / 10,
                                          .minor = gpu->capability % 10,
                                          .multiProcessorCount = gpu->multiprocessors};
    strcpy(properties->name, gpu->name);
    return SUCCESS;
}

int cudaDeviceGetAttribute(int *value, int attribute, int ordinal) {
    const Gpu *gpu = &visible[ordinal];
    *value = attribute == cudaDevAttrComputeCapabilityMajor   ? gpu->capability / 10
             : attribute == cudaDevAttrComputeCapabilityMinor ? gpu->capability % 10
             : attribute == cudaDevAttrMultiProcessorCount    ? gpu->multiprocessors
                                                              : 0;
    return SUCCESS;
}

int cudaDeviceGetPCIBusId(char *text, int length, int ordinal) {
    return snprintf(text, length, "%s", visible[ordinal].bus_id), SUCCESS;
}

// Since CUDA 12 this opens the GPU's context at once.
int cudaSetDevice(int ordinal) {
    if (ordinal < visible_count && !visible[ordinal].free_bytes) return OUT_OF_MEMORY;
    return ordinal < visible_count ? (USE(&visible[ordinal]), SUCCESS) : INVALID_DEVICE;
}

// Memory. It is never unmapped, so that queued work cannot outlive it.

typedef struct Block {
    char *start;
    size_t size;
    struct Block *next;
} Block;

static Block *_Atomic blocks;

static Block *block_at(const void *address) {
    Block *block = blocks;
    while (block && (size_t)((char *)address - block->start) >= block->size) block = block->next;
    return block;
}

static int allocate(void **address, size_t size) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    Block *block = malloc(sizeof *block);
    *address = mmap(NULL, size, PROT_READ | PROT_WRITE, flags, -1, 0);
    *block = (Block){*address, size, blocks};
    while (!__atomic_compare_exchange_n(&blocks, &block->next, block, false, __ATOMIC_SEQ_CST,
                                        __ATOMIC_SEQ_CST)) {}
    return SUCCESS;
}

int cudaMemGetInfo(size_t *free, size_t *total) {
    return *free = *total = USE(NULL)->free_bytes, SUCCESS;
}

int cudaMalloc(void **address, size_t size) {
    if (size > USE(NULL)->free_bytes) return OUT_OF_MEMORY;
    current->free_bytes -= size;
    return allocate(address, size);
}

int cudaFree(void *address) {
    USE(NULL)->free_bytes += address ? block_at(address)->size : 0;
    return SUCCESS;
}

int cudaHostAlloc(void **address, size_t size, int flags) { return USE(NULL), allocate(address, size); }
int cudaFreeHost(void *address) { return USE(NULL), SUCCESS; }

// CuPy asks this only to learn whether a host array is pinned.
int cudaPointerGetAttributes(struct cudaPointerAttributes *attributes, const void *address) {
    *attributes = (struct cudaPointerAttributes){block_at(address) ? cudaMemoryTypeHost : 0};
    return USE(NULL), SUCCESS;
}

int cudaMemcpyAsync(void *target, const void *source, size_t size, int kind, Stream *stream) {
    USE(NULL);
    if (stream && !stream->is_in_queue && !stream->capture)
        return memmove(target, source, size), SUCCESS;
    bool is_staged = !block_at(source) && !*setting("STAND_IN_READS_PAGEABLE_MEMORY");
    if (is_staged) source = memcpy(malloc(size), source, size);
    int status = submit(stream, (Work){copy, target, source, size});
    if (!block_at(target)) finish();
    return status;
}

int cudaMemcpy(void *target, const void *source, size_t size, int kind) {
    return USE(NULL), finish(), memmove(target, source, size), SUCCESS;
}

static void fill(const Work *work) { memset(work->target, (intptr_t)work->source, work->size); }

int cudaMemsetAsync(void *target, int value, size_t size, Stream *stream) {
    return USE(NULL), submit(stream, (Work){fill, target, (void *)(intptr_t)value, size});
}

int cudaMemset(void *target, int value, size_t size) {
    return cudaMemsetAsync(target, value, size, NULL);
}

// Streams and events. All streams share one queue, so none has to wait for another.

enum { MAX_CAPTURING = 64 };
static Stream *capturing[MAX_CAPTURING];
static int capturing_count;

int cudaStreamCreateWithPriority(Stream **stream, int flags, int priority) {
    *stream = malloc(sizeof **stream);
    **stream = (Stream){USE(NULL), priority};
    return SUCCESS;
}

int cudaStreamDestroy(Stream *stream) { return USE(NULL), SUCCESS; }
int cudaDeviceSynchronize(void) { return USE(NULL), finish(), SUCCESS; }

int cudaStreamSynchronize(Stream *stream) {
    if (!stream || stream->is_in_queue) finish();
    return USE(NULL), SUCCESS;
}

int cudaEventCreateWithFlags(Event **event, int flags) {
    *event = malloc(sizeof **event);
    **event = (Event){USE(NULL)};
    return SUCCESS;
}

static void note_time(const Work *work) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    ((Event *)work->target)->seconds = now.tv_sec + now.tv_nsec / 1e9;
}

int cudaEventRecord(Event *event, Stream *stream) {
    if (event->gpu != USE(NULL)) return INVALID_HANDLE;
    event->capture = stream ? stream->capture : NULL;
    return submit(stream, (Work){note_time, event});
}

int cudaStreamWaitEvent(Stream *stream, Event *event, int flags) {
    if (stream) stream->is_in_queue = true;
    if (event->capture && !stream->capture) {
        stream->capture = event->capture;
        capturing[capturing_count++] = stream;
    }
    return USE(NULL), SUCCESS;
}

int cudaEventDestroy(Event *event) { return USE(NULL), SUCCESS; }
int cudaEventSynchronize(Event *event) { return USE(NULL), finish(), SUCCESS; }
int cudaEventQuery(Event *event) { return USE(NULL), finish(), SUCCESS; }

int cudaEventElapsedTime(float *milliseconds, Event *start, Event *end) {
    return *milliseconds = 1e3 * (end->seconds - start->seconds), USE(NULL), SUCCESS;
}

// Graphs. A stream joins a capture by waiting for one of its events, and the capture's end is theirs.

int cudaStreamBeginCapture(Stream *stream, int mode) {
    stream->capture = calloc(1, sizeof(Graph));
    capturing[capturing_count++] = stream;
    return USE(NULL), SUCCESS;
}

int cudaStreamIsCapturing(Stream *stream, int *status) {
    return *status = stream && stream->capture, USE(NULL), SUCCESS;
}

int cudaStreamEndCapture(Stream *stream, Graph **graph) {
    *graph = stream->capture;
    while (capturing_count) capturing[--capturing_count]->capture = NULL;
    return USE(NULL), SUCCESS;
}

int cudaGraphInstantiate(Graph **ready, Graph *graph, uint64_t flags) {
    char detail[32];
    snprintf(detail, sizeof detail, "flags=%lu", flags);
    record("instantiate", USE(NULL), detail);
    return *ready = graph, SUCCESS;
}

int cudaGraphLaunch(Graph *graph, Stream *stream) {
    USE(NULL);
    for (Work *work = graph->first; work; work = work->next) submit(stream, *work);
    return SUCCESS;
}

int cudaGraphUpload(Graph *graph, Stream *stream) { return USE(NULL), SUCCESS; }
int cudaGraphDestroy(Graph *graph) { return USE(NULL), SUCCESS; }
int cudaGraphExecDestroy(Graph *graph) { return USE(NULL), SUCCESS; }
