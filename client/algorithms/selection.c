#include "client/algorithms/selection.h"

#include "common/base/limits.h"

const char *const method_names[METHOD_END] = {"recursive_doubling",
                                              "halving_doubling",
                                              "ring",
                                              "dissemination",
                                              "binomial",
                                              "chain",
                                              "two_level",
                                              "direct"};

/* A rule applies up to a number of bytes, times its `scale` if it has one, and the first rule that
 * applies wins. The numbers come from measurements of up to 8 ranks; reduce uses those of
 * broadcast. The scales carry them to larger groups, by a model in which a round costs as much as
 * moving some bytes: a rule applies while the rounds that it saves outweigh the data that it moves
 * twice. */
struct rule {
    enum method method;
    algorithm *algorithm;
    size_t memory_bytes;
    size_t network_bytes;
    uint32_t (*scale)(uint32_t size);
};

/* A pipeline has about one more round than a tree for each rank. */
static uint32_t each_rank(uint32_t size)
{
    return size;
}

/* The scale for halving and doubling. Folding to a power of two adds two rounds, and doubles what
 * some ranks move. Without folding, the algorithm moves no more than a ring, and gives way only
 * because a ring needs just the links to its neighbours. */
static uint32_t saved_by_halving(uint32_t size)
{
    const bool is_folded = (size & (size - 1)) != 0;
    return is_folded ? size - doublings_to(size) - 1 : 8 * size;
}

struct row {
    const char *name;
    struct rule rules[4];
    bool needs_scratch;
};

#define ALWAYS SIZE_MAX, SIZE_MAX

/* clang-format off */
#define ALLGATHER_RULES {{METHOD_DISSEMINATION, allgather_dissemination, 32 * KIB, 64 * KIB},       \
                         {METHOD_RING, allgather_ring, ALWAYS}}

static const struct row rows[OPERATION_END] = {
    [MUSTER_ALLREDUCE] = {"allreduce", {
        {METHOD_RECURSIVE_DOUBLING, allreduce_recursive_doubling, 32 * KIB, 64 * KIB},
        {METHOD_HALVING_DOUBLING, allreduce_halving_doubling, 64 * KIB, 64 * KIB, saved_by_halving},
        {METHOD_RING, allreduce_ring, ALWAYS},
        {METHOD_TWO_LEVEL, allreduce_two_level}}},
    [MUSTER_REDUCE] = {"reduce", {
        {METHOD_BINOMIAL, reduce_binomial, 64 * KIB, 64 * KIB, each_rank},
        {METHOD_CHAIN, reduce_chain, ALWAYS}}, true},
    [MUSTER_BROADCAST] = {"broadcast", {
        {METHOD_BINOMIAL, broadcast_binomial, 64 * KIB, 64 * KIB, each_rank},
        {METHOD_CHAIN, broadcast_chain, ALWAYS}}},
    [MUSTER_ALLGATHER] = {"allgather", ALLGATHER_RULES},
    [MUSTER_ALLGATHERV] = {"allgatherv", ALLGATHER_RULES},
    [MUSTER_REDUCE_SCATTER] = {"reduce_scatter", {{METHOD_RING, reduce_scatter_ring, ALWAYS}}, true},
    [MUSTER_REDUCE_SCATTERV] = {"reduce_scatterv", {{METHOD_RING, reduce_scatter_ring, ALWAYS}}, true},
    [MUSTER_GATHER] = {"gather", {{METHOD_DIRECT, gather_direct, ALWAYS}}},
    [MUSTER_SCATTER] = {"scatter", {{METHOD_DIRECT, scatter_direct, ALWAYS}}},
    [MUSTER_ALLTOALL] = {"alltoall", {{METHOD_DIRECT, alltoall_pairwise, ALWAYS}}},
    [MUSTER_ALLTOALLV] = {"alltoallv", {{METHOD_DIRECT, alltoall_pairwise, ALWAYS}}},
    [MUSTER_BARRIER] = {"barrier", {{METHOD_DISSEMINATION, barrier_dissemination, ALWAYS}}},
};
/* clang-format on */

/* How much one rank passes on at a time. On a network it must also cover the bytes in flight. */
enum {
    MEMORY_BLOCK_BYTES = 64 * KIB,
    NETWORK_BLOCK_BYTES = 512 * KIB
};

const char *operation_name(muster_operation operation)
{
    return operation > 0 && operation < OPERATION_END ? rows[operation].name : "";
}

const char *method_name(unsigned method)
{
    return method > 0 && method < METHOD_END ? method_names[method - 1] : "";
}

algorithm *selection_find(muster_operation operation, enum method method)
{
    for (size_t i = 0; i < COUNT_OF(rows[operation].rules); i++) {
        if (rows[operation].rules[i].method == method)
            return rows[operation].rules[i].algorithm;
    }
    return NULL;
}

/* Both forms of doubling add the same pairs in the same order, wherever an element lies. In a ring
 * an element's order depends on its block, which for reduce-scatter alone is fixed by its owner. */
bool selection_keeps_order(muster_operation operation, enum method method)
{
    if (operation == MUSTER_ALLREDUCE)
        return method == METHOD_RECURSIVE_DOUBLING || method == METHOD_HALVING_DOUBLING;
    return operation != MUSTER_REDUCE || method == METHOD_BINOMIAL;
}

static bool copy_alone(const struct shape *shape, uint32_t index, struct round *round)
{
    if (index == 0)
        round_copy_input(round, 0, (struct span){0, shape->count});
    return index == 0;
}

static enum method choose_method(const struct comm_topology *topology, muster_operation operation,
                                 size_t bytes)
{
    if (topology->forced != METHOD_ANY && selection_find(operation, topology->forced) != NULL)
        return topology->forced;
    if (operation == MUSTER_ALLREDUCE && topology->memory_domains > 1 &&
        topology->memory_domains < topology->size && !topology->is_reproducible)
        return METHOD_TWO_LEVEL;

    const struct rule *rule = rows[operation].rules;
    while (bytes > (topology->memory_domains == 1 ? rule->memory_bytes : rule->network_bytes) *
                       (rule->scale != NULL ? rule->scale(topology->size) : 1))
        rule++;
    while (topology->is_reproducible && !selection_keeps_order(operation, rule->method))
        rule--;
    return rule->method;
}

struct choice selection_choose(const struct comm_topology *topology, muster_operation operation,
                               size_t bytes)
{
    if (topology->size == 1)
        return (struct choice){METHOD_ANY, copy_alone, SIZE_MAX};

    const enum method method = choose_method(topology, operation, bytes);
    const size_t block_bytes =
        topology->memory_domains == 1 ? MEMORY_BLOCK_BYTES : NETWORK_BLOCK_BYTES;
    const bool needs_scratch = rows[operation].needs_scratch;
    size_t segment_bytes = needs_scratch ? block_bytes : SIZE_MAX;
    if (operation == MUSTER_ALLREDUCE)
        segment_bytes =
            block_bytes * (method == METHOD_TWO_LEVEL ? topology->memory_domains : topology->size);
    return (struct choice){method, selection_find(operation, method), segment_bytes, needs_scratch};
}
