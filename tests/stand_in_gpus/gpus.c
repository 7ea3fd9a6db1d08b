// The GPUs, the record of who uses them, and the queue of their work.
#define _GNU_SOURCE
#include "gpus.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MAX_GPUS = 16 };

Gpu visible[MAX_GPUS];
int visible_count;
_Thread_local Gpu *current;

static int records;
static Graph queue;
static pthread_mutex_t queueing = PTHREAD_MUTEX_INITIALIZER, running = PTHREAD_MUTEX_INITIALIZER;

const char *setting(const char *name) { return getenv(name) ?: ""; }

__attribute__((constructor)) static void find_gpus(void) {
    Gpu all[MAX_GPUS] = {0};
    int count = 0, length;
    for (const char *text = setting("STAND_IN_GPUS"); *text; text += length, count++) {
        Gpu *gpu = &all[count];
        sscanf(text, "%[^,],%d,%d,%zu,%[^,],%16c;%n", gpu->name, &gpu->capability,
               &gpu->multiprocessors, &gpu->free_bytes, gpu->bus_id, gpu->uuid, &length);
        gpu->number = count;
    }
    const char *chosen = getenv("CUDA_VISIBLE_DEVICES") ?: "0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15";
    for (unsigned number; sscanf(chosen, "%u%n", &number, &length) == 1 && number < count;) {
        visible[visible_count++] = all[number];
        chosen += length + (chosen[length] == ',');
    }
    records = open(setting("STAND_IN_RECORDS"), O_WRONLY | O_APPEND | O_CLOEXEC);
}

void record(const char *call, const Gpu *gpu, const char *detail) {
    char line[1024];
    int thread = gettid() == getpid() ? 0 : gettid();
    int length = snprintf(line, sizeof line, "%d\t%d\t%d\t%s\t%.900s\n", atoi(setting("PMI_RANK")),
                          thread, gpu ? gpu->number : -1, call, detail);
    write(records, line, length);
}

Gpu *use(Gpu *gpu, const char *call) {
    current = gpu ?: current ?: visible;
    record(call, current, "");
    return current;
}

static void append(Graph *graph, Work work) {
    Work *added = malloc(sizeof work);
    *added = work;
    added->next = NULL;
    *(graph->first ? &graph->last->next : &graph->first) = added;
    graph->last = added;
}

int submit(Stream *stream, Work work) {
    if (stream && stream->gpu != current) return INVALID_HANDLE;
    if (stream) stream->is_in_queue = true;
    pthread_mutex_lock(&queueing);
    append(stream && stream->capture ? stream->capture : &queue, work);
    pthread_mutex_unlock(&queueing);
    return SUCCESS;
}

void finish(void) {
    pthread_mutex_lock(&running);
    pthread_mutex_lock(&queueing);
    Work *work = queue.first;
    queue.first = NULL;
    pthread_mutex_unlock(&queueing);
    for (Work *next; work; work = next) {
        next = work->next;
        work->run(work);
        free(work);
    }
    pthread_mutex_unlock(&running);
}

void copy(const Work *work) { memmove(work->target, work->source, work->size); }
