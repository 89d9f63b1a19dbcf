/* Listing a run's nodes and whom they wait for, at a cost that does not grow with the run. The cost
 * matters because every launcher keeps asking about its own nodes, and a long list is read in many
 * pages. */
#pragma once

#include "common/base/limits.h"
#include "server/scheduler/core/model/node_data.h"
#include "server/scheduler/core/model/run_data.h"
#include "server/scheduler/core/model/types.h"

/* The results of run_describe_forming and run_list_awaited. */
struct run_waits {
    int64_t found_ms;
    enum run_state state;
    struct description missing;
    const struct node *awaited[LIMIT_PAGE_ITEMS];
    size_t awaited_count;
};

/* One page of a run's nodes. */
struct node_list {
    struct node *nodes[LIMIT_PAGE_ITEMS];
    size_t count;
    bool has_more;
};

/* Gives a page of the nodes whose ids have the prefix, in the run's order. Returns false if memory
 * ran out. */
bool run_list_nodes(struct run *run, const char *prefix, size_t first, struct node_list *out);

/* Finds who the run is waiting for. For a large run, the answer may be up to a millisecond old for
 * each hundred nodes. */
void run_find_waits(struct run *run, struct run_waits *out);
