/* A stand-in for libnccl.so.2, whose ranks meet in a file. Like the original, it waits for a dead
 * rank for ever, until some rank aborts, which ends all calls with stale data. A call is not on its
 * stream until its state has been asked. If its configuration names a network, it loads that
 * plug-in, and passes a message round the ranks on it before its first call.
 *
 *     STAND_IN_NCCL_RELEASE  22809
 *     STAND_IN_NCCL_ABSENT   the rank that never connects
 *     STAND_IN_NCCL_ENDLESS  the rank whose communicator is never destroyed
 *     STAND_IN_NCCL_FAILING  the rank whose third call fails on the stream */
#include <fcntl.h>
#include <sched.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/base/text.h"
#include "common/tensor/kernel.h"
#include "tests/gpu/net_driver.h"
#include "tests/gpu/stand_in.h"

enum {
    SYSTEM_ERROR = 2,
    MOST_RANKS = 8,
    SLOT_BYTES = 1 << 16
};

struct meeting {
    atomic_int connected;
    atomic_uint_fast64_t arrivals;
    uint8_t slots[MOST_RANKS][SLOT_BYTES];
};

struct task {
    nccl_comm comm;
    const uint8_t *in;
    uint8_t *out;
    size_t bytes;
    muster_dtype dtype;
    muster_op op; /* 0 if it only moves bytes. */
    bool scatters;
    int root; /* -1 for an allgather. */
    cuda_stream stream;
};

struct ncclComm {
    struct meeting *meeting;
    int size;
    int rank;
    bool is_blocking;
    struct net_driver network; /* Its `net` is NULL if NCCL's own network is used. */
    struct net_ends ring;
    int label;
    struct task *pending;
    atomic_int running;
    atomic_bool is_aborted;
    atomic_uint state;
    uint64_t barriers; /* Only the stream's thread uses this field and the next. */
    int calls;
};

unsigned ncclGetVersion(int *release)
{
    *release = (int)stand_in_setting("STAND_IN_NCCL_RELEASE", 22809);
    return 0;
}

const char *ncclGetErrorString(unsigned result UNUSED)
{
    return "unhandled system error";
}

const char *ncclGetLastError(nccl_comm comm UNUSED)
{
    return "the stand-in was told to fail";
}

/* The real one accepts a key in any build. Without TLS, it then fails every connection. */
unsigned ncclSetEncryption(const struct nccl_key_config *config)
{
    if (config->magic != 0xcafebeef)
        fprintf(stderr, "ncclSetEncryption: config is not valid\n");
#ifdef STAND_IN_HAS_TLS
    if (config->mode != NCCL_KEY_MODE)
        fprintf(stderr, "it did not use the pre-shared key\n");
#endif
    printf("key %s\n", config->key);
    fflush(stdout);
    return 0;
}

unsigned ncclGetUniqueId(struct nccl_id *id)
{
    *id = (struct nccl_id){"nccl-XXXXXX"};
    char path[4096] = "";
    text_append(path, sizeof path, "%s/%s", getenv("TMPDIR") != NULL ? getenv("TMPDIR") : "/tmp",
                id->bytes);
    const int fd = mkstemp(path);
    DEMAND(fd >= 0 && ftruncate(fd, sizeof(struct meeting)) == 0 && close(fd) == 0);
    TEXT_COPY(id->bytes, strrchr(path, '/') + 1);
    return 0;
}

/* Tells this communicator's handles from those of others. */
static int label_of(const struct nccl_id *id)
{
    unsigned hash = 0;
    for (const char *at = id->bytes; *at != '\0'; at++)
        hash = hash * 61 + (unsigned char)*at;
    return (int)(hash >> 1);
}

static bool is_connected(nccl_comm comm)
{
    return comm->meeting->connected == comm->size;
}

unsigned ncclCommInitRankConfig(nccl_comm *out, int size, struct nccl_id id, int rank,
                                struct nccl_config *config)
{
    char path[4096] = "";
    text_append(path, sizeof path, "%s/%s", getenv("TMPDIR") != NULL ? getenv("TMPDIR") : "/tmp",
                id.bytes);
    const int fd = open(path, O_RDWR | O_CLOEXEC);
    nccl_comm comm = *out = calloc(1, sizeof *comm);
    DEMAND(fd >= 0 && comm != NULL && size <= MOST_RANKS && config->magic == 0xcafebeef);
    *comm = (struct ncclComm){
        mmap(NULL, sizeof(struct meeting), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0), size, rank,
        config->is_blocking != 0};
    DEMAND(comm->meeting != MAP_FAILED && close(fd) == 0);
    if (config->network != NULL) {
        comm->network =
            (struct net_driver){.directory = getenv("TMPDIR") != NULL ? getenv("TMPDIR") : "/tmp",
                                .rank = rank,
                                .size = size,
                                .traffic_class = config->traffic_class};
        comm->label = label_of(&id);
        net_driver_load(&comm->network);
        DEMAND(strcmp(config->network, comm->network.net->name) == 0);
    }
    if (rank != stand_in_setting("STAND_IN_NCCL_ABSENT", -1) && ++comm->meeting->connected == size)
        unlink(path);
    while (comm->is_blocking && !is_connected(comm))
        usleep(100);
    return comm->is_blocking ? 0 : NCCL_IN_PROGRESS;
}

static bool meet(nccl_comm comm)
{
    const uint64_t all = ++comm->barriers * (uint64_t)comm->size;
    comm->meeting->arrivals++;
    for (int spins = 0; comm->meeting->arrivals < all && !comm->is_aborted; spins++)
        spins < 1000 ? sched_yield() : usleep(200);
    return !comm->is_aborted;
}

/* Each rank has put its part of one block in its slot. */
static void take(const struct task *task, size_t done, size_t size)
{
    nccl_comm comm = task->comm;
    uint8_t(*slots)[SLOT_BYTES] = comm->meeting->slots;
    const size_t count = size / dtype_size(task->dtype);
    for (int rank = 0; rank < comm->size; rank++) {
        if (task->op != 0 && rank > 0)
            kernel_find(&kernels_portable, task->dtype,
                        task->op)(task->out + done, task->out + done, slots[rank], count);
        else if (task->op != 0 || rank == task->root)
            memcpy(task->out + done, slots[rank], size);
        else if (task->root < 0)
            memcpy(task->out + (size_t)rank * task->bytes + done, slots[rank], size);
    }
    if (task->op == MUSTER_AVG) {
        float wide[SLOT_BYTES / 2];
        converter *widen = kernels_portable.wideners[task->dtype];
        if (widen == NULL) {
            kernels_portable.dividers[task->dtype](task->out + done, count, (uint32_t)comm->size);
            return;
        }
        widen(wide, task->out + done, count);
        kernels_portable.dividers[MUSTER_F32](wide, count, (uint32_t)comm->size);
        kernels_portable.narrowers[task->dtype](task->out + done, wide, count);
    }
}

static void greet_next_rank(nccl_comm comm)
{
    const struct net_driver *network = &comm->network;
    int behind = -1;
    comm->ring = net_driver_pair_up(network, 1, comm->label);
    void *receive = net_driver_receive(network, comm->ring.receiver, &behind, sizeof behind);
    net_driver_wait(network,
                    net_driver_send(network, comm->ring.sender, &comm->rank, sizeof comm->rank));
    net_driver_wait(network, receive);
    DEMAND((behind + 1) % comm->size == comm->rank);
}

static void run_task(void *context)
{
    struct task *task = context;
    nccl_comm comm = task->comm;
    /* The driver cannot be aborted, so all ranks meet first. */
    if (comm->calls == 0 && comm->network.net != NULL && meet(comm))
        greet_next_rank(comm);
    if (++comm->calls == 3 && comm->rank == stand_in_setting("STAND_IN_NCCL_FAILING", -1))
        comm->state = SYSTEM_ERROR;
    bool goes_on = comm->state == 0;
    for (int block = 0; block < (task->scatters ? comm->size : 1); block++) {
        for (size_t done = 0; goes_on && done < task->bytes; done += SLOT_BYTES) {
            const size_t size = MIN(task->bytes - done, SLOT_BYTES);
            memcpy(comm->meeting->slots[comm->rank], task->in + (size_t)block * task->bytes + done,
                   size);
            if (meet(comm) && (!task->scatters || block == comm->rank))
                take(task, done, size);
            goes_on = meet(comm);
        }
    }
    free(task);
    comm->running--;
}

static void launch(nccl_comm comm)
{
    comm->running++;
    DEMAND(cuLaunchHostFunc(comm->pending->stream, run_task, comm->pending) == 0);
    comm->pending = NULL;
}

unsigned ncclCommGetAsyncError(nccl_comm comm, unsigned *state)
{
    *state = comm->pending != NULL || !is_connected(comm) ? NCCL_IN_PROGRESS : comm->state;
    if (comm->pending != NULL)
        launch(comm);
    return 0;
}

static unsigned add_task(const void *in, void *out, size_t count, unsigned type, struct task task)
{
    static const muster_dtype types[] = {MUSTER_I8,  MUSTER_U8,  MUSTER_I32, MUSTER_U32,
                                         MUSTER_I64, MUSTER_U64, MUSTER_F16, MUSTER_F32,
                                         MUSTER_F64, MUSTER_BF16};
    nccl_comm comm = task.comm;
    DEMAND(comm->pending == NULL && is_connected(comm) && type < COUNT_OF(types));
    const size_t ranks = (size_t)comm->size;
    task.dtype = types[type];
    task.bytes = count * dtype_size(task.dtype);
    task.in = stand_in_reach(driver_address(in), task.bytes * (task.scatters ? ranks : 1));
    task.out = stand_in_reach(driver_address(out), task.bytes * (task.root < 0 ? ranks : 1));
    DEMAND((comm->pending = malloc(sizeof task)) != NULL);
    *comm->pending = task;
    if (!comm->is_blocking)
        return NCCL_IN_PROGRESS;
    launch(comm);
    return 0;
}

static muster_op op_of(unsigned reduction)
{
    static const muster_op ops[] = {MUSTER_SUM, MUSTER_PROD, MUSTER_MAX, MUSTER_MIN, MUSTER_AVG};
    DEMAND(reduction < COUNT_OF(ops));
    return ops[reduction];
}

unsigned ncclAllReduce(const void *in, void *out, size_t count, unsigned type, unsigned reduction,
                       nccl_comm comm, cuda_stream stream)
{
    return add_task(in, out, count, type,
                    (struct task){comm, .op = op_of(reduction), .stream = stream});
}

unsigned ncclReduceScatter(const void *in, void *out, size_t count, unsigned type,
                           unsigned reduction, nccl_comm comm, cuda_stream stream)
{
    return add_task(in, out, count, type,
                    (struct task){comm, .op = op_of(reduction), true, .stream = stream});
}

unsigned ncclAllGather(const void *in, void *out, size_t count, unsigned type, nccl_comm comm,
                       cuda_stream stream)
{
    return add_task(in, out, count, type, (struct task){comm, .root = -1, stream});
}

unsigned ncclBroadcast(const void *in, void *out, size_t count, unsigned type, int root,
                       nccl_comm comm, cuda_stream stream)
{
    return add_task(in, out, count, type, (struct task){comm, .root = root, stream});
}

unsigned ncclCommFinalize(nccl_comm comm)
{
    DEMAND(comm->running == 0);
    return 0;
}

unsigned ncclCommDestroy(nccl_comm comm)
{
    DEMAND(comm->running == 0);
    while (comm->rank == stand_in_setting("STAND_IN_NCCL_ENDLESS", -1))
        pause();
    if (comm->ring.sender != NULL)
        net_driver_close(&comm->network, comm->ring);
    munmap(comm->meeting, sizeof *comm->meeting);
    free(comm->pending);
    free(comm);
    return 0;
}

unsigned ncclCommAbort(nccl_comm comm)
{
    comm->is_aborted = true;
    comm->meeting->arrivals += 1ULL << 40;
    while (comm->running > 0)
        usleep(100);
    return ncclCommDestroy(comm);
}
