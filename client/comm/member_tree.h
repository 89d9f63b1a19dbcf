/* Passes a large group's list of members down a tree, as the group's first tagged messages. Each
 * rank receives the list's size and then the list from its parent, checks it against the
 * scheduler's digest, and sends both to its children. client/mesh/mesh_members.h says why. */
#pragma once

#include <muster/comm.h>

/* Blocks until this rank has the list and has passed it on. Call it only if mesh_needs_member_list
 * is true. A failure fails the communicator. */
muster_status comm_learn_members(muster_comm *comm, muster_error *error);
