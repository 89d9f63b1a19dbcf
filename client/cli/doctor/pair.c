#include "client/cli/doctor/pair.h"

#include "client/cli/bench/bench.h"
#include "common/base/error.h"
#include "common/base/limits.h"
#include "common/base/text.h"

enum {
    FIRST_BYTES = 256 * KIB,
    MOST_BYTES = 16 * MIB,
    LONG_ENOUGH_US = 10000,
    TIMING_MS = 30
};

static const char *name_of(const char *const *names, int32_t count, int32_t number)
{
    return number > 0 && number <= count ? names[number - 1] : "unknown";
}

/* Times the link. Sizes grow only until the latency no longer counts, so that a slow link is not
 * kept busy for long. */
static muster_status measure(muster_comm *comm, json_t *pair, muster_error *error)
{
    struct bench bench = {comm, BENCH_ALLREDUCE, sizeof(float), TIMING_MS};
    struct bench_result latency;
    struct bench_result result = {0};
    muster_status status = bench_run(&bench, &latency, error);
    for (size_t bytes = FIRST_BYTES; status == MUSTER_OK && bytes <= MOST_BYTES &&
                                     result.median_us < MAX(LONG_ENOUGH_US, 10 * latency.median_us);
         bytes *= 8) {
        bench.bytes = bytes;
        status = bench_run(&bench, &result, error);
    }
    if (status == MUSTER_OK) {
        json_object_set_new(pair, "latencyUs", json_real(latency.median_us));
        json_object_set_new(pair, "bytesPerSecond",
                            json_real((double)bench.bytes / result.median_us * 1e6));
    }
    return status;
}

struct dial {
    muster_node *node;
    int32_t from;
    int32_t to;
    bool is_ours;
    int64_t timeout_ms;
};

/* The lower rank of a group is the one that dials. */
static void try_dial(const struct dial *dial, json_t *pair)
{
    static const char *const paths[] = {"direct", "reversed", "relayed"};
    static const char *const carriers[] = {"shared memory", "tls", "plaintext"};
    const muster_comm_options options = {sizeof options, dial->timeout_ms, .has_rank = 1,
                                         .rank = !dial->is_ours};
    char key[64] = "";
    text_append(key, sizeof key, "%d to %d", dial->from, dial->to);
    muster_comm *comm;
    muster_link link = {sizeof link};
    muster_error error;
    muster_status status = muster_comm_group(dial->node, key, 2, &options, &comm, &error);
    if (status == MUSTER_OK)
        status = muster_barrier(comm, &error);
    if (status == MUSTER_OK)
        status = muster_comm_link(comm, dial->is_ours, &link, &error);
    if (status == MUSTER_OK && dial->from < dial->to) {
        json_object_set_new(pair, "transport",
                            json_string(name_of(carriers, COUNT_OF(carriers), link.carrier)));
        status = measure(comm, pair, &error);
    }
    json_array_append_new(
        json_object_get(pair, "dials"),
        json_pack("{sisissss}", "from", dial->from, "to", dial->to, "path",
                  status == MUSTER_OK ? name_of(paths, COUNT_OF(paths), link.path) : "failed",
                  "reason", status == MUSTER_OK ? link.detour : error.message));
    muster_comm_free(comm);
}

json_t *doctor_try_pair(muster_node *node, int32_t rank, int32_t other, int64_t timeout_ms)
{
    json_t *pair = json_pack("{s[]}", "dials");
    const int32_t low = MIN(rank, other);
    const int32_t high = MAX(rank, other);
    try_dial(&(struct dial){node, low, high, rank == low, timeout_ms}, pair);
    try_dial(&(struct dial){node, high, low, rank == high, timeout_ms}, pair);
    return pair;
}
