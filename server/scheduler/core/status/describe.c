#include "server/scheduler/core/status/describe.h"

#include <string.h>

#include "common/base/list.h"
#include "common/base/macros.h"
#include "common/base/text.h"
#include "server/scheduler/core/groups/generation.h"
#include "server/scheduler/core/membership/node.h"
#include "server/scheduler/core/runs/run.h"
#include "server/scheduler/core/services/barrier.h"
#include "server/scheduler/core/waiter.h"

enum {
    NAMES_SHOWN = 6
};

/* A list that shows its first few items and counts the rest. */
struct name_list {
    char text[240];
    size_t shown;
    size_t count;
};

static void name_list_add(struct name_list *list, const char *item)
{
    const bool fits = strlen(list->text) + strlen(item) + sizeof ", " + sizeof " and 999999 more" <=
                      sizeof list->text;
    if (list->count++ == list->shown && list->shown < NAMES_SHOWN && fits)
        text_append(list->text, sizeof list->text, "%s%s", list->shown++ > 0 ? ", " : "", item);
}

/* Returns the text. `count` is the total, and may include items that were never added. */
static const char *name_list_finish(struct name_list *list, size_t count)
{
    if (count > list->shown)
        text_append(list->text, sizeof list->text, " and %zu more", count - list->shown);
    return list->text;
}

static void describe_rank_table(const struct run *run, enum role role, struct description *out)
{
    const struct rank_table *table = &run->rank_tables[role];
    const int32_t missing = table->size - table->present;
    if (missing == 0)
        return;

    struct name_list present = {0};
    bool have_all_chosen = table->present > 0;
    LIST_EACH (const struct node, node, &run->nodes, in_run) {
        if (node->role == role && node->state == NODE_WAITING) {
            name_list_add(&present, node->id);
            have_all_chosen &= node->requested_rank >= 0;
        }
    }
    text_append(out->text, sizeof out->text, "%s%d of %d %s have registered",
                out->text[0] != '\0' ? "; " : "", table->present, table->size, role_plural(role));
    if (table->present > 0)
        text_append(out->text, sizeof out->text, " (%s)",
                    name_list_finish(&present, present.count));
    if (!have_all_chosen) {
        text_append(out->text, sizeof out->text, ", and %d %s missing", missing,
                    missing == 1 ? "is" : "are");
        return;
    }
    struct name_list ranks = {0};
    for (int32_t rank = 0; rank < table->size && ranks.count < NAMES_SHOWN; rank++) {
        char name[24] = "";
        text_append(name, sizeof name, "rank %d", rank);
        if (table->by_rank[rank] == NULL)
            name_list_add(&ranks, name);
    }
    text_append(out->text, sizeof out->text, "; missing: %s",
                name_list_finish(&ranks, (size_t)missing));
}

static bool could_still_ask(const struct node *node, const struct group *group)
{
    return node->state == NODE_ACTIVE && (group->world_of == 0 || group->world_of == node->role) &&
           waiter_find(node, group, ANY_DEVICE) == NULL;
}

struct description group_describe_forming(const struct group *group)
{
    struct name_list absent = {0};
    LIST_EACH (const struct node, node, &group->run->nodes, in_run) {
        if (could_still_ask(node, group))
            name_list_add(&absent, absent.count < NAMES_SHOWN ? node_label_of(node).text : "");
    }
    struct description out = {""};
    if (absent.count == 0)
        name_list_add(&absent, "more devices of the nodes that have asked");
    const bool needs_all = absent.count <= (size_t)(group->size - group->arrived_count);
    text_append(out.text, sizeof out.text, "%d of %d members have asked for group \"%s\"; %s %s",
                group->arrived_count, group->size, group->key,
                needs_all ? "missing:" : "the rest must come from",
                name_list_finish(&absent, absent.count));
    return out;
}

static void add_holes(const struct rank_table *table, int32_t end, struct name_list *list)
{
    for (int32_t rank = 0; rank < end; rank++) {
        const struct node *gone = table->by_rank[rank];
        char name[sizeof(struct node_label) + 16] = "";
        if (rank_table_holder(table, rank) != NULL)
            continue;
        if (gone != NULL)
            TEXT_COPY(name, node_label_of(gone).text);
        else
            text_append(name, sizeof name, "rank %d", rank);
        name_list_add(list, name);
    }
}

struct description barrier_describe_late(const struct barrier *barrier)
{
    const struct run *run = barrier->run;
    if (run->state == RUN_FORMING)
        return run_describe_forming(run);
    struct name_list late = {0};
    struct name_list timed_out = {0};
    LIST_EACH (const struct node, node, &run->nodes, in_run) {
        if (barrier_misses(barrier, node))
            name_list_add(&late, late.count < NAMES_SHOWN ? node_label_of(node).text : "");
        else if (node->abandoned_barrier == barrier->number && node->waiters.count == 0)
            name_list_add(&timed_out,
                          timed_out.count < NAMES_SHOWN ? node_label_of(node).text : "");
    }
    if (barrier->of_role != 0)
        add_holes(&run->rank_tables[barrier->of_role], barrier_size(barrier), &late);
    const size_t size = (size_t)barrier_size(barrier);
    const size_t reached = MIN((size_t)barrier->arrived_count + timed_out.count, size);
    struct description out = {""};
    text_append(out.text, sizeof out.text, "%zu of %zu nodes have reached barrier \"%s\"", reached,
                size, barrier->name);
    if (late.count > 0)
        text_append(out.text, sizeof out.text, "; %s %s",
                    late.count <= size - reached ? "late:" : "the rest must come from",
                    name_list_finish(&late, late.count));
    else if (timed_out.count > 0)
        text_append(out.text, sizeof out.text, ", but these gave up before the last came: %s",
                    name_list_finish(&timed_out, timed_out.count));
    return out;
}

/* Whether a change of size is held up by this node. */
static bool holds_change_up(const struct node *node)
{
    const struct rank_table *table = &node->run->rank_tables[node->role];
    const struct generation *world = table->world.latest;
    if (!table->is_changing || table->present < table->size || node->state != NODE_ACTIVE)
        return false;
    if (world != NULL && world->size == table->size && table->departing == 0 &&
        world->failure.error.status == MUSTER_OK)
        return world->wants_report && !world->members[node->rank].has_reported;
    const bool are_members_called = table->world.arrived_count >= table->newcomers;
    return (are_members_called || node->rank >= table->settled) &&
           could_still_ask(node, &table->world);
}

struct description run_describe_scaling(const struct run *run)
{
    struct description out = {""};
    for (enum role role = ROLE_WORKER; role < ROLE_END; role++) {
        const struct rank_table *table = &run->rank_tables[role];
        if (table->present < table->size)
            text_append(out.text, sizeof out.text, "%s%d of %d %s are here",
                        out.text[0] != '\0' ? ", and " : "", table->present, table->size,
                        role_plural(role));
    }
    struct name_list late = {0};
    LIST_EACH (const struct node, node, &run->nodes, in_run) {
        if (holds_change_up(node))
            name_list_add(&late, late.count < NAMES_SHOWN ? node_label_of(node).text : "");
    }
    if (late.count > 0)
        text_append(out.text, sizeof out.text, "%sthese have not %s: %s",
                    out.text[0] != '\0' ? "; " : "",
                    run->change.has_formed ? "committed a step in the new world"
                                           : "asked for the new world",
                    name_list_finish(&late, late.count));
    return out;
}

static struct description describe_gaps(const struct run *run)
{
    const struct rank_table *workers = &run->rank_tables[run_main_role(run)];
    struct description out = {""};
    struct name_list holes = {0};
    if (run->settings.on_failure == POLICY_SHRINK && workers->present < run->settings.min_workers) {
        text_append(out.text, sizeof out.text, "%d %s are left, and the minimum is %d",
                    workers->present, role_plural(run_main_role(run)),
                    (int)run->settings.min_workers);
        return out;
    }
    for (enum role role = ROLE_WORKER; role < ROLE_END; role++)
        add_holes(&run->rank_tables[role], run->rank_tables[role].settled, &holes);
    text_append(out.text, sizeof out.text, "a replacement is needed for %s",
                name_list_finish(&holes, holes.count));
    return out;
}

struct description run_describe_forming(const struct run *run)
{
    struct description out = {""};
    if (run->state == RUN_FORMING) {
        describe_rank_table(run, ROLE_WORKER, &out);
        describe_rank_table(run, ROLE_SERVER, &out);
    } else if (run->state == RUN_DEGRADED) {
        out = describe_gaps(run);
    } else if (run_is_live(run) && run->change.kind != 0) {
        out = run_describe_scaling(run);
    } else if (run->grouping.forming.count > 0) {
        out = group_describe_forming(list_first(&run->grouping.forming));
    } else if (run->barrier_set.open.count > 0) {
        out = barrier_describe_late(list_first(&run->barrier_set.open));
    }
    return out;
}

/* Returns a node that has finished, or NULL. The search resumes where it last stopped, because
 * every other node of the run may cause a search. */
static const struct node *find_finished(struct rank_table *table)
{
    for (int32_t i = 0; table->finished > 0 && i < table->size; i++) {
        const struct node *node = table->by_rank[(table->finished_hint + i) % table->size];
        if (node != NULL && node->state == NODE_FINISHED) {
            table->finished_hint = node->rank;
            return node;
        }
    }
    return NULL;
}

muster_status run_explain_shortage(struct run *run, enum role role, const char *outcome,
                                   muster_error *error)
{
    for (enum role each = ROLE_WORKER; each < ROLE_END; each++) {
        const struct node *node =
            role == 0 || role == each ? find_finished(&run->rank_tables[each]) : NULL;
        if (node != NULL)
            return error_blame(error, MUSTER_ABORTED, MUSTER_REASON_PEER_FINISHED, node->rank,
                               "%s has finished, so %s", node_label_of(node).text, outcome);
    }
    const muster_error *loss = &run->causes.loss.error;
    return error_blame(
        error, MUSTER_ABORTED, MUSTER_REASON_PEER_LOST, -1, "%s%sthe job has %d nodes now, so %s",
        loss->message, loss->status != MUSTER_OK ? "; " : "",
        run->rank_tables[ROLE_WORKER].size + run->rank_tables[ROLE_SERVER].size, outcome);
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
    if (node->diagnosis.call.communicator_id == 0 ||
        scheduler_find_member(node, node->diagnosis.call.communicator_id,
                              node->diagnosis.call.device, &member, NULL) != MUSTER_OK)
        return count;
    for (size_t i = 0; i < node->diagnosis.call.waiting_count; i++) {
        const int32_t rank = node->diagnosis.call.waiting_for[i];
        if (rank >= 0 && rank < member->generation->size &&
            member->generation->members[rank].node->diagnosis.call.communicator_id == 0)
            count = add_once(member->generation->members[rank].node, nodes, count, capacity);
    }
    return count;
}

size_t run_list_awaited(const struct run *run, const struct node **nodes, size_t capacity)
{
    size_t count = 0;
    if (run->state == RUN_FORMING || !run_is_live(run))
        return 0;
    const struct barrier *barrier = list_first(&run->barrier_set.open);
    LIST_EACH (const struct node, node, &run->nodes, in_run) {
        const struct rank_table *table = &run->rank_tables[node->role];
        if ((table->is_changing
                 ? holds_change_up(node)
                 : table->world.arrived_count > 0 && could_still_ask(node, &table->world)) ||
            (barrier != NULL && barrier_misses(barrier, node)) ||
            (run->finishers.count > 0 && node->state == NODE_ACTIVE))
            count = add_once(node, nodes, count, capacity);
        count = add_awaited_by(node, nodes, count, capacity);
        if (count == capacity)
            break;
    }
    return count;
}
