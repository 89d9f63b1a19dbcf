/* The data of a communicator, divided by the thread that owns it, and the ways in which a
 * communicator fails. */
#pragma once

#include "client/executor/runner.h"
#include "client/mesh/mesh.h"

/* The op that the program's first own reduction gets. All such ops fit the header's byte. */
enum {
    FIRST_OWN_REDUCTION = 128
};

/* Room for the start of each rank's block, in the input and in the output, for calls with lists of
 * counts. It is allocated on first need and then kept; its owner frees `starts`. */
struct block_offsets {
    size_t *starts;
};

struct muster_comm {
    /* These fields do not change once the communicator has formed. */
    struct mesh *mesh;
    muster_node *node;
    struct comm_topology topology;
    struct hosts hosts;
    int32_t *members_per_task;
    struct request_pool *requests;
    int64_t spin_ns; /* How long a blocked call spins before it starts to yield the core. */
    /* How long a blocked call stays awake before it sleeps. It is atomic because the thread for
     * messages may be running when it is set. */
    _Atomic int64_t yield_ns;

    /* The op timeout of calls that start now. Any thread may set it. */
    _Atomic int64_t op_timeout_ms;
    /* This is NULL until the first tagged message. It is made under the request pool's
     * mutex. */
    struct p2p_engine *p2p;

    /* Only the program's thread that makes collectives touches these. */
    muster_reduction reductions[LIMIT_REDUCTIONS];
    size_t reduction_count;
    uint64_t call_count;
    uint64_t step;
    struct block_offsets offsets;
    struct collective_queue *queue; /* This is NULL until the first non-blocking collective. */

    /* These belong to the thread that runs collectives: the queue's while a request is pending, and
     * otherwise the program's. */
    bool has_failed;
    muster_error failure; /* The message does not name the call. */
    struct history history;
    struct runner runner;
};

/* Gives the next call its number, on the calling thread. A call must take one even if it is
 * refused. Otherwise this rank's next call would be paired with the one that the other ranks are
 * in. */
static inline uint64_t comm_number_call(muster_comm *comm)
{
    return ++comm->call_count;
}

/* Has the communicator fail on every member, with this rank as the cause. It does not wait for
 * that. Any thread may call it. */
void comm_report_own_failure(muster_comm *comm, const char *why);

/* Called by the thread that runs collectives, once the mesh has failed. Takes on the mesh's
 * failure, passes it to the peers, closes the links and returns the failure's status. */
muster_status comm_fail(muster_comm *comm);

/* Sends every linked peer a last message, of the kind HEADER_GOODBYE or HEADER_FAILURE. It does not
 * wait; a peer that misses the notice hears the cause from the scheduler. */
void comm_send_notice(muster_comm *comm, uint8_t kind, const muster_error *error);

/* Unless the status is MUSTER_OK, puts a name like `allreduce #7 in group "world"` before the
 * error's message. Returns the status. */
muster_status comm_name_call(const muster_comm *comm, muster_operation operation, uint64_t sequence,
                             muster_status status, muster_error *error);
