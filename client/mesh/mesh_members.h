/* Learning who a mesh's members are. All are known before the program gets the communicator, so
 * that no collective has to ask the scheduler for an address.
 *
 * The members of a small group read the list from the scheduler, a page at a time. For a large
 * group that would overload the scheduler, so it gives each member only its neighbours in a tree
 * and a digest of the list. Rank 0 fetches the list, and client/comm/member_tree.c passes it down
 * the tree. These functions block, on the thread that forms the mesh. */
#pragma once

#include "client/mesh/mesh.h"
#include "common/base/buffer.h"

/* Sets up the peers from the answer that formed the group, and fetches the rest of a small group's
 * list. */
muster_status mesh_read_members(struct mesh *mesh, const Muster__V1__CompleteGroupResponse *group,
                                muster_error *error);

/* Fetches a large group's list from the scheduler, and appends its encoding to `list`. */
muster_status mesh_fetch_list(struct mesh *mesh, struct buffer *list, muster_error *error);

/* Learns the members from an encoded list. Gives MUSTER_DATA_LOSS unless it has the scheduler's
 * digest. */
muster_status mesh_take_list(struct mesh *mesh, const struct buffer *list, muster_error *error);
