// NCCL, with the fault that STAND_IN_NCCL names. Ranks send nothing: a result is the rank's own data.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "gpus.h"

enum { SYSTEM_ERROR = 2, INVALID_USAGE = 5, REMOTE_ERROR };

typedef struct {
    Gpu *gpu;
    int rank, size, collectives_run;
    _Atomic int asynchronous_error;
    _Atomic bool is_aborted;
} Communicator;

typedef struct { char bytes[128]; } UniqueId;

extern char **environ;
static const char *last_error = "";

static bool has_fault(const char *name, int rank) {
    const char *only = setting("STAND_IN_NCCL_RANK");
    return !strcmp(setting("STAND_IN_NCCL"), name) && (!*only || atoi(only) == rank);
}

// As in NCCL, the cause is printed only with NCCL_DEBUG, and to standard output by default.
static int fail(int error, const char *cause) {
    last_error = cause;
    if (*setting("NCCL_DEBUG")) {
        FILE *log = fopen(setting("NCCL_DEBUG_FILE"), "a") ?: stdout;
        fprintf(log, "NCCL WARN %s\n", cause);
        fflush(log);
    }
    return error;
}

int ncclGetVersion(int *version) { return *version = 22809, SUCCESS; }
int ncclGetUniqueId(UniqueId *id) { return *id = (UniqueId){"stand-in"}, SUCCESS; }
const char *ncclGetLastError(Communicator *communicator) { return last_error; }

const char *ncclGetErrorString(int error) {
    return error == SYSTEM_ERROR   ? "unhandled system error (run with NCCL_DEBUG=INFO for details)"
           : error == REMOTE_ERROR ? "remote process exited or there was a network error"
                                   : "invalid usage (run with NCCL_DEBUG=WARN for details)";
}

int ncclCommInitRankConfig(Communicator **made, int size, UniqueId id, int rank, void *config) {
    use(NULL, __func__);
    for (char **entry = environ; *entry; entry++)
        if (!strncmp(*entry, "NCCL_", 5)) record("environment", current, *entry);
    if (has_fault("start", rank))
        return fail(SYSTEM_ERROR, "Error while creating shared memory segment /dev/shm/nccl-x");
    *made = malloc(sizeof **made);
    **made = (Communicator){current, rank, size};
    return SUCCESS;
}

int ncclCommCount(Communicator *communicator, int *size) { return *size = communicator->size, SUCCESS; }
int ncclCommUserRank(Communicator *communicator, int *rank) { return *rank = communicator->rank, SUCCESS; }
int ncclCommDestroy(Communicator *communicator) { return record(__func__, communicator->gpu, ""), SUCCESS; }

int ncclCommAbort(Communicator *communicator) {
    record(__func__, communicator->gpu, "");
    return communicator->is_aborted = true, SUCCESS;
}

int ncclCommGetAsyncError(Communicator *communicator, int *error) {
    return *error = communicator->asynchronous_error, SUCCESS;
}

static void hang(Communicator *communicator) {
    while (!communicator->is_aborted) usleep(10000);
}

static void meet_peers(const Work *work) {
    Communicator *communicator = work->target;
    if (communicator->collectives_run++ < atoi(setting("STAND_IN_NCCL_AFTER"))) return;
    if (has_fault("link", communicator->rank))
        communicator->asynchronous_error = fail(REMOTE_ERROR, "socketProgress: Connection closed by remote peer");
    if (has_fault("link", communicator->rank) || has_fault("stall", communicator->rank)) hang(communicator);
}

static int collective(const char *call, const void *source, void *result, size_t count, int type,
                      Communicator *communicator, Stream *stream) {
    static const int itemsizes[] = {1, 1, 4, 4, 8, 8, 2, 4, 8, 2};
    char detail[64];
    snprintf(detail, sizeof detail, "priority=%d", stream ? stream->priority : 0);
    record(call, communicator->gpu, detail);
    // NCCL connects to its peers in the first collective, on the calling thread.
    if (has_fault("connect", communicator->rank)) hang(communicator);
    if (has_fault("collective", communicator->rank))
        return fail(SYSTEM_ERROR, "socketStartConnect: Connect failed: No route to host");
    if (submit(stream, (Work){meet_peers, communicator})) return INVALID_USAGE;
    return submit(stream, (Work){copy, result, source, count * itemsizes[type]});
}

#define COLLECTIVE(name, ...)                                                          \
    int name(const void *source, void *result, size_t count, int type, ##__VA_ARGS__,  \
             Communicator *communicator, Stream *stream) {                             \
        return collective(#name, source, result, count, type, communicator, stream);   \
    }

COLLECTIVE(ncclAllReduce, int reduction)
COLLECTIVE(ncclReduce, int reduction, int root)
COLLECTIVE(ncclReduceScatter, int reduction)
COLLECTIVE(ncclBroadcast, int root)
COLLECTIVE(ncclAllGather)

// CuPy does not load without these.
#define UNUSED(name) int name() { return INVALID_USAGE; }
UNUSED(ncclBcast) UNUSED(ncclCommCuDevice) UNUSED(ncclCommInitAll) UNUSED(ncclCommSplit)
UNUSED(ncclGroupStart) UNUSED(ncclGroupEnd) UNUSED(ncclSend) UNUSED(ncclRecv)
