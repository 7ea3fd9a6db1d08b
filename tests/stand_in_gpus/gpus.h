// What the stand-ins for CUDA's runtime, its driver and NCCL share.
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// Error codes, which are the same in the runtime and the driver.
enum { SUCCESS, OUT_OF_MEMORY = 2, NO_DEVICE = 100, INVALID_DEVICE, INVALID_CONTEXT = 201,
       INVALID_HANDLE = 400 };

typedef struct {
    char name[64], uuid[16], bus_id[16];
    int number, capability, multiprocessors;
    size_t free_bytes;
} Gpu;

// Something that a stream does. A graph is a list of these.
typedef struct Work {
    void (*run)(const struct Work *);
    void *target;
    const void *source;
    size_t size;
    struct Work *next;
} Work;

typedef struct { Work *first, *last; } Graph;

typedef struct {
    Gpu *gpu;
    int priority;
    Graph *capture;
    // Until it is, the stream's copies run at once, even while the queue hangs.
    bool is_in_queue;
} Stream;

typedef struct {
    Gpu *gpu;
    Graph *capture;
    double seconds;
} Event;

extern Gpu visible[];
extern int visible_count;
// The GPU whose context is current on this thread, if any is.
extern _Thread_local Gpu *current;

const char *setting(const char *name);
void record(const char *call, const Gpu *gpu, const char *detail);
// Makes `gpu` current. Without one it takes the current GPU, or else the first, as the runtime does.
Gpu *use(Gpu *gpu, const char *call);

// Adds `work` to the stream's capture if it has one, and else to the queue.
int submit(Stream *stream, Work work);
// Runs the queue. Nothing runs before the host waits for it, which is as late as CUDA allows.
void finish(void);
void copy(const Work *work);
