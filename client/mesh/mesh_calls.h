/* Telling the scheduler about a member's calls: which one it has long been waiting in, and that it
 * has completed a step. */
#pragma once

#include "client/mesh/mesh.h"

/* Has heartbeats carry the call until mesh_end_call. With `is_urgent`, the next heartbeat goes at
 * once. The thread of that traffic calls this, and waits briefly for the control thread. */
void mesh_report_call(struct mesh *mesh, enum traffic traffic, const struct waiting_call *call,
                      bool is_urgent);

/* Takes the reported call out of later heartbeats. */
static inline void mesh_end_call(struct mesh *mesh, enum traffic traffic)
{
    atomic_store_explicit(&mesh->is_waiting[traffic], false, memory_order_relaxed);
}

/* Fills in the scheduler's form of a call. The message borrows from the mesh and the call. */
void mesh_describe_call(const struct mesh *mesh, struct waiting_call *call,
                        Muster__V1__Call *message);

/* Called after each commit. If the job is scaling and waits to hear that this member is at work,
 * this tells it so, once. */
void mesh_report_done(struct mesh *mesh);
