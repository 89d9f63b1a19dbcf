#include "server/scheduler/core/launchers/launcher_placement.h"

#include <stdlib.h>
#include <string.h>

#include "common/base/index.h"
#include "common/base/list.h"
#include "common/base/macros.h"
#include "common/base/text.h"
#include "common/net/address.h"
#include "server/scheduler/core/launchers/launcher.h"
#include "server/scheduler/core/launchers/reservation.h"
#include "server/scheduler/core/model/node_data.h"
#include "server/scheduler/core/model/types.h"

/* Who has a rank or is about to get it. For a launcher's process that has registered, both fields
 * are set. */
struct owner {
    const struct launcher *launcher;
    const struct node *node;
};

/* A process or a node that is to get one of the free ranks. */
struct candidate {
    struct owner owner;
    struct launcher_process *process; /* NULL for a node. */
    int32_t host_number;
    const char *locality; /* Empty if the job orders by id alone. */
    name_text id;
};

struct assignment {
    const struct rendezvous *rendezvous;
    const struct run *run;
    enum role role;
    bool orders_by_locality;
    int32_t size;
    struct owner *owners;
    struct candidate *candidates;
    size_t candidate_count;
};

static bool is_taken(const struct owner *owner)
{
    return owner->launcher != NULL || owner->node != NULL;
}

/* Returns the node that has the process's id, if the run keeps a rank for it, and gives that rank.
 * Otherwise returns NULL. */
static const struct node *find_node_with_same_id(const struct launcher *launcher, int32_t local,
                                                 const struct run *run, int32_t *rank)
{
    if (run == NULL)
        return NULL;
    name_text id;
    launcher_node_id(launcher, local, id);
    const struct node *node = INDEX_FIND(&run->nodes_by_id, id, struct node, id);
    if (node == NULL || node->role != launcher->role)
        return NULL;
    *rank = node->state == NODE_WAITING ? node->requested_rank : node->rank;
    const struct rank_table *table = &run->rank_tables[node->role];
    return *rank >= 0 && *rank < table->size && table->by_rank[*rank] == node ? node : NULL;
}

int32_t launcher_placement_slots_needed(const struct launcher *launcher, const struct run *run)
{
    int32_t needed = launcher->count;
    for (int32_t local = 0, rank; run != NULL && local < launcher->count; local++) {
        const struct node *existing = find_node_with_same_id(launcher, local, run, &rank);
        needed -= existing != NULL && !node_is_gone(existing);
    }
    return needed;
}

static struct owner owner_of_node(const struct node *node)
{
    return (struct owner){
        .launcher = launcher_find(node->run->scheduler, node->process.launcher_id, &node->identity),
        .node = node};
}

static void enter_existing_owners(struct assignment *assignment)
{
    const struct run *run = assignment->run;
    for (int32_t rank = 0; run != NULL && rank < assignment->size; rank++) {
        const struct node *node = rank_table_holder(&run->rank_tables[assignment->role], rank);
        if (node != NULL)
            assignment->owners[rank] = owner_of_node(node);
    }
    LIST_EACH (const struct launcher, launcher, &assignment->rendezvous->launchers, in_rendezvous) {
        for (int32_t local = 0; launcher->role == assignment->role && local < launcher->count;
             local++) {
            const struct launcher_process *process = &launcher->processes[local];
            if (reservation_is_held(launcher, process, run) && process->rank < assignment->size &&
                !is_taken(&assignment->owners[process->rank]))
                assignment->owners[process->rank].launcher = launcher;
        }
    }
}

static void add_unranked_nodes(struct assignment *assignment)
{
    LIST_EACH (const struct node, node, &assignment->run->nodes, in_run) {
        if (node->role != assignment->role || node->state != NODE_WAITING ||
            node->requested_rank >= 0)
            continue;
        struct candidate *candidate = &assignment->candidates[assignment->candidate_count++];
        *candidate =
            (struct candidate){.owner = owner_of_node(node),
                               .host_number = INT32_MAX,
                               .locality = assignment->orders_by_locality ? node->locality : ""};
        TEXT_COPY(candidate->id, node->id);
    }
}

/* Returns the hole that the process has a claim to, or -1. That is the rank of a lost node with its
 * id, or else, in a job that has formed, the rank that follows from its host's number. */
static int32_t find_own_hole(const struct assignment *assignment, const struct launcher *launcher,
                             int32_t local)
{
    int32_t rank;
    if (find_node_with_same_id(launcher, local, assignment->run, &rank) != NULL)
        return is_taken(&assignment->owners[rank]) ? -1 : rank;
    const int64_t numbered = (int64_t)launcher->host_number * launcher->count + local;
    const bool applies = assignment->run != NULL && assignment->run->state != RUN_FORMING &&
                         launcher->host_number >= 0 && numbered < assignment->size;
    return applies && !is_taken(&assignment->owners[numbered]) ? (int32_t)numbered : -1;
}

/* Gives ranks to the processes that have a claim to one, and makes candidates of as many others as
 * there are free slots. Returns the number of slots that are left. */
static int32_t add_processes(struct assignment *assignment, struct launcher *launcher,
                             int32_t free_slots)
{
    for (int32_t local = 0; local < launcher->count; local++) {
        struct launcher_process *process = &launcher->processes[local];
        const struct node *existing =
            find_node_with_same_id(launcher, local, assignment->run, &process->rank);
        if (existing == NULL || node_is_gone(existing)) {
            process->rank = -1;
            if (free_slots == 0)
                continue;
            free_slots--;
            process->rank = find_own_hole(assignment, launcher, local);
        }
        if (process->rank >= 0) {
            assignment->owners[process->rank] = (struct owner){.launcher = launcher};
            continue;
        }
        struct candidate *candidate = &assignment->candidates[assignment->candidate_count++];
        *candidate = (struct candidate){
            .owner.launcher = launcher,
            .process = process,
            .host_number = launcher->host_number >= 0 ? launcher->host_number : INT32_MAX,
            .locality = assignment->orders_by_locality ? launcher->locality : ""};
        launcher_node_id(launcher, local, candidate->id);
    }
    return free_slots;
}

static int compare_candidates(const void *a_pointer, const void *b_pointer)
{
    const struct candidate *a = a_pointer;
    const struct candidate *b = b_pointer;
    if (a->host_number != b->host_number)
        return a->host_number < b->host_number ? -1 : 1;
    const int order = text_compare_natural(a->locality, b->locality);
    return order != 0 ? order : text_compare_natural(a->id, b->id);
}

static void fill_free_ranks(struct assignment *assignment)
{
    qsort(assignment->candidates, assignment->candidate_count, sizeof *assignment->candidates,
          compare_candidates);
    size_t next = 0;
    for (int32_t rank = 0; rank < assignment->size && next < assignment->candidate_count; rank++) {
        if (is_taken(&assignment->owners[rank]))
            continue;
        const struct candidate *candidate = &assignment->candidates[next++];
        assignment->owners[rank] = candidate->owner;
        if (candidate->process != NULL)
            candidate->process->rank = rank;
    }
}

/* Gives numbers from `first` up to the processes that are spares, skipping one for each spare that
 * the job has already. Returns the number that the next spare would get. */
static int32_t number_spares(const struct assignment *assignment, struct launcher *const *launchers,
                             size_t count, int32_t first)
{
    int32_t next = first;
    if (assignment->run != NULL)
        next += (int32_t)assignment->run->rank_tables[assignment->role].spares.count;
    LIST_EACH (const struct launcher, other, &assignment->rendezvous->launchers, in_rendezvous) {
        for (int32_t local = 0; other->state == LAUNCHER_CURRENT &&
                                other->role == assignment->role && local < other->count;
             local++) {
            const struct launcher_process *process = &other->processes[local];
            next += process->rank >= assignment->size && process->joined_run == 0 &&
                    process->ended_restarts < 0;
        }
    }
    for (size_t i = 0; i < count; i++) {
        for (int32_t local = 0; local < launchers[i]->count; local++) {
            if (launchers[i]->processes[local].rank < 0)
                launchers[i]->processes[local].rank = next++;
        }
    }
    return next;
}

static bool is_same_host(const struct owner *a, const struct owner *b)
{
    if (a->launcher != NULL || b->launcher != NULL)
        return a->launcher == b->launcher;
    return strcmp(a->node->locality, b->node->locality) == 0;
}

/* Numbers the hosts in the order of ranks. Each launcher counts as a host, and so does each stretch
 * of other nodes that share a locality. */
static void number_hosts(const struct assignment *assignment, struct launcher *const *launchers,
                         size_t count)
{
    for (size_t i = 0; i < count; i++)
        launchers[i]->placement.group_rank = -1;
    int32_t hosts = 0;
    const struct owner *previous = NULL;
    for (int32_t rank = 0; rank < assignment->size; rank++) {
        const struct owner *owner = &assignment->owners[rank];
        if (!is_taken(owner) || (previous != NULL && is_same_host(previous, owner)))
            continue;
        previous = owner;
        /* The cast is safe: only the launchers that are being placed are changed, and the caller
         * passed those as writable. */
        struct launcher *launcher = (struct launcher *)owner->launcher;
        const bool is_new = launcher != NULL && launcher->state == LAUNCHER_WAITING;
        if (is_new && launcher->placement.group_rank >= 0)
            continue;
        if (is_new)
            launcher->placement.group_rank = hosts;
        hosts++;
    }
    int32_t next = hosts;
    for (size_t i = 0; i < count; i++) {
        struct launcher_placement *placement = &launchers[i]->placement;
        if (placement->group_rank < 0)
            placement->group_rank = next++;
        /* A stated host number is ignored if the job has a range of hosts, because the numbers may
         * then have gaps. */
        if (launchers[i]->host_number >= 0 && launchers[i]->restart.least_processes == 0)
            placement->group_rank = launchers[i]->host_number;
        const bool has_rank = launchers[i]->processes[0].rank < placement->world_size;
        placement->group_world_size = has_rank ? MAX(hosts, placement->group_rank + 1) : hosts;
    }
}

/* Chooses the master address, which is that of rank 0's host. A node that no launcher started has
 * offered no port, so the first launcher's port is used. */
static struct address choose_master(const struct assignment *assignment,
                                    const struct launcher *first)
{
    const struct owner *owner = &assignment->owners[0];
    if (owner->launcher != NULL)
        return owner->launcher->own_master;
    LIST_EACH (const struct launcher, other, &assignment->rendezvous->launchers, in_rendezvous) {
        if (other->state == LAUNCHER_CURRENT && other->role == assignment->role)
            return other->placement.master;
    }
    struct address master = first->own_master;
    struct address of_node;
    if (owner->node != NULL &&
        address_parse(owner->node->peer.address, ADDRESS_DIAL, &of_node, NULL) == MUSTER_OK)
        TEXT_COPY(master.host, of_node.host);
    return master;
}

static void assign(struct assignment *assignment, struct launcher *const *launchers, size_t count,
                   int32_t free_slots)
{
    const struct job_settings *settings = &launchers[0]->settings;
    const bool has_formed = assignment->run != NULL && assignment->run->state != RUN_FORMING;
    enter_existing_owners(assignment);
    if (assignment->run != NULL && !has_formed)
        add_unranked_nodes(assignment);
    for (size_t i = 0; i < count; i++)
        free_slots = add_processes(assignment, launchers[i], free_slots);
    fill_free_ranks(assignment);

    /* A job that starts with fewer nodes drops the ranks that stay free. A job that has shrunk will
     * grow by its spares, so they count towards the world's size. */
    int32_t world_size = has_formed ? assignment->size : assignment->size - free_slots;
    const int32_t end = number_spares(assignment, launchers, count, world_size);
    if (has_formed && settings->on_failure == POLICY_SHRINK)
        world_size = MAX(world_size, MIN(end, launcher_role_size(launchers[0], settings)));

    const struct address master = choose_master(assignment, launchers[0]);
    for (size_t i = 0; i < count; i++)
        launchers[i]->placement =
            (struct launcher_placement){.world_size = world_size, .master = master};
    number_hosts(assignment, launchers, count);
}

bool launcher_placement_assign(struct rendezvous *rendezvous, const struct run *run,
                               struct launcher *const *launchers, size_t count, int32_t free_slots)
{
    const struct launcher *first = launchers[0];
    struct assignment assignment = {
        .rendezvous = rendezvous,
        .run = run,
        .role = first->role,
        .orders_by_locality = first->settings.order == ORDER_LOCALITY,
        .size = run != NULL ? run->rank_tables[first->role].size
                            : launcher_role_size(first, &first->settings),
    };
    assignment.owners = calloc((size_t)assignment.size + 1, sizeof *assignment.owners);
    assignment.candidates = calloc((size_t)assignment.size + 1, sizeof *assignment.candidates);
    const bool has_memory = assignment.owners != NULL && assignment.candidates != NULL;
    if (has_memory)
        assign(&assignment, launchers, count, free_slots);
    free(assignment.owners);
    free(assignment.candidates);
    return has_memory;
}
