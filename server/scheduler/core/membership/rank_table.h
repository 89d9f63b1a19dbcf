/* Keeping each role's struct rank_table and the run's lists of nodes consistent as nodes come and
 * go. These functions apply no policy; the caller runs membership_review afterwards. */
#pragma once

#include "server/scheduler/core/model/node_data.h"
#include "server/scheduler/core/model/run_data.h"
#include "server/scheduler/core/model/types.h"

/* Makes room for that many ranks. Returns false if memory ran out. */
bool rank_table_reserve(struct rank_table *table, int64_t capacity);

/* Moves the node to the end of the run's list of nodes. */
void rank_table_list_last(struct node *node);

/* Adds a new node to its run, and to the spares if it is one. Returns false if memory ran out. */
bool rank_table_add(struct node *node);

/* Enters a node that has a slot or a rank in the table and its counts. */
void rank_table_count_in(struct node *node);

/* Gives a spare the rank, which must be a hole. A rank of -1 means the lowest hole. */
void rank_table_assign(struct node *node, int32_t rank);

/* Takes the node out of the counts, so that its rank becomes a hole. Call this before changing the
 * node's state. */
void rank_table_vacate(struct node *node);

/* Moves a node that has been vacated among the former nodes. Its id is free again, and its rank is
 * no longer kept for it. */
void rank_table_retire(struct node *node);

/* Retires a node that has gone, and notes who took its place. */
void rank_table_replace(struct node *gone, const struct node *successor);

/* Removes a node without a failure. Its rank is kept for it, as a hole. */
void rank_table_remove(struct node *node, const char *why);

/* Removes a node without a failure, and retires it. */
void rank_table_dismiss(struct node *node, const char *why);

/* Removes ranks, and renumbers the rest in their order. It removes each hole whose last node was
 * marked as departing, and the highest `holes` of the other holes. With `drops_departing`, it also
 * removes the ranks of the departing nodes that are present. */
void rank_table_close_ranks(struct run *run, enum role role, bool drops_departing, int32_t holes);

/* Puts the run's nodes in the order that status shows: workers by rank, servers by rank, then the
 * rest. */
void rank_table_sort_nodes(struct run *run);

/* Frees the oldest retired nodes, down to the limit. */
void rank_table_trim(struct run *run);
