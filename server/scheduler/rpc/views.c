#include "server/scheduler/rpc/views.h"

#include <assert.h>
#include <inttypes.h>
#include <string.h>

#include "common/base/list.h"
#include "common/base/macros.h"
#include "common/base/text.h"
#include "common/pki/identity.h"
#include "server/scheduler/core/liveness/suspension.h"
#include "server/scheduler/core/model/node_data.h"
#include "server/scheduler/core/scheduler.h"
#include "server/scheduler/core/status/listing.h"

#define SAME_NUMBER(ours, theirs) static_assert((int)(ours) == (int)MUSTER__V1__##theirs, #ours)

SAME_NUMBER(ROLE_SERVER, ROLE__ROLE_SERVER);
SAME_NUMBER(ORDER_ID, ORDER__ORDER_ID);
SAME_NUMBER(TRANSPORT_PLAINTEXT, TRANSPORT__TRANSPORT_PLAINTEXT);
SAME_NUMBER(POLICY_SHRINK, FAILURE_POLICY__FAILURE_POLICY_SHRINK);
SAME_NUMBER(RUN_ROLLING_BACK, JOB_STATE__JOB_STATE_ROLLING_BACK);
SAME_NUMBER(NODE_REMOVED, NODE_STATE__NODE_STATE_REMOVED);
SAME_NUMBER(EVENT_PEER_SIGNAL, EVENT_TYPE__EVENT_TYPE_PEER_SIGNAL);
SAME_NUMBER(INBOUND_NONE, INBOUND__INBOUND_NONE);

Muster__V1__Cause *view_cause(const struct cause *cause, Muster__V1__Cause *view)
{
    if (cause->error.status == MUSTER_OK)
        return NULL;
    muster__v1__cause__init(view);
    view->node_id = (char *)cause->node_id;
    view->rank = cause->error.rank;
    view->message = (char *)cause->error.message;
    view->code = cause->error.status;
    view->reason = cause->error.reason;
    return view;
}

Muster__V1__JobSettings view_settings(const struct job_settings *settings)
{
    Muster__V1__JobSettings view = MUSTER__V1__JOB_SETTINGS__INIT;
    view.workers = (int32_t)settings->workers;
    view.servers = (int32_t)settings->servers;
    view.on_failure = (Muster__V1__FailurePolicy)settings->on_failure;
    view.order = (Muster__V1__Order)settings->order;
    view.transport = (Muster__V1__Transport)settings->transport;
    view.node_timeout_ms = settings->node_timeout_ms;
    view.min_workers = (int32_t)settings->min_workers;
    view.settle_time_ms = settings->settle_time_ms;
    return view;
}

Muster__V1__Route view_route(const struct entry *route)
{
    Muster__V1__Route view = MUSTER__V1__ROUTE__INIT;
    view.name = (char *)route->key;
    view.address = (char *)route->value;
    view.node_id = route->owner->id;
    view.rank = route->owner->rank;
    return view;
}

Muster__V1__Event *view_event(const struct job_event *event, struct event_view *view)
{
    Muster__V1__Event *out = &view->event;
    muster__v1__event__init(out);
    out->sequence = event->sequence;
    out->time_ms = event->time_ms;
    out->type = (Muster__V1__EventType)event->type;
    out->state = (Muster__V1__JobState)event->state;
    out->epoch = event->epoch;
    out->workers = event->workers;
    out->servers = event->servers;
    out->node_id = (char *)(event->suspect != NULL ? event->suspect->id : event->cause.node_id);
    out->rank = event->cause.error.rank;
    out->message = (char *)event->cause.error.message;
    out->cause = view_cause(&event->cause, &view->cause);
    out->communicator_id = event->communicator_id;
    out->code = event->code;
    out->data = (ProtobufCBinaryData){event->data_size, (uint8_t *)event->data};
    if (event->suspect != NULL)
        out->address = (char *)event->suspect->peer.address;
    return out;
}

static void view_member(const struct member *member, Muster__V1__Member *view)
{
    struct node *node = member->node;
    muster__v1__member__init(view);
    view->rank = member->rank;
    view->device = member->device;
    view->task = member->task;
    view->step = member->step;
    view->node_id = node->id;
    view->locality = node->locality;
    view->address = node->peer.address;
    view->inbound = (Muster__V1__Inbound)node->peer.inbound;
    view->fingerprint = node->peer.fingerprint;
    view->cpu_mask = (ProtobufCBinaryData){node->process.cpu_mask_size, node->process.cpu_mask};
}

/* Adds up to `count` members, from rank `first` on. */
static void add_members(const struct member *reader, int64_t first, int64_t count,
                        struct member_page *page)
{
    const struct generation *generation = reader->generation;
    for (int64_t rank = first; rank < MIN(first + count, generation->size); rank++) {
        Muster__V1__Member *view = page->pointers[page->count] = &page->items[page->count];
        view_member(&generation->members[rank], view);
        view->is_local = generation->members[rank].node == reader->node;
        page->count++;
    }
}

void view_members(const struct member *reader, int64_t first, struct member_page *page)
{
    page->count = 0;
    page->next_token[0] = '\0';
    add_members(reader, first, LIMIT_PAGE_ITEMS, page);
    if (first + LIMIT_PAGE_ITEMS < reader->generation->size)
        text_append(page->next_token, sizeof page->next_token, "%" PRId64,
                    first + LIMIT_PAGE_ITEMS);
}

void view_neighbours(const struct member *reader, struct member_page *page)
{
    page->count = 0;
    TEXT_COPY(page->next_token, "0");
    add_members(reader, tree_parent(reader->rank), reader->rank > 0, page);
    add_members(reader, tree_first_child(reader->rank), TREE_FANOUT, page);
}

void view_members_digest(const struct generation *generation, char out[MEMBERS_DIGEST_DIGITS + 1])
{
    struct members_digest digest = members_digest_begin();
    bool can_all = true;
    for (int32_t rank = 0; can_all && rank < generation->size; rank++) {
        const struct node *node = generation->members[rank].node;
        Muster__V1__Member view;
        view_member(&generation->members[rank], &view);
        members_digest_add(&digest, &view);
        can_all = node->features.can_pass_members && node->peer.address[0] != '\0' &&
                  node->peer.fingerprint[0] != '\0';
    }
    if (!members_digest_end(&digest, out) || !can_all)
        out[0] = '\0';
}

struct node_view {
    struct identity_text identity;
    Muster__V1__Node node;
    Muster__V1__Call call;
};

static void view_node(struct node *node, struct node_view *view)
{
    const struct run *run = node->run;
    const int64_t now_ms = run_is_live(run) ? scheduler_now_ms(run->scheduler) : run->ended_ms;
    muster__v1__node__init(&view->node);
    view->node.node_id = node->id;
    view->identity = identity_format(&node->identity);
    view->node.identity = node->identity.kind != IDENTITY_UNCHECKED ? view->identity.text : "";
    view->node.role = (Muster__V1__Role)node->role;
    view->node.rank = node->rank;
    view->node.state = (Muster__V1__NodeState)node->state;
    view->node.locality = node->locality;
    view->node.pid = node->process.pid;
    view->node.address = node->peer.address;
    view->node.inbound = (Muster__V1__Inbound)node->peer.inbound;
    view->node.version = node->process.version;
    view->node.launcher_id = node->process.launcher_id;
    view->node.fate = node->departure.fate.message;
    if (node->diagnosis.failure_message != NULL)
        view->node.failure_message = node->diagnosis.failure_message;
    view->node.replaced_by = node->departure.successor;
    view->node.is_evicted = node->departure.is_evicted;
    view->node.is_departing = node->is_departing && !node_is_gone(node);
    if (node->state != NODE_FINISHED && node->state != NODE_REMOVED)
        view->node.silent_ms = now_ms - node->liveness.heard_ms;
    if (node->diagnosis.call.communicator_id == 0)
        return;

    struct call_report *call = &node->diagnosis.call;
    muster__v1__call__init(&view->call);
    view->node.call = &view->call;
    view->call.group = node->diagnosis.call_group;
    view->call.sequence = call->sequence;
    view->call.operation = call->arguments.operation;
    view->call.elapsed_ms = call->elapsed_ms;
    view->call.waiting_for = call->waiting_for;
    view->call.n_waiting_for = call->waiting_count;
    view->call.communicator_id = call->communicator_id;
    view->call.count = call->arguments.count;
    view->call.dtype = call->arguments.dtype;
    view->call.reduction = call->arguments.reduction;
    view->call.algorithm = call->arguments.algorithm;
    view->call.layout = call->arguments.layout;
    view->call.device = call->device;
    view->call.history = call->history;
    view->call.root = call->arguments.root;
}

Muster__V1__Job *view_job_summary(const struct run *run, struct job_view *view)
{
    muster__v1__job__init(&view->job);
    view->settings = view_settings(&run->settings);
    view->job.job = run->job->name;
    view->job.run_id = (char *)run->unique_id;
    view->job.state = (Muster__V1__JobState)run->state;
    view->job.epoch = run->epoch;
    view->job.settings = &view->settings;
    view->job.first_cause = view_cause(
        run->state == RUN_DEGRADED ? &run->causes.loss : &run->causes.first, &view->first_cause);
    view->job.last_loss = view_cause(&run->causes.loss, &view->last_loss);
    view->job.group_failure = view_cause(&run->causes.group_failure, &view->group_failure);
    for (enum role role = ROLE_WORKER; role < ROLE_END; role++) {
        view->job.present_count += run->rank_tables[role].present;
        view->job.finished_count += run->rank_tables[role].finished;
        view->job.spare_count += (int32_t)run->rank_tables[role].spares.count;
    }
    view->job.is_suspended = run_is_suspended(run);
    view->job.node_count = (int32_t)run->nodes.count;
    return &view->job;
}

struct node_page {
    struct node_view items[LIMIT_PAGE_ITEMS];
    Muster__V1__Node *pointers[LIMIT_PAGE_ITEMS];
};

static bool has_prefix(const struct node *node, const char *prefix)
{
    return strncmp(node->id, prefix, strlen(prefix)) == 0;
}

/* Gives the latest page of former nodes whose ids have the prefix. */
static void list_former_nodes(const struct run *run, const char *prefix, struct node_list *out)
{
    const struct list_entry *first = NULL;
    size_t count = 0;
    size_t left = LIMIT_RETIRED_NODES;
    for (const struct list_entry *entry = run->retired.last;
         entry != NULL && count < LIMIT_PAGE_ITEMS && left > 0; entry = entry->previous, left--) {
        count += has_prefix(entry->item, prefix);
        first = entry;
    }
    for (out->count = 0; first != NULL; first = first->next) {
        if (has_prefix(first->item, prefix))
            out->nodes[out->count++] = first->item;
    }
}

/* Fills in the page from the list, and returns the number of nodes. */
static size_t view_nodes(const struct node_list *list, struct node_page *page)
{
    for (size_t i = 0; i < list->count; i++) {
        view_node(list->nodes[i], &page->items[i]);
        page->pointers[i] = &page->items[i].node;
    }
    return list->count;
}

struct job_details {
    struct job_view summary;
    struct node_page nodes;
    struct node_page former_nodes;
    char *awaited_ids[LIMIT_PAGE_ITEMS];
    struct run_waits waits;
    char next_token[24];
};

Muster__V1__Job *view_job(struct run *run, const char *prefix, int64_t first_node,
                          struct arena *arena)
{
    struct job_details *details = arena_allocate(arena, 1, sizeof *details);
    struct node_list list;
    if (details == NULL || !run_list_nodes(run, prefix, (size_t)first_node, &list))
        return NULL;
    Muster__V1__Job *job = view_job_summary(run, &details->summary);

    run_find_waits(run, &details->waits);
    job->waiting_for = details->awaited_ids;
    job->n_waiting_for = details->waits.awaited_count;
    for (size_t i = 0; i < job->n_waiting_for; i++)
        job->waiting_for[i] = (char *)details->waits.awaited[i]->id;
    job->forming_message = details->waits.missing.text;

    job->nodes = details->nodes.pointers;
    job->n_nodes = view_nodes(&list, &details->nodes);
    job->next_page_token = details->next_token;
    if (list.has_more)
        text_append(details->next_token, sizeof details->next_token, "%zu",
                    (size_t)first_node + job->n_nodes);
    job->former_nodes = details->former_nodes.pointers;
    if (first_node == 0) {
        list_former_nodes(run, prefix, &list);
        job->n_former_nodes = view_nodes(&list, &details->former_nodes);
    }
    return job;
}
