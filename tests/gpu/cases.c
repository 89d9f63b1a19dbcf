/* Usage: gpu_cases CASE [CHUNK_BYTES [INIT_TIMEOUT_MS]], on every rank. Each prints what happened,
 * as lines of "RANK LABEL STATUS REASON BLAMED MESSAGE". */
#include <dlfcn.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/base/clock.h"
#include "common/tensor/elements.h"
#include "common/tensor/kernel.h"
#include "tests/gpu/rank.h"

enum {
    BYTES = 1 << 20,
    SMALL = 1000
};

static struct rank self;
static muster_cuda_options options = {sizeof options};
static uint8_t *pinned[2];

static muster_status tell(const char *label, muster_status status)
{
    const muster_error error = status != MUSTER_OK ? self.error : (muster_error){0};
    printf("%d %s %s %d %d %s\n", self.rank, label, error_status_name(status), error.reason,
           error.rank, error.message);
    return status;
}

static void *buffer(size_t index, size_t offset)
{
    return driver_pointer(self.buffers[index] + offset);
}

static void open_gpu(void)
{
    rank_demand(&self, muster_cuda_new(self.comm, 0, &options, &self.cuda, &self.error));
    if (self.stream != NULL)
        return;
    rank_equip(&self, BYTES);
    for (size_t i = 0; i < COUNT_OF(pinned); i++)
        rank_demand(&self, (muster_status)self.driver.pin((void **)&pinned[i], BYTES, 0));
}

static void dawdle(void *context UNUSED)
{
    usleep(200);
}

/* Small whole numbers, so that every order of reduction gives the same bits. */
static void fill(uint8_t *to, muster_dtype dtype, size_t count, size_t salt)
{
    for (size_t i = 0; i < count; i++) {
        const double value = (double)(1 + (i * 7 + i / 5 + salt + (size_t)self.rank * 3) % 4);
        if (dtype == MUSTER_LONG_DOUBLE)
            *(long double *)(to + i * sizeof(long double)) = value;
        else
            elements_narrow(dtype, &value, to + i * dtype_size(dtype), 1);
    }
}

/* Its input arrives late on the stream, and its output is read there at once. */
static void compare_with_host(muster_collective call, bool is_in_place)
{
    static _Alignas(long double) uint8_t host[2][BYTES];
    static size_t salt;
    const struct driver *driver = &self.driver;
    const size_t count = call.count * (size_t)self.size + 3;
    const size_t bytes = count * dtype_size(call.dtype);
    const size_t out = is_in_place ? 0 : 1;
    unsigned result = driver->launch(self.stream, dawdle, NULL);
    for (size_t i = 0; i < 2; i++) {
        memset(host[i], 0, bytes);
        fill(host[i], call.dtype, count, salt++);
        memcpy(pinned[i], host[i], bytes);
        result |= driver->upload(self.buffers[i], pinned[i], bytes, self.stream);
    }
    call.in = buffer(0, 0);
    call.out = buffer(out, 0);
    rank_demand(&self, muster_cuda_run(self.cuda, &call, self.stream, &self.error));
    for (size_t i = 0; i < 2; i++)
        result |= driver->download(pinned[i], self.buffers[i], bytes, self.stream);
    result |= driver->synchronize(self.stream);
    rank_demand(&self, muster_cuda_wait(self.cuda, &self.error));

    call.in = host[0];
    call.out = host[out];
    rank_demand(&self, muster_run(self.comm, &call, &self.error));
    /* In place, a reduce-scatter may leave anything in the other ranks' blocks. */
    const bool is_partial = is_in_place && call.operation == MUSTER_REDUCE_SCATTER;
    const size_t block = call.count * dtype_size(call.dtype);
    const size_t first = is_partial ? block * (size_t)self.rank : 0;
    if (result != 0 ||
        memcmp(pinned[0] + first, host[0] + first, is_partial ? block : bytes) != 0 ||
        memcmp(pinned[1], host[1], bytes) != 0)
        rank_demand(&self, error_set(&self.error, MUSTER_DATA_LOSS,
                                     "operation %d, %s, %s, count %zu, in place %d is wrong",
                                     call.operation, dtype_name(call.dtype),
                                     reduction_name(call.op), call.count, is_in_place));
}

static void case_exact(void)
{
    static const muster_operation operations[] = {MUSTER_ALLREDUCE, MUSTER_REDUCE_SCATTER,
                                                  MUSTER_ALLGATHER, MUSTER_BROADCAST};
    static const size_t counts[] = {0, 1, 1024, 1025, 20011};
    open_gpu();
    size_t calls = 0;
    for (size_t k = 0; k < COUNT_OF(operations); k++) {
        muster_collective call = {sizeof call, operations[k], MUSTER_F32, MUSTER_SUM};
        for (size_t i = 0; i < 2 * COUNT_OF(counts); i++, calls++) {
            call.count = options.chunk_bytes > 0
                             ? MIN(counts[i / 2], 5 * (size_t)options.chunk_bytes)
                             : counts[i / 2];
            call.root = (int32_t)i % self.size;
            compare_with_host(call, i % 2 == 0);
        }
        call.count = options.chunk_bytes > 0 ? (size_t)options.chunk_bytes / 4 + 76 : SMALL;
        for (call.dtype = MUSTER_I8; call.dtype < MUSTER_CUSTOM; call.dtype++) {
            for (call.op = MUSTER_SUM; call.op <= (k < 2 ? MUSTER_AVG : MUSTER_SUM); call.op++) {
                /* NCCL divides floats before it adds them, which is exact for a power of two. */
                if (kernel_find(&kernels_portable, call.dtype, call.op) != NULL &&
                    (call.op != MUSTER_AVG || !dtype_is_floating(call.dtype) || self.size != 3))
                    compare_with_host(call, calls++ % 2 == 0);
            }
        }
    }
    printf("%d exact OK 0 0 %zu calls\n", self.rank, calls);
}

static muster_status sum(const void *in, void *out, size_t count, void *stream)
{
    const muster_status status = muster_cuda_allreduce(self.cuda, in, out, count, MUSTER_I32,
                                                       MUSTER_SUM, stream, &self.error);
    return status == MUSTER_OK ? muster_cuda_wait(self.cuda, &self.error) : status;
}

static muster_status sum_in_place(size_t count)
{
    return sum(buffer(0, 0), buffer(0, 0), count, self.stream);
}

static void case_open(void)
{
    const char *device = getenv("TEST_DEVICE");
    tell("open", muster_cuda_new(self.comm, device != NULL ? (int32_t)strtol(device, NULL, 10) : 0,
                                 &options, &self.cuda, &self.error));
    tell("host", muster_barrier(self.comm, &self.error));
}

static void case_refusals(void)
{
    static int32_t host[SMALL];
    open_gpu();
    tell("host", sum(host, buffer(0, 0), SMALL, self.stream));
    tell("pinned", sum(buffer(0, 0), pinned[0], SMALL, self.stream));
    tell("overlap", sum(buffer(0, 0), buffer(0, 4), SMALL, self.stream));
    const muster_collective barrier = {sizeof barrier, MUSTER_BARRIER};
    tell("barrier", muster_cuda_run(self.cuda, &barrier, NULL, &self.error));
    tell("sound", sum_in_place(SMALL));
}

static void case_strange_memory(void)
{
    struct driver other = {0};
    cuda_address elsewhere = 0;
    open_gpu();
    rank_demand(&self, driver_open(&other, 1, &self.error));
    rank_demand(&self, driver_enter(&other, &self.error));
    other.allocate(&elsewhere, BYTES);
    driver_leave(&other);
    tell("elsewhere", sum(driver_pointer(elsewhere), buffer(0, 0), SMALL, self.stream));
    tell("short", sum(buffer(0, 0), buffer(1, BYTES - 8), SMALL, self.stream));
    tell("capturing", sum(buffer(0, 0), buffer(0, 0), SMALL, driver_pointer(3)));
    tell("unaligned", sum(buffer(0, 1), buffer(1, 0), SMALL, self.stream));
}

/* The ranks' first chunks are alike, so only the whole count can show the mismatch. */
static void case_disagreement(void)
{
    open_gpu();
    tell("sum", sum_in_place((size_t)(self.rank + 1) * (size_t)options.chunk_bytes / 4));
}

static void case_other_reduction(void)
{
    open_gpu();
    const muster_status status =
        muster_cuda_allreduce(self.cuda, buffer(0, 0), buffer(0, 0), SMALL, MUSTER_I32,
                              self.rank == 0 ? MUSTER_SUM : MUSTER_MAX, self.stream, &self.error);
    tell("sum", status == MUSTER_OK ? muster_cuda_wait(self.cuda, &self.error) : status);
}

static void case_own_stream(void)
{
    open_gpu();
    tell("sum", sum(buffer(0, 0), buffer(0, 0), SMALL, driver_pointer(DRIVER_STREAM_PER_THREAD)));
}

static void case_sums(void)
{
    open_gpu();
    muster_status status = MUSTER_OK;
    for (int i = 0; status == MUSTER_OK && i < 5; i++)
        status = sum_in_place(SMALL);
    tell("sum", status);
    self.driver.synchronize(self.stream);
    tell("host", muster_barrier(self.comm, &self.error));
}

/* Rank 0 lets the others wait, until it hears that they have given up. */
static void case_absence(void)
{
    const muster_instance_options never = {sizeof never, MUSTER_BARRIER};
    muster_instance *instance;
    open_gpu();
    rank_demand(&self, sum_in_place(SMALL));
    tell("sum", self.rank == 0
                    ? muster_instance_resolve(self.comm, "never", &never, &instance, &self.error)
                    : sum_in_place(SMALL));
}

/* The last rank dies, and the others wait on the stream alone, as a framework would. */
static void case_death(void)
{
    open_gpu();
    rank_demand(&self, sum_in_place(SMALL));
    rank_demand(&self, muster_barrier(self.comm, &self.error));
    if (self.rank == self.size - 1) {
        usleep(100000);
        printf("%d dying OK 0 0 %lld\n", self.rank, (long long)clock_now_ns());
        raise(SIGKILL);
    }
    muster_status status = muster_cuda_allreduce(self.cuda, buffer(0, 0), buffer(0, 0), SMALL,
                                                 MUSTER_I32, MUSTER_SUM, self.stream, &self.error);
    self.driver.synchronize(self.stream);
    printf("%d released OK 0 0 %lld\n", self.rank, (long long)clock_now_ns());
    tell("sum", status == MUSTER_OK ? muster_cuda_wait(self.cuda, &self.error) : status);
    muster_cuda_free(self.cuda);
    muster_comm_free(self.comm);
    rank_form(&self);
    open_gpu();
    compare_with_host((muster_collective){sizeof(muster_collective), MUSTER_ALLREDUCE, MUSTER_F32,
                                          MUSTER_SUM, .count = SMALL},
                      true);
    printf("%d again OK 0 0 %d ranks\n", self.rank, self.size);
}

static void case_queue(void)
{
    open_gpu();
    int32_t *value = (int32_t *)pinned[0];
    *value = 1;
    self.driver.upload(self.buffers[0], value, sizeof *value, self.stream);
    /* The others' calls pile up meanwhile. */
    if (self.rank == 0)
        usleep(300000);
    for (int i = 0; i < 1100; i++)
        rank_demand(&self, muster_cuda_allreduce(self.cuda, buffer(0, 0), buffer(0, 0), 1,
                                                 MUSTER_I32, i == 1099 ? MUSTER_SUM : MUSTER_MAX,
                                                 self.stream, &self.error));
    muster_cuda_free(self.cuda);
    self.cuda = NULL;
    self.driver.download(value, self.buffers[0], sizeof *value, self.stream);
    self.driver.synchronize(self.stream);
    printf("%d queue OK 0 0 %d\n", self.rank, *value);
}

static void case_instances(void)
{
    static const muster_op ops[] = {MUSTER_SUM, MUSTER_BXOR};
    open_gpu();
    for (size_t i = 0; i < COUNT_OF(ops); i++) {
        const muster_instance_options stated = {
            sizeof stated, MUSTER_ALLREDUCE, MUSTER_I32, ops[i], .shape = (size_t[]){SMALL}, 1};
        muster_instance *instance;
        rank_demand(&self, muster_cuda_instance_resolve(self.cuda, reduction_name(ops[i]), &stated,
                                                        &instance, &self.error));
        rank_demand(&self, muster_cuda_instance_run(self.cuda, instance, buffer(0, 0), buffer(1, 0),
                                                    self.stream, &self.error));
        printf("%d %s OK 0 0 %s\n", self.rank, reduction_name(ops[i]),
               muster_instance_implementation(instance));
        tell("host", muster_instance_run(instance, pinned[0], pinned[1], &self.error));
        muster_instance_free(instance);
    }
    const muster_instance_options stated = {sizeof stated, MUSTER_ALLREDUCE, MUSTER_I32,
                                            MUSTER_SUM};
    muster_instance *instance;
    tell("mixed",
         self.rank == 0
             ? muster_instance_resolve(self.comm, "mixed", &stated, &instance, &self.error)
             : muster_cuda_instance_resolve(self.cuda, "mixed", &stated, &instance, &self.error));
}

static int count_downloads(void *left, const void *right, size_t count, void *context)
{
    size_t (*counter)(void);
    void *symbol = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "stand_in_count_downloads");
    memcpy(&counter, &symbol, sizeof counter);
    if (*(size_t *)context == 0)
        *(size_t *)context = counter();
    for (size_t i = 0; i < 3 * count; i++)
        ((uint8_t *)left)[i] |= ((const uint8_t *)right)[i];
    return 0;
}

/* This reduction's elements have 3 bytes. */
static void case_own_reduction(void)
{
    size_t downloads = 0;
    const muster_reduction reduction = {sizeof reduction, 3, count_downloads, &downloads};
    muster_op op;
    open_gpu();
    memset(pinned[0], 1 << self.rank, BYTES);
    rank_demand(&self, muster_comm_add_reduction(self.comm, &reduction, &op, &self.error));
    self.driver.upload(self.buffers[0], pinned[0], BYTES, self.stream);
    rank_demand(&self, muster_cuda_allreduce(self.cuda, buffer(0, 0), buffer(0, 0), SMALL,
                                             MUSTER_CUSTOM, op, self.stream, &self.error));
    self.driver.download(pinned[0], self.buffers[0], BYTES, self.stream);
    self.driver.synchronize(self.stream);
    size_t reduced = 0;
    while (pinned[0][reduced] == (1 << self.size) - 1)
        reduced++;
    printf("%d own OK 0 0 %zu bytes after %zu downloads\n", self.rank, reduced, downloads);
}

int main(int argc, char **argv)
{
#define CASE(name)                                                                                 \
    {                                                                                              \
#name, case_##name                                                                         \
    }
    static const struct {
        const char *name;
        void (*run)(void);
    } cases[] = {CASE(exact),          CASE(open),         CASE(refusals),
                 CASE(strange_memory), CASE(disagreement), CASE(other_reduction),
                 CASE(own_stream),     CASE(sums),         CASE(absence),
                 CASE(death),          CASE(queue),        CASE(instances),
                 CASE(own_reduction)};
    options.chunk_bytes = argc > 2 ? strtoll(argv[2], NULL, 10) : 0;
    options.init_timeout_ms = argc > 3 ? strtoll(argv[3], NULL, 10) : 0;
    for (size_t i = 0; argc > 1 && i < COUNT_OF(cases); i++) {
        if (strcmp(argv[1], cases[i].name) != 0)
            continue;
        rank_join(&self);
        cases[i].run();
        rank_end(&self);
        return EXIT_SUCCESS;
    }
    fprintf(stderr, "there is no such case\n");
    return 2;
}
