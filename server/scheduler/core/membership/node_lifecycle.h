/* Creating and freeing nodes. */
#pragma once

#include "server/scheduler/core/model/node_data.h"
#include "server/scheduler/core/model/run_data.h"

/* Makes a spare that has a lease but is in none of the run's lists. Returns NULL if memory ran
 * out. */
struct node *node_new(struct run *run, const struct registration *request);

/* Like node_new, from a struct in which only the stored fields are set. */
struct node *node_from_contents(struct run *run, const struct node *contents);

/* Withdraws the node's blocked calls, unlinks it and frees it. */
void node_free(struct node *node);

/* Call this once a node has finished or gone. It records that, refuses the node's blocked calls and
 * drops its routes. */
void node_deactivate(struct node *node);
