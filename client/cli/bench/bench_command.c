#include "client/cli/bench/bench_command.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "client/cli/bench/bench.h"
#include "common/base/parse.h"
#include "common/base/text.h"
#include "common/config/flags.h"

enum {
    MOST_SIZES = 64
};

static const char *const operations[] = {"allreduce",      "allgather", "broadcast", "barrier",
                                         "reduce_scatter", "alltoall",  NULL};

struct plan {
    struct bench bench;
    int64_t sizes[MOST_SIZES];
    size_t size_count;
    const char *algorithm;
    const char *device;
    int32_t ordinal;
    bool is_json;
};

static muster_status read_sizes(const char *text, struct plan *plan, muster_error *error)
{
    char copy[1024];
    if (!TEXT_COPY(copy, text))
        return error_set(error, MUSTER_INVALID_ARGUMENT, "the list is too long");
    char *rest = copy;
    for (char *item; (item = strsep(&rest, ",")) != NULL; plan->size_count++) {
        if (plan->size_count == MOST_SIZES)
            return error_set(error, MUSTER_INVALID_ARGUMENT, "expected at most %d sizes",
                             MOST_SIZES);
        text_trim(item, strlen(item) + 1, item);
        if (parse_size(item, &plan->sizes[plan->size_count], error) != MUSTER_OK)
            return MUSTER_INVALID_ARGUMENT;
        if (plan->sizes[plan->size_count] % (int64_t)sizeof(float) != 0)
            return error_set(error, MUSTER_INVALID_ARGUMENT,
                             "%s is not a whole number of 4-byte floats", item);
    }
    return MUSTER_OK;
}

static muster_status read_plan(const char *operation, const char *sizes, const char *time,
                               struct plan *plan, muster_error *error)
{
    int index;
    if (parse_choice(operation, operations, &index, error) != MUSTER_OK)
        return error_wrap(error, MUSTER_INVALID_ARGUMENT, "--operation is \"%.40s\"", operation);
    plan->bench.operation = (enum bench_operation)index;
    if (parse_duration(time, 1, &plan->bench.duration_ms, error) != MUSTER_OK)
        return error_wrap(error, MUSTER_INVALID_ARGUMENT, "--time is \"%.40s\"", time);
    if (read_sizes(plan->bench.operation == BENCH_BARRIER ? "0" : sizes, plan, error) != MUSTER_OK)
        return error_wrap(error, MUSTER_INVALID_ARGUMENT, "--sizes is \"%.80s\"", sizes);
    return MUSTER_OK;
}

static muster_status read_device(struct plan *plan, muster_error *error)
{
    const bool is_local = strcmp(plan->device, "local") == 0;
    const char *text = is_local ? getenv("MUSTER_LOCAL_RANK") : plan->device;
    int64_t ordinal = 0;
    if (text != NULL && parse_integer(text, 0, INT32_MAX, &ordinal, error) != MUSTER_OK)
        return error_wrap(error, MUSTER_INVALID_ARGUMENT, "%s is \"%.40s\"",
                          is_local ? "MUSTER_LOCAL_RANK" : "--device", text);
    plan->ordinal = (int32_t)ordinal;
    return MUSTER_OK;
}

static void print_result(const struct plan *plan, const struct bench_result *result)
{
    const struct bench *bench = &plan->bench;
    const double gigabytes_per_s = (double)bench->bytes / result->median_us / 1000;
    if (plan->is_json) {
        printf(
            "{\"operation\":\"%s\",\"ranks\":%d,\"bytes\":%zu,\"medianUs\":%.4f,\"fastestUs\":%.4f,"
            "\"gigabytesPerSecond\":%.6f,\"calls\":%" PRId64 "}\n",
            operations[bench->operation], muster_comm_size(bench->comm), bench->bytes,
            result->median_us, result->fastest_us, gigabytes_per_s, result->calls);
    } else {
        static const char *const units[] = {"B", "KiB", "MiB", "GiB"};
        size_t unit = 0;
        size_t amount = bench->bytes;
        for (; amount > 0 && amount % 1024 == 0 && unit + 1 < COUNT_OF(units); amount /= 1024)
            unit++;
        printf("%8zu %-3s %12.2f %12.2f %10.3f %9" PRId64 "  ok\n", amount, units[unit],
               result->median_us, result->fastest_us, gigabytes_per_s, result->calls);
    }
    fflush(stdout);
}

static muster_status run_sizes(struct plan *plan, muster_error *error)
{
    const bool speaks = muster_comm_rank(plan->bench.comm) == 0;
    const int32_t size = muster_comm_size(plan->bench.comm);
    if (speaks && size == 1)
        fprintf(stderr,
                "muster bench: this is the only rank; try `muster run -n 2 -- muster bench`\n");
    if (speaks && !plan->is_json)
        printf("%s of float32%s on %d ranks\n%12s %12s %12s %10s %9s  %s\n",
               operations[plan->bench.operation],
               bench_is_in_place(plan->bench.operation) ? ", in place," : "", size, "size",
               "median us", "fastest us", "GB/s", "calls", "results");

    muster_status status = MUSTER_OK;
    for (size_t i = 0; status == MUSTER_OK && i < plan->size_count; i++) {
        struct bench_result result;
        plan->bench.bytes = (size_t)plan->sizes[i];
        status = bench_run(&plan->bench, &result, error);
        /* Print a result only once every rank has found its own output correct. */
        if (status == MUSTER_OK)
            status = muster_barrier(plan->bench.comm, error);
        if (status == MUSTER_OK && speaks)
            print_result(plan, &result);
    }
    return status;
}

static muster_status run_plan(struct plan *plan, muster_error *error)
{
    const muster_comm_options options = {.size = sizeof options, .algorithm = plan->algorithm};
    struct bench *bench = &plan->bench;
    muster_node *node;
    muster_status status = muster_node_join(NULL, &node, error);
    if (status == MUSTER_OK)
        status = muster_comm_world(node, &options, &bench->comm, error);
    if (status == MUSTER_OK && plan->device != NULL)
        status = bench_device_new(bench->comm, plan->ordinal, &bench->device, error);
    if (status == MUSTER_OK)
        status = run_sizes(plan, error);
    bench_device_free(bench->device);
    if (status == MUSTER_OK)
        status = muster_node_finish(node, error);
    if (status != MUSTER_OK)
        fprintf(stderr, "muster bench: %s\n", error->message);
    muster_comm_free(bench->comm);
    muster_node_free(node);
    return status;
}

int command_bench(int argc, char **argv)
{
    struct plan plan = {0};
    const char *operation = "allreduce";
    const char *sizes = "8,1K,64K,1M,16M,128M";
    const char *time = "300ms";
    const char *json = NULL;
    const struct flag flags[] = {
        {"operation", "NAME",
         "allreduce (default), allgather, broadcast, barrier, reduce_scatter or alltoall",
         &operation},
        {"sizes", "LIST", "the bytes of one rank's block (default 8,1K,64K,1M,16M,128M)", &sizes},
        {"time", "DURATION", "how long to time each size (default 300ms)", &time},
        {"algorithm", "NAME", "force one, if the operation has it: ring, chain...",
         &plan.algorithm},
        {"device", "GPU", "use GPU memory: an ordinal, or local for each rank's own", &plan.device},
        {"json", NULL, "print one object for each size", &json},
    };
    struct command_line line = {
        .command = "muster bench",
        .arguments = "[OPTIONS]",
        .summary = "Times a collective and checks its results. Start it on every rank:\n"
                   "  muster run -n 2 [--transport tls] -- muster bench",
        .flags = flags,
        .flag_count = COUNT_OF(flags),
    };
    const int early_exit = flags_parse(&line, argc, argv);
    if (early_exit >= 0)
        return early_exit;
    muster_error error;
    plan.is_json = json != NULL;
    if (read_plan(operation, sizes, time, &plan, &error) != MUSTER_OK ||
        (plan.device != NULL && read_device(&plan, &error) != MUSTER_OK))
        return flags_refuse(&line, &error);
    return run_plan(&plan, &error) == MUSTER_OK ? EXIT_SUCCESS : EXIT_FAILURE;
}
