/* A node's measures of time, which leave out the time in which the process or its job was
 * suspended, as by Ctrl-Z or a debugger. Any thread may use them. */
#pragma once

#include <muster/node.h>

#include <stdbool.h>

#include "common/base/stopwatch.h"

void node_clock_init(muster_node *node);

/* Says how often the heartbeats will read the clock. A much longer gap between two readings is
 * taken for a suspension of this process. */
void node_clock_set_period(muster_node *node, int64_t period_ms);

/* Reads a clock for timeouts that span several waits. The heartbeats keep it going, so it may count
 * up to one of their periods of each suspension. A single wait should use a stopwatch, which is
 * more exact. */
int64_t node_clock_ms(muster_node *node);

/* Records whether the job is suspended, which stops the clock and every timeout. */
void node_clock_set_suspended(muster_node *node, bool is_suspended);

/* Reads a stopwatch that stands still while the job is suspended. */
int64_t node_stopwatch_ms(const muster_node *node, struct stopwatch *watch);
