/* Keeps a closed link's socket open until the kernel has sent what it holds. The kernel gives up on
 * an ownerless socket within minutes, and a receiver may be later than that. On the control thread.
 */
#pragma once

#include "client/node/node.h"

/* Keeps a duplicate of a link's socket, unless it has nothing left to send. The caller still frees
 * the link. */
void drain_start(muster_node *node, int fd);

/* Closes all such sockets now. */
void drain_stop_all(muster_node *node);
