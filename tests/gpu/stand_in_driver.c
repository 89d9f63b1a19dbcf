/* A stand-in for libcuda.so.1. Each stream is a thread, so a missing wait shows as a wrong result.
 *
 *     STAND_IN_DEVICES      how many there are: 2
 *     STAND_IN_COPY_US      how long each upload takes besides its bytes
 *     STAND_IN_MOST_PINNED  the largest pinned allocation
 *     STAND_IN_ANY_POINTER  takes all memory for device 0's */
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tests/gpu/stand_in.h"

enum {
    INVALID_CONTEXT = 201,
    MOST_REGIONS = 64,
    MOST_CONTEXTS = 8
};

struct CUctx_st {
    int device;
};

/* Queued steps hold references too, so that the program may destroy an event while they wait for
 * it. */
struct CUevent_st {
    uint64_t recorded;
    uint64_t reached;
    size_t holders;
};

struct step {
    struct step *next;
    void (*function)(void *);
    void *to;
    const void *from;
    size_t bytes;
    long delay_us;
    cuda_event event;
    uint64_t mark;
    bool is_wait;
};

struct CUstream_st {
    struct step *first;
    struct step **end;
    bool is_running;
    bool is_destroyed;
};

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t has_news = PTHREAD_COND_INITIALIZER;
static struct CUctx_st contexts[2] = {{0}, {1}};
static struct CUstream_st default_stream = {.end = &default_stream.first};
static struct region {
    uint8_t *start;
    size_t size;
    int device;
} regions[MOST_REGIONS];
static atomic_size_t downloads;
static _Thread_local cuda_context current[MOST_CONTEXTS];
static _Thread_local size_t depth;

unsigned cuInit(unsigned flags)
{
    DEMAND(flags == 0);
    return stand_in_setting("STAND_IN_DEVICES", 2) > 0 ? 0 : DRIVER_NO_DEVICE;
}

unsigned cuGetErrorName(unsigned result, const char **name)
{
    *name = result == DRIVER_OUT_OF_MEMORY ? "CUDA_ERROR_OUT_OF_MEMORY" : NULL;
    return *name == NULL;
}

unsigned cuDeviceGetCount(int *count)
{
    *count = (int)stand_in_setting("STAND_IN_DEVICES", 2);
    return 0;
}

unsigned cuDeviceGet(int *device, int ordinal)
{
    *device = ordinal;
    return 0;
}

unsigned cuDevicePrimaryCtxRetain(cuda_context *context, int device)
{
    *context = &contexts[device];
    return 0;
}

unsigned cuDevicePrimaryCtxRelease_v2(int device UNUSED)
{
    return 0;
}

unsigned cuCtxPushCurrent_v2(cuda_context context)
{
    DEMAND(context != NULL && depth < MOST_CONTEXTS);
    current[depth++] = context;
    return 0;
}

unsigned cuCtxPopCurrent_v2(cuda_context *context)
{
    DEMAND(depth > 0);
    *context = current[--depth];
    return 0;
}

static struct region find_region(cuda_address address)
{
    struct region found = {0};
    pthread_mutex_lock(&mutex);
    for (size_t i = 0; i < MOST_REGIONS; i++) {
        if (address - driver_address(regions[i].start) < regions[i].size)
            found = regions[i];
    }
    pthread_mutex_unlock(&mutex);
    return found;
}

static void replace_region(const uint8_t *start, struct region with)
{
    struct region *region = regions;
    pthread_mutex_lock(&mutex);
    while (region->start != start)
        DEMAND(++region < regions + MOST_REGIONS);
    *region = with;
    pthread_mutex_unlock(&mutex);
}

static size_t in_pages(size_t bytes)
{
    return (bytes + 0xFFFF) & ~(size_t)0xFFFF;
}

void *stand_in_reach(cuda_address address, size_t bytes)
{
    if (bytes == 0 || stand_in_setting("STAND_IN_ANY_POINTER", 0) != 0)
        return driver_pointer(address);
    const struct region region = find_region(address);
    DEMAND(address + bytes <= driver_address(region.start) + region.size);
    return driver_pointer(address + in_pages(region.size));
}

unsigned cuMemAlloc_v2(cuda_address *address, size_t bytes)
{
    DEMAND(depth > 0 && bytes > 0);
    const size_t half = in_pages(bytes);
    uint8_t *start = mmap(NULL, 2 * half, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED || mprotect(start + half, half, PROT_READ | PROT_WRITE) != 0)
        return DRIVER_OUT_OF_MEMORY;
    replace_region(NULL, (struct region){start, bytes, current[depth - 1]->device});
    *address = driver_address(start);
    return 0;
}

unsigned cuMemFree_v2(cuda_address address)
{
    const struct region region = find_region(address);
    replace_region(region.start, (struct region){0});
    return munmap(region.start, 2 * in_pages(region.size)) != 0;
}

unsigned cuMemHostAlloc(void **memory, size_t bytes, unsigned flags UNUSED)
{
    if (depth == 0)
        return INVALID_CONTEXT;
    *memory =
        bytes <= (size_t)stand_in_setting("STAND_IN_MOST_PINNED", LONG_MAX) ? malloc(bytes) : NULL;
    return *memory != NULL ? 0 : DRIVER_OUT_OF_MEMORY;
}

unsigned cuMemFreeHost(void *memory)
{
    free(memory);
    return 0;
}

unsigned cuPointerGetAttributes(unsigned count, unsigned *keys, void **values, cuda_address address)
{
    const struct region region = find_region(address);
    const bool is_known = region.size > 0 || stand_in_setting("STAND_IN_ANY_POINTER", 0) != 0;
    for (size_t i = 0; i < count; i++) {
        if (keys[i] == DRIVER_POINTER_MEMORY_TYPE)
            *(unsigned *)values[i] = is_known ? DRIVER_MEMORY_DEVICE : 0;
        else if (keys[i] == DRIVER_POINTER_DEVICE)
            *(int *)values[i] = is_known ? region.device : -2;
        else if (keys[i] == DRIVER_POINTER_RANGE_START)
            *(cuda_address *)values[i] = driver_address(region.start);
        else if (keys[i] == DRIVER_POINTER_RANGE_SIZE)
            *(size_t *)values[i] = region.size;
    }
    return 0;
}

/* The caller of this function and of the next must hold the mutex. */
static void let_go(cuda_event event)
{
    if (event != NULL && --event->holders == 0)
        free(event);
}

static void take_step(const struct step *step)
{
    while (step->is_wait && step->event->reached < step->mark)
        pthread_cond_wait(&has_news, &mutex);
    pthread_mutex_unlock(&mutex);
    if (step->delay_us > 0)
        usleep((useconds_t)step->delay_us);
    if (step->function != NULL)
        step->function(step->to);
    else if (step->bytes > 0)
        memcpy(step->to, step->from, step->bytes);
    pthread_mutex_lock(&mutex);
    if (step->event != NULL)
        step->event->reached = MAX(step->event->reached, step->mark);
    let_go(step->event);
}

static void *run_stream(void *context)
{
    cuda_stream stream = context;
    pthread_mutex_lock(&mutex);
    while (stream->first != NULL || !stream->is_destroyed) {
        struct step *step = stream->first;
        if (step == NULL) {
            pthread_cond_wait(&has_news, &mutex);
            continue;
        }
        take_step(step);
        if ((stream->first = step->next) == NULL)
            stream->end = &stream->first;
        free(step);
        pthread_cond_broadcast(&has_news);
    }
    pthread_mutex_unlock(&mutex);
    free(stream);
    return NULL;
}

static unsigned enqueue(cuda_stream stream, struct step stated)
{
    if (depth == 0)
        return INVALID_CONTEXT;
    struct step *step = malloc(sizeof *step);
    pthread_t thread;
    DEMAND(step != NULL);
    *step = stated;
    stream = stream != NULL ? stream : &default_stream;
    pthread_mutex_lock(&mutex);
    if (step->event != NULL) {
        step->mark = step->event->recorded += !step->is_wait;
        step->event->holders++;
    }
    *stream->end = step;
    stream->end = &step->next;
    DEMAND(stream->is_running ||
           (pthread_create(&thread, NULL, run_stream, stream) == 0 && pthread_detach(thread) == 0));
    stream->is_running = true;
    pthread_cond_broadcast(&has_news);
    pthread_mutex_unlock(&mutex);
    return 0;
}

unsigned cuStreamCreate(cuda_stream *stream, unsigned flags UNUSED)
{
    DEMAND(depth > 0 && (*stream = calloc(1, sizeof **stream)) != NULL);
    (*stream)->end = &(*stream)->first;
    return enqueue(*stream, (struct step){0});
}

unsigned cuStreamDestroy_v2(cuda_stream stream)
{
    pthread_mutex_lock(&mutex);
    stream->is_destroyed = true;
    pthread_cond_broadcast(&has_news);
    pthread_mutex_unlock(&mutex);
    return 0;
}

/* The address 3 is a stream that captures. */
unsigned cuStreamIsCapturing(cuda_stream stream, unsigned *status)
{
    *status = driver_address(stream) == 3;
    return 0;
}

unsigned cuThreadExchangeStreamCaptureMode(unsigned *mode)
{
    *mode = 0;
    return 0;
}

unsigned cuStreamSynchronize(cuda_stream stream)
{
    pthread_mutex_lock(&mutex);
    while ((stream != NULL ? stream : &default_stream)->first != NULL)
        pthread_cond_wait(&has_news, &mutex);
    pthread_mutex_unlock(&mutex);
    return 0;
}

unsigned cuMemcpyHtoDAsync_v2(cuda_address to, const void *from, size_t bytes, cuda_stream stream)
{
    return enqueue(stream, (struct step){.to = stand_in_reach(to, bytes),
                                         from,
                                         bytes,
                                         stand_in_setting("STAND_IN_COPY_US", 0)});
}

unsigned cuMemcpyDtoHAsync_v2(void *to, cuda_address from, size_t bytes, cuda_stream stream)
{
    downloads++;
    return enqueue(stream, (struct step){.to = to, stand_in_reach(from, bytes), bytes});
}

size_t stand_in_count_downloads(void)
{
    return downloads;
}

unsigned cuLaunchHostFunc(cuda_stream stream, void (*function)(void *), void *context)
{
    return enqueue(stream, (struct step){.function = function, context});
}

unsigned cuEventCreate(cuda_event *event, unsigned flags UNUSED)
{
    DEMAND(depth > 0 && (*event = calloc(1, sizeof **event)) != NULL);
    (*event)->holders = 1;
    return 0;
}

unsigned cuEventDestroy_v2(cuda_event event)
{
    pthread_mutex_lock(&mutex);
    let_go(event);
    pthread_mutex_unlock(&mutex);
    return 0;
}

unsigned cuEventRecord(cuda_event event, cuda_stream stream)
{
    return enqueue(stream, (struct step){.event = event});
}

unsigned cuStreamWaitEvent(cuda_stream stream, cuda_event event, unsigned flags UNUSED)
{
    return enqueue(stream, (struct step){.event = event, .is_wait = true});
}

unsigned cuEventQuery(cuda_event event)
{
    pthread_mutex_lock(&mutex);
    const bool is_reached = event->reached >= event->recorded;
    pthread_mutex_unlock(&mutex);
    return is_reached ? 0 : DRIVER_NOT_READY;
}
