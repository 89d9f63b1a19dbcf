#include "server/scheduler/core/launchers/launcher.h"

#include <string.h>

#include "common/base/index.h"
#include "common/base/macros.h"
#include "common/base/parse.h"
#include "common/base/text.h"

bool launcher_has_joined(const struct launcher *launcher)
{
    for (int32_t local = 0; local < launcher->count; local++) {
        if (launcher->processes[local].joined_run != 0)
            return true;
    }
    return launcher->has_own_ids;
}

struct launcher *launcher_find(const struct scheduler *scheduler, const char *id,
                               const struct identity *identity)
{
    name_text own_id;
    text_copy(own_id, MIN(strcspn(id, ".") + 1, sizeof own_id), id);
    struct launcher *launcher =
        INDEX_FIND(&scheduler->launchers_by_id, own_id, struct launcher, id);
    return launcher != NULL && identity_equals(&launcher->identity, identity) ? launcher : NULL;
}

struct node *launcher_next_node(const struct run *run, const char *launcher_id,
                                const struct identity *identity, const struct node *after)
{
    char prefix[sizeof(name_text) + 1] = "";
    text_append(prefix, sizeof prefix, "%s.", launcher_id);
    struct node *node;
    do {
        after = node = INDEX_NEXT(&run->nodes_by_launcher, prefix,
                                  after != NULL ? after->process.launcher_key : "", struct node,
                                  process.launcher_key);
    } while (node != NULL && !identity_equals(&node->identity, identity));
    return node;
}

struct launcher_process *launcher_find_process(struct launcher *launcher, const char *node_id)
{
    const size_t length = strlen(launcher->node_prefix);
    int64_t local_rank;
    if (strncmp(node_id, launcher->node_prefix, length) != 0 || node_id[length] != '-' ||
        parse_integer(node_id + length + 1, 0, launcher->count - 1, &local_rank, NULL) != MUSTER_OK)
        return NULL;
    return &launcher->processes[local_rank];
}

void launcher_node_id(const struct launcher *launcher, int32_t local_rank, name_text out)
{
    out[0] = '\0';
    text_append(out, sizeof(name_text), "%s-%d", launcher->node_prefix, local_rank);
}

struct registration launcher_registration(const struct launcher *launcher)
{
    return (struct registration){
        .identity = &launcher->identity,
        .job = launcher->rendezvous->job,
        .run_id = launcher->run_id,
        .node_id = launcher->node_prefix,
        .role = (int32_t)launcher->role,
        .settings = launcher->stated,
    };
}

int32_t launcher_role_size(const struct launcher *launcher, const struct job_settings *settings)
{
    return (int32_t)(launcher->role == ROLE_SERVER ? settings->servers : settings->workers);
}

void launcher_set_state(struct launcher *launcher, enum launcher_state state)
{
    launcher->rendezvous->waiting_count -= launcher->state == LAUNCHER_WAITING;
    launcher->state = state;
}
