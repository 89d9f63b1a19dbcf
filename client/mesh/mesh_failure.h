/* Failing a mesh, in such a way that all of its members give the same first cause.
 *
 * When one rank dies, its neighbours close their links, and so on through the group. Most members
 * therefore see only a closed link to a rank that did nothing wrong. The scheduler decides instead:
 * it keeps the first cause that it hears for a communicator, and sends that to every member. What a
 * member does depends on how it learnt of the failure.
 *
 * If it found the cause itself, such as a timeout or a mismatch, it sends the scheduler an Abort
 * before it closes any link. The answer holds the first cause, which may be another member's, and
 * the mesh fails with that. If no answer comes within LIMIT_REPORT_MS, the mesh fails with its own
 * cause, and the Abort is retried in the background.
 *
 * If a peer sent it a notice, the scheduler has been told already, so the mesh fails at once.
 *
 * If a link merely closed, it waits up to LIMIT_VERDICT_MS for a verdict, and asks for one with
 * early heartbeats. Only if none comes does it report the link itself as the cause. */
#pragma once

#include "client/mesh/mesh.h"

/* How a member learnt of a failure. */
enum failure_origin {
    /* A peer passed on a cause that the scheduler has been told. */
    FAILURE_FROM_PEER,
    /* This rank found the cause, and must tell the scheduler before any link closes. */
    FAILURE_FOUND_HERE,
    /* A link closed without a notice. The peer may only have been hit by the same failure. */
    FAILURE_LINK_CLOSED,
};

/* Has the mesh fail within LIMIT_VERDICT_MS plus LIMIT_REPORT_MS, with this cause or an earlier
 * one. `peer` is needed only for FAILURE_LINK_CLOSED. Any thread but the control thread may call
 * this. */
void mesh_report_failure(struct mesh *mesh, enum failure_origin origin, struct peer *peer,
                         const muster_error *error);

/* If a failure has been reported, blocks until the mesh has failed. Otherwise it returns at once.
 */
void mesh_await_reported_failure(struct mesh *mesh);

/* Only the control thread may call the functions below. */

/* Fails the mesh now and wakes its threads, unless it has failed already. The error's rank must be
 * a rank of this mesh. */
void mesh_fail(struct mesh *mesh, const muster_error *error);

/* Fails the mesh if its node has failed in a way that ends communicators. */
void mesh_follow_node_failure(struct mesh *mesh);

/* Fails the mesh on this side alone. Its peers can still read all that it has sent. */
void mesh_shut_down(struct mesh *mesh, const char *why);

/* Takes the scheduler's news that error->rank has left. That is reported as a failure only if a
 * reported call needs that rank and has no working link to it. */
void mesh_note_departure(struct mesh *mesh, const muster_error *error);

/* The callback of mesh->cause_timer. Its context is the mesh. */
void mesh_on_cause_timer(int fd, short events, void *context);
