/* How a worker connects to a parameter server. The two have only the job's key-value store and
 * routes in common, so they meet there, and then form a communicator of two ranks, called a pair.
 *
 * 1. A server that is ready registers the route "muster/parameters/RANK". The route holds its
 *    server_record.
 * 2. The worker reads the route of rank 0, which says how many servers there are, and then the
 *    other routes. If their layouts differ, the servers are changing, and the worker tries again
 *    later.
 * 3. For each server, the worker writes a connect request: a key that starts with
 *    parameter_connect_prefix and is unique to this try. It then writes parameter_wakeup_key, which
 *    the server waits on.
 * 4. The server deletes the wakeup key before it lists the requests, so a request that the list
 *    misses wakes it again. It deletes each request that it accepts, and starts a thread for it.
 * 5. Both sides call pair_form with the request's key as the name of the group.
 * 6. The worker sends a hello. From then on it sends one request at a time, and the server answers
 *    each. common/protocol/parameters/parameter_wire.h gives the framing.
 *
 * A pair outlives a change of layout, because the server's id stays the same when its rank
 * changes. */
#pragma once

#include <muster/comm.h>

#include "common/base/arena.h"
#include "common/base/error.h"
#include "common/protocol/parameters/parameter_wire.h"

/* The ranks within a pair. */
enum {
    PAIR_SERVER = 0,
    PAIR_WORKER = 1
};

/* What a server publishes about itself while it serves. */
struct server_record {
    uint64_t layout;
    uint64_t server_id; /* Random, and new each time that the server joins the job. */
    int32_t servers;
};

/* Registers the record as the route of that rank. */
muster_status server_record_publish(muster_node *node, int32_t rank, struct server_record record,
                                    muster_error *error);

/* Waits up to `timeout_ms` for the record of that rank. MUSTER_UNIMPLEMENTED means that the server
 * speaks another protocol. */
muster_status server_record_read(muster_node *node, int32_t rank, int64_t timeout_ms,
                                 struct server_record *out, muster_error *error);

/* Joins the pair that is named after the connect request. It blocks until the other side has
 * joined, or for LIMIT_PAIRING_MS. The caller frees *out. */
muster_status pair_form(muster_node *node, const char *connect_request, int32_t own_rank,
                        int64_t op_timeout_ms, muster_comm **out, muster_error *error);

/* Given a head that has arrived, receives the rest of its message and decodes it into the arena.
 * `out` points to a message pointer. After a failure the pair cannot be used again. */
muster_status pair_receive_message(muster_comm *pair, const struct message_head *head,
                                   const ProtobufCMessageDescriptor *type, struct arena *arena,
                                   void *out, muster_error *error);
