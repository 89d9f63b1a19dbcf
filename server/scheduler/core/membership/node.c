#include "server/scheduler/core/membership/node.h"

#include "common/base/list.h"
#include "common/base/text.h"
#include "common/base/timer_heap.h"
#include "server/scheduler/core/model/run_data.h"
#include "server/scheduler/core/model/scheduler_data.h"

struct node_label node_label_of(const struct node *node)
{
    struct node_label label = {""};
    if (node->rank < 0)
        text_append(label.text, sizeof label.text, "node %s", node->id);
    else
        text_append(label.text, sizeof label.text, "%s %d (node %s)",
                    node->role == ROLE_SERVER ? "server" : "rank", node->rank, node->id);
    return label;
}

struct cause cause_of_node(const struct node *node)
{
    struct cause cause = {0};
    TEXT_COPY(cause.node_id, node->id);
    return cause;
}

muster_status node_check_present(const struct node *node, muster_error *error)
{
    if (node->state == NODE_FINISHED)
        return error_set(error, MUSTER_FAILED_PRECONDITION, "node %s has finished", node->id);
    return node_is_gone(node) ? error_copy(error, &node->departure.fate) : MUSTER_OK;
}

void node_stop_liveness(struct node *node)
{
    timer_heap_cancel(&node->run->scheduler->timers, &node->liveness.timer);
    list_remove(&node->in_probers);
}
