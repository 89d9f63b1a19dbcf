/* Which algorithm runs a call. Every member must choose alike, so the choice rests only on what the
 * scheduler told them all, and these numbers and the table are part of the peer protocol. */
#pragma once

#include "client/algorithms/algorithm.h"

enum operation {
    OPERATION_ALLREDUCE = 1,
    OPERATION_ALLGATHER,
    OPERATION_BROADCAST,
    OPERATION_BARRIER,
    OPERATION_END,
};

enum method {
    METHOD_ANY,
    METHOD_RECURSIVE_DOUBLING,
    METHOD_HALVING_DOUBLING,
    METHOD_RING,
    METHOD_DISSEMINATION,
    METHOD_BINOMIAL,
    METHOD_CHAIN,
    METHOD_END,
};

/* From the value 1 upwards, ending in NULL. */
extern const char *const operation_names[];
extern const char *const method_names[];

/* Empty for a value that has no name. */
const char *operation_name(unsigned operation);
const char *method_name(unsigned method);

struct topology {
    uint32_t size;
    bool shares_memory; /* All members are on one host, and the transport allows it. */
    enum method forced; /* Applies to the operations that have it. */
};

struct choice {
    enum method method;
    algorithm *algorithm;
    /* The input is cut into segments of this many bytes, each of which runs the whole algorithm
     * while it is in the cache. SIZE_MAX for one segment. */
    size_t segment_bytes;
};

/* `bytes` is one rank's input. */
struct choice selection_choose(const struct topology *topology, enum operation operation,
                               size_t bytes);

/* NULL if the operation has no such method. */
algorithm *selection_find(enum operation operation, enum method method);
