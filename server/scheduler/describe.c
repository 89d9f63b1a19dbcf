/* Who everyone is waiting for. */
#include "server/scheduler/parts.h"

#include <string.h>

enum {
    NAMES_SHOWN = 6
};

/* A list that shows its first few items and counts the rest. */
struct tally {
    char text[240];
    size_t shown;
    size_t count;
};

static void tally_add(struct tally *tally, const char *item)
{
    const bool fits =
        strlen(tally->text) + strlen(item) + sizeof ", " + sizeof " and 999999 more" <=
        sizeof tally->text;
    if (tally->count++ == tally->shown && tally->shown < NAMES_SHOWN && fits)
        text_append(tally->text, sizeof tally->text, "%s%s", tally->shown++ > 0 ? ", " : "", item);
}

/* `count` may include items that were never added. */
static const char *tally_finish(struct tally *tally, size_t count)
{
    if (count > tally->shown)
        text_append(tally->text, sizeof tally->text, " and %zu more", count - tally->shown);
    return tally->text;
}

static void describe_roster(const struct run *run, enum role role, struct description *out)
{
    const struct roster *roster = &run->rosters[role];
    const int32_t missing = roster->size - roster->present;
    if (missing == 0)
        return;

    struct tally present = {0};
    bool have_all_chosen = roster->present > 0;
    LIST_EACH (const struct node, node, &run->nodes, in_run) {
        if (node->role == role) {
            tally_add(&present, node->id);
            have_all_chosen &= node->requested_rank >= 0;
        }
    }
    text_append(out->text, sizeof out->text, "%s%d of %d %s have registered",
                out->text[0] != '\0' ? "; " : "", roster->present, roster->size,
                role == ROLE_SERVER ? "servers" : "workers");
    if (roster->present > 0)
        text_append(out->text, sizeof out->text, " (%s)", tally_finish(&present, present.count));
    if (!have_all_chosen) {
        text_append(out->text, sizeof out->text, ", and %d %s missing", missing,
                    missing == 1 ? "is" : "are");
        return;
    }
    struct tally ranks = {0};
    for (int32_t rank = 0; rank < roster->size && ranks.count < NAMES_SHOWN; rank++) {
        char name[24] = "";
        text_append(name, sizeof name, "rank %d", rank);
        if (roster->by_rank[rank] == NULL)
            tally_add(&ranks, name);
    }
    text_append(out->text, sizeof out->text, "; missing: %s",
                tally_finish(&ranks, (size_t)missing));
}

static bool could_still_ask(const struct node *node, const struct group *group)
{
    return node->state == NODE_ACTIVE && (group->world_of == 0 || group->world_of == node->role) &&
           waiter_find(node, group, ANY_DEVICE) == NULL;
}

struct description group_describe_forming(const struct group *group)
{
    struct tally absent = {0};
    LIST_EACH (const struct node, node, &group->run->nodes, in_run) {
        if (could_still_ask(node, group))
            tally_add(&absent, absent.count < NAMES_SHOWN ? node_label_of(node).text : "");
    }
    struct description out = {""};
    if (absent.count == 0)
        tally_add(&absent, "more devices of the nodes that have asked");
    const bool needs_all = absent.count <= (size_t)(group->size - group->asking);
    text_append(out.text, sizeof out.text, "%d of %d members have asked for group \"%s\"; %s %s",
                group->asking, group->size, group->key,
                needs_all ? "missing:" : "the rest must come from",
                tally_finish(&absent, absent.count));
    return out;
}

struct description run_describe_forming(const struct run *run)
{
    struct description out = {""};
    if (run->state == RUN_FORMING) {
        describe_roster(run, ROLE_WORKER, &out);
        describe_roster(run, ROLE_SERVER, &out);
    } else if (run->forming.count > 0) {
        out = group_describe_forming(list_first(&run->forming));
    }
    return out;
}

static size_t add_once(const struct node *node, const struct node **nodes, size_t count,
                       size_t capacity)
{
    for (size_t i = 0; i < count; i++) {
        if (nodes[i] == node)
            return count;
    }
    if (count < capacity)
        nodes[count++] = node;
    return count;
}

static size_t add_awaited_by(const struct node *node, const struct node **nodes, size_t count,
                             size_t capacity)
{
    struct member *member;
    if (node->call.communicator_id == 0 ||
        scheduler_find_member(node, node->call.communicator_id, node->call.device, &member, NULL) !=
            MUSTER_OK)
        return count;
    for (size_t i = 0; i < node->call.waiting_count; i++) {
        const int32_t rank = node->call.waiting_for[i];
        if (rank >= 0 && rank < member->generation->size &&
            member->generation->members[rank].node->call.communicator_id == 0)
            count = add_once(member->generation->members[rank].node, nodes, count, capacity);
    }
    return count;
}

size_t run_list_awaited(const struct run *run, const struct node **nodes, size_t capacity)
{
    size_t count = 0;
    if (run->state != RUN_READY)
        return 0;
    LIST_EACH (const struct node, node, &run->nodes, in_run) {
        const struct group *world = &run->rosters[node->role].world;
        if ((world->asking > 0 && could_still_ask(node, world)) ||
            (run->finishers.count > 0 && node->state == NODE_ACTIVE))
            count = add_once(node, nodes, count, capacity);
        count = add_awaited_by(node, nodes, count, capacity);
        if (count == capacity)
            break;
    }
    return count;
}
