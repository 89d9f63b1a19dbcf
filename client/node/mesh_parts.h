/* The control thread's side of a mesh. */
#pragma once

#include "client/link/relay_dial.h"
#include "client/node/mesh.h"

/* mesh_members.c, on the thread that forms it. */
muster_status mesh_read_members(struct mesh *mesh, const Muster__V1__CompleteGroupResponse *group,
                                muster_error *error);

/* mesh_failure.c. The first cause wins; its rank is the mesh's. */
void mesh_fail(struct mesh *mesh, const muster_error *error);

/* Fails the mesh if its node has failed in a way that ends communicators. */
void mesh_follow_node_failure(struct mesh *mesh);

/* Fails the mesh on this side alone, and lets its peers read on to the end of what it sent. */
void mesh_shut_down(struct mesh *mesh, const char *why);

/* The scheduler says that a rank which the reported call waits for has gone. */
void mesh_note_departure(struct mesh *mesh, const muster_error *error);

/* Starts the short wait for the scheduler's verdict on a peer that cannot be talked to. */
void mesh_suspect_link(struct peer *peer, const muster_error *why);

/* Suspects a peer that a call waits for, if the path to it has swallowed all for the node timeout.
 */
void mesh_check_paths(struct mesh *mesh);

/* The message borrows from the mesh and the call. */
void mesh_describe_call(const struct mesh *mesh, struct waiting_call *call,
                        Muster__V1__Call *message);

/* mesh_leave.c: tells the scheduler, without waiting, that this member takes no more part. */
void mesh_send_leave(struct mesh *mesh);

/* The callback of `inquiry`, whose context is the mesh. */
void mesh_on_cause_timer(int fd, short events, void *context);

/* mesh_links.c */
struct link_params peer_link_params(const struct peer *peer, int32_t path);
bool peer_is_ours_to_dial(const struct peer *peer);
Muster__V1__PeerSignal peer_signal(const struct peer *peer, Muster__V1__SignalType type);
muster_status peer_dial(const struct peer *peer, int32_t path, int64_t connect_ms,
                        const struct handshake_callbacks *callbacks, struct handshake **out,
                        muster_error *error);
muster_status mesh_dial_relay(const struct mesh *mesh, const Muster__V1__RelayTicket *ticket,
                              dialer_done *done, void *context, struct relay_dial **out,
                              muster_error *error);

/* Ends whatever else was under way to open it. */
void peer_take_link(struct peer *peer, struct link *link);
void mesh_stop_linking(struct mesh *mesh);

/* Unless the mesh has failed, sees to it that what its links have taken is sent. */
void mesh_drain(struct mesh *mesh);
void mesh_drop_links(struct mesh *mesh);
