/* A communicator's insides. */
#pragma once

#include "client/comm/runner.h"
#include "client/node/mesh.h"
#include "common/base/sized_struct.h"

/* The op of a caller's first reduction. All of them fit a header's byte. */
enum {
    FIRST_OWN_REDUCTION = 128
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

/* drive.c: runs a call to its end on this thread. On failure, comm->failure says why. Only the
 * program's own threads may ask its `interrupted` callback. */
muster_status progress_run(muster_comm *comm, const struct call *call, uint64_t sequence,
                           bool may_interrupt);

/* Runs a call on the program's thread for up to 100 ms. Returns false if it has not ended by then,
 * and progress_resume must take it over. Otherwise *status is its outcome, as above. */
bool progress_run_briefly(muster_comm *comm, const struct call *call, uint64_t sequence,
                          muster_status *status);

/* Runs such a call to its end, on the queue's thread. */
muster_status progress_resume(muster_comm *comm);

/* comm.c: takes on the mesh's failure, passes it to the peers, and closes the links. */
muster_status comm_fail(muster_comm *comm);

/* Until `bell` rings, an awaited link is ready, or the time is up. `polled` has room for count + 1.
 */
void progress_sleep(int wakeup, const struct awaited *awaited, size_t count, struct pollfd *polled,
                    int timeout_ms);

/* form.c: makes a communicator for a key, or for WORLD_KEY. `options` has been through
 * options_copy, and `parent` is NULL but for a split. */
muster_status comm_new(muster_node *node, const muster_comm *parent, const char *key, int32_t size,
                       const muster_comm_options *options, muster_comm **out, muster_error *error);
muster_status comm_check_options(const muster_comm_options *options, muster_error *error);

/* member_tree.c: for a mesh with an awaited digest. If it fails, so has the mesh. */
muster_status comm_learn_members(muster_comm *comm, muster_error *error);

/* collectives.c: a blocking call. */
muster_status comm_run(muster_comm *comm, const muster_collective *collective, muster_error *error);

/* The same under another operation's number and name, so that it pairs only with its like. */
muster_status comm_run_as(muster_comm *comm, muster_operation label,
                          const muster_collective *collective, muster_error *error);

/* The same for a piece of a longer call, whose count is what ranks must agree on. */
muster_status comm_run_piece(muster_comm *comm, const muster_collective *piece, size_t whole_count,
                             muster_error *error);

/* From any thread: has the mesh fail, in this rank's name. It does not wait for that. */
void comm_report_own_failure(muster_comm *comm, const char *why);

/* Puts `allreduce #7 in group "world"` before the message. */
muster_status comm_name_call(const muster_comm *comm, muster_operation operation, uint64_t sequence,
                             muster_status status, muster_error *error);
