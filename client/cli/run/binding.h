/* Shares a host's cores out among its ranks. These are pure functions of the topology.
 *
 * Unbound ranks that wake each other tend to be moved onto one core, where each must wait for the
 * other's turn. A bad binding is worse than none, though: it would keep a rank far from its GPU for
 * the whole run. So either every rank is bound well, or none is bound. */
#pragma once

#include "client/cli/run/topology.h"

/* Fills one share for each of `count` ranks, or returns false if they should stay unbound. Shares
 * do not overlap. Each lies within one NUMA node or consists of whole nodes, and consists of whole
 * physical cores if its node has enough. Local rank i is on the node of visible GPU i. */
bool binding_plan(const struct topology *topology, int count, cpu_set_t *shares);

/* How many compute threads each rank may start: at least 1. `shares` is NULL for unbound ranks. All
 * get the same number, since replicas that split a sum differently would round it differently. */
int binding_thread_count(const struct topology *topology, int count, const cpu_set_t *shares);
