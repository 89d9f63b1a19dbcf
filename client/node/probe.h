/* Dials a node whose event stream has closed, at the scheduler's request. A refusal shows that its
 * process is gone, which spares everyone the wait for a timeout. On the control thread. */
#pragma once

#include "client/node/node.h"

/* Does nothing if too many are under way, or memory ran out: the timeout still comes. */
void probe_start(muster_node *node, struct list *probes, const char *node_id, const char *address);
void probe_stop_all(struct list *probes);
