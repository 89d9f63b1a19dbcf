/* Judging when a node is lost because its heartbeats are late or its process has ended.
 *
 * Every call that carries a node's lease counts as a heartbeat. A node is lost once it has been
 * silent for the job's node timeout. Time in which the scheduler was stalled does not count, and
 * the loss is put off while the node's launcher reports it as stopped, or while it may be waiting
 * in the queue for TLS handshakes.
 *
 * A process that exits is found sooner. Its event stream closes, which starts a short grace period,
 * and the node is lost unless it calls within that. Meanwhile a few other nodes, the probers, are
 * asked to dial its peer port. If one is refused, the node is lost at once. */
#pragma once

#include "common/base/error.h"
#include "common/pki/identity.h"
#include "server/scheduler/core/model/node_data.h"
#include "server/scheduler/core/model/scheduler_data.h"

/* Tells the scheduler since when the oldest connection has waited for its TLS handshake, or 0 if
 * none waits. No node is lost for a silence that may be this wait. */
void scheduler_note_queue(struct scheduler *scheduler, int64_t since_ms);

/* Counts a call from the node as a heartbeat. */
void liveness_renew(struct node *node);

/* Gives the node a whole node timeout plus `allowance_ms`, after a restart of the scheduler. */
void liveness_restore(struct node *node, int64_t allowance_ms);

/* Call this when the node has closed its event stream. It takes the time as an argument, because
 * advancing to that time first could end the same stream. */
void scheduler_unwatch(struct node *node, int64_t now_ms);

/* Notes that peers have failed to dial the node while it was alive, so probes of it and by it prove
 * nothing. */
void scheduler_note_detour(struct node *node);

/* Handles ReportRefusal: `prober` dialled the node's peer port and was refused. */
void scheduler_report_refusal(struct node *prober, const char *node_id, const char *address);

/* Finds the holder of a lease, and counts the call as its heartbeat. The node is valid until the
 * next scheduler_advance or scheduler_register. A lost node is refused with the reason for its
 * loss. A removed node is found, and is refused by the calls that it may no longer make. */
muster_status scheduler_renew_lease(struct scheduler *scheduler, const char *lease,
                                    const struct identity *identity, struct node **out,
                                    muster_error *error);
