/* Joining a job, on the thread that called muster_node_join.
 *
 * The node first connects to the scheduler, because the local address of that connection is the
 * default address for its peer port. If neither the settings nor the certificate name the job, it
 * asks the scheduler. It then opens the peer port, and sends Register with the port's address and
 * the fingerprint of its key. The answer holds a lease, with which the session's heartbeats begin.
 * The rank comes later, in an event or a heartbeat's answer, once the job has filled. */
#pragma once

#include <muster/node.h>

/* Takes a node that has its settings, and blocks until it has a rank. After a failure, the node can
 * only be freed. */
muster_status node_join_scheduler(muster_node *node, muster_error *error);
