/* Dials a node whose event stream has closed, at the scheduler's request. A refusal shows that its
 * process is gone, which spares the job the wait for the node timeout. Only the control thread uses
 * this. */
#pragma once

#include "client/node/node.h"

/* Adds a probe to `probes`, from which it removes itself when it ends. Does nothing if too many are
 * under way or memory ran out; the node timeout then finds the loss. */
void probe_start(muster_node *node, struct list *probes, const char *node_id, const char *address);

/* Cancels and frees every probe in the list. */
void probe_stop_all(struct list *probes);
