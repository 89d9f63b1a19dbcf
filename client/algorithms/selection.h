/* Which algorithm runs a call. Every member must choose alike, so the choice rests only on what the
 * scheduler told them all, and these numbers and the table are part of the peer protocol. */
#pragma once

#include <muster/collectives.h>

#include "client/algorithms/algorithm.h"

enum {
    OPERATION_END = MUSTER_ALLTOALLV + 1
};

enum method {
    METHOD_ANY,
    METHOD_RECURSIVE_DOUBLING,
    METHOD_HALVING_DOUBLING,
    METHOD_RING,
    METHOD_DISSEMINATION,
    METHOD_BINOMIAL,
    METHOD_CHAIN,
    METHOD_TWO_LEVEL,
    METHOD_DIRECT,
    METHOD_END,
};

/* The methods' names, from the value 1 upwards, ending in NULL. */
extern const char *const method_names[];

/* Gives an operation's name, or "" for a value that has none. */
const char *operation_name(muster_operation operation);

/* Gives a method's name, or "" for a value that has none. */
const char *method_name(unsigned method);

struct comm_topology {
    uint32_t size;
    /* How many sets of members may share memory. Without shared memory, each member is a set of
     * its own. */
    uint32_t memory_domains;
    /* The method that the program asked for. It applies only to the operations that have it. */
    enum method forced;
    bool is_reproducible;
};

struct choice {
    enum method method;
    algorithm *algorithm;
    /* Each block is cut into segments of this many bytes, so that they are reduced and sent on
     * while in the cache, and need little scratch. SIZE_MAX for one segment. */
    size_t segment_bytes;
    bool needs_scratch;
};

/* Chooses the algorithm for a call. `bytes` is the size of one rank's block, or of the longest if
 * they differ. */
struct choice selection_choose(const struct comm_topology *topology, muster_operation operation,
                               size_t bytes);

/* Returns NULL if the operation has no such method. */
algorithm *selection_find(muster_operation operation, enum method method);

/* Whether the method reduces in the order that the reproducible mode fixes for the operation. */
bool selection_keeps_order(muster_operation operation, enum method method);
