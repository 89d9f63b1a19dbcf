/* A communicator's insides. */
#pragma once

#include "client/executor/runner.h"
#include "client/mesh/mesh.h"

/* The op of a caller's first reduction. All of them fit a header's byte. */
enum {
    FIRST_OWN_REDUCTION = 128
};

/* Room for two lists of starts, made on first need and then kept. */
struct block_offsets {
    size_t *starts;
};

struct muster_comm {
    /* Fixed once it has formed. */
    struct mesh *mesh;
    muster_node *node;
    struct comm_topology topology;
    struct hosts hosts;
    int32_t *members_per_task;
    struct request_pool *requests;
    int64_t spin_ns;          /* How long a wait polls before it gives way to other threads, */
    _Atomic int64_t yield_ns; /* and before it sleeps. Messages may be under way when it is set. */

    _Atomic int64_t op_timeout_ms; /* For calls that start now. Any thread may set it. */
    struct p2p_engine
        *p2p; /* NULL until the first message. It is made under the requests' mutex. */

    /* The calling thread's. */
    muster_reduction reductions[LIMIT_REDUCTIONS];
    size_t reduction_count;
    uint64_t call_count;
    uint64_t step;
    struct block_offsets offsets;
    struct collective_queue *queue; /* NULL until the first collective is started. */

    /* The driving thread's: the queue's while a request is pending, and else the calling one's. */
    bool has_failed;
    muster_error failure; /* Without the name of the call. */
    struct history history;
    struct call blank_call; /* All zero. Compilers copy one far faster than they clear one. */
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
