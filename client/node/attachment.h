/* What a handle on the parameter servers needs from its node. A node has at most one such handle,
 * which keeps the node's memory alive and says goodbye to the servers before the node finishes. */
#pragma once

#include <muster/node.h>

#include <stdbool.h>

/* Facts that do not change once the node has joined. The texts live as long as the attachment. */
struct node_facts {
    const char *id;
    const char *job;
    const char *lease;
    bool is_server;
};

/* Fails if the node has a handle already, or belongs to the process that forked this one. */
muster_status attachment_open(muster_node *node, struct node_facts *out, muster_error *error);

/* Frees the node's memory, if the program has freed the node already. */
void attachment_close(muster_node *node);

/* Sets a callback that muster_node_finish calls before it finishes, unless another thread holds the
 * attachment's lock. This replaces the previous callback, and waits for any call of that one to
 * end. */
void attachment_on_finish(muster_node *node, void (*callback)(void *context), void *context);

void attachment_lock(muster_node *node);
void attachment_unlock(muster_node *node);

/* True in a forked child, which must leave the handle alone. */
bool attachment_is_inherited(const muster_node *node);

/* Fails if the node has finished, was freed, or is inherited. */
muster_status attachment_check_usable(const muster_node *node, muster_error *error);

/* Gives the node's failure, if it has one. */
muster_status attachment_check_failure(const muster_node *node, muster_error *error);

/* True once the scheduler has asked the node to leave at the end of its step. */
bool attachment_is_told_to_leave(const muster_node *node);

/* The node's clock, which stands still while the job is suspended. */
int64_t attachment_clock_ms(muster_node *node);

/* Sleeps for at most `pause_ms`. Fails if the node fails or is interrupted meanwhile. */
muster_status attachment_pause(muster_node *node, int64_t pause_ms, muster_error *error);
