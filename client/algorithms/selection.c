#include "client/algorithms/selection.h"

#include "common/base/limits.h"
#include "common/base/macros.h"

const char *const operation_names[OPERATION_END] = {"allreduce", "allgather", "broadcast",
                                                    "barrier"};
const char *const method_names[METHOD_END] = {"recursive_doubling", "halving_doubling", "ring",
                                              "dissemination",      "binomial",         "chain"};

static algorithm *const algorithms[OPERATION_END][METHOD_END] = {
    [OPERATION_ALLREDUCE] = {[METHOD_RECURSIVE_DOUBLING] = allreduce_recursive_doubling,
                             [METHOD_HALVING_DOUBLING] = allreduce_halving_doubling,
                             [METHOD_RING] = allreduce_ring},
    [OPERATION_ALLGATHER] =
        {[METHOD_DISSEMINATION] = allgather_dissemination, [METHOD_RING] = allgather_ring},
    [OPERATION_BROADCAST] =
        {[METHOD_BINOMIAL] = broadcast_binomial, [METHOD_CHAIN] = broadcast_chain},
    [OPERATION_BARRIER] = {[METHOD_DISSEMINATION] = barrier_dissemination},
};

/* A rule holds up to so many bytes, and so many more for each rank. The first that holds wins. */
struct rule {
    enum method method;
    size_t bytes;
    size_t bytes_per_rank;
};

enum {
    RULES = 3
};
#define ALWAYS SIZE_MAX

/* clang-format off */
static const struct rule memory_rules[OPERATION_END][RULES] = {
    [OPERATION_ALLREDUCE] = {{METHOD_RECURSIVE_DOUBLING, 8 * KIB},
                             {METHOD_HALVING_DOUBLING, 0, 16 * KIB},
                             {METHOD_RING, ALWAYS}},
    [OPERATION_ALLGATHER] = {{METHOD_DISSEMINATION, 32 * KIB}, {METHOD_RING, ALWAYS}},
    [OPERATION_BROADCAST] = {{METHOD_BINOMIAL, 0, 64 * KIB}, {METHOD_CHAIN, ALWAYS}},
    [OPERATION_BARRIER] = {{METHOD_DISSEMINATION, ALWAYS}},
};

static const struct rule network_rules[OPERATION_END][RULES] = {
    [OPERATION_ALLREDUCE] = {{METHOD_RECURSIVE_DOUBLING, 64 * KIB},
                             {METHOD_HALVING_DOUBLING, 0, 64 * KIB},
                             {METHOD_RING, ALWAYS}},
    [OPERATION_ALLGATHER] = {{METHOD_DISSEMINATION, 64 * KIB}, {METHOD_RING, ALWAYS}},
    [OPERATION_BROADCAST] = {{METHOD_BINOMIAL, 0, 64 * KIB}, {METHOD_CHAIN, ALWAYS}},
    [OPERATION_BARRIER] = {{METHOD_DISSEMINATION, ALWAYS}},
};
/* clang-format on */

/* Each rank's share of a segment. On a network it must also cover the bytes in flight. */
enum {
    MEMORY_BLOCK_BYTES = 64 * KIB,
    NETWORK_BLOCK_BYTES = 512 * KIB
};

const char *operation_name(unsigned operation)
{
    return operation > 0 && operation < OPERATION_END ? operation_names[operation - 1] : "";
}

const char *method_name(unsigned method)
{
    return method > 0 && method < METHOD_END ? method_names[method - 1] : "";
}

algorithm *selection_find(enum operation operation, enum method method)
{
    return algorithms[operation][method];
}

static bool copy_alone(const struct shape *shape, uint32_t index, struct round *round)
{
    if (index == 0)
        round_copy_input(round, (struct span){0, shape->count});
    return index == 0;
}

struct choice selection_choose(const struct topology *topology, enum operation operation,
                               size_t bytes)
{
    if (topology->size == 1)
        return (struct choice){METHOD_ANY, copy_alone, SIZE_MAX};

    const struct rule *rule = (topology->shares_memory ? memory_rules : network_rules)[operation];
    while (bytes > rule->bytes + rule->bytes_per_rank * topology->size)
        rule++;
    const enum method method =
        algorithms[operation][topology->forced] != NULL ? topology->forced : rule->method;
    const size_t block_bytes = topology->shares_memory ? MEMORY_BLOCK_BYTES : NETWORK_BLOCK_BYTES;
    return (struct choice){method, algorithms[operation][method],
                           operation == OPERATION_ALLREDUCE ? block_bytes * topology->size
                                                            : SIZE_MAX};
}
