#include "tests/sim/requests.h"

#include <stdio.h>
#include <string.h>

#include "server/scheduler/core/groups/call_reports.h"
#include "server/scheduler/core/groups/complete_group.h"
#include "server/scheduler/core/groups/complete_instance.h"
#include "server/scheduler/core/groups/generation.h"
#include "server/scheduler/core/liveness/heartbeat_timeout.h"
#include "server/scheduler/core/membership/abort.h"
#include "server/scheduler/core/membership/departure.h"
#include "server/scheduler/core/membership/finish.h"
#include "server/scheduler/core/membership/register.h"
#include "server/scheduler/core/membership/scale_request.h"
#include "server/scheduler/core/model/group_data.h"
#include "server/scheduler/core/model/job_data.h"
#include "server/scheduler/core/model/node_data.h"
#include "server/scheduler/core/model/run_data.h"
#include "server/scheduler/core/model/types.h"
#include "server/scheduler/core/services/barrier_wait.h"
#include "server/scheduler/core/services/events.h"
#include "server/scheduler/core/services/log_lines.h"
#include "server/scheduler/core/services/routes.h"
#include "server/scheduler/core/services/values.h"
#include "tests/sim/acknowledged.h"
#include "tests/sim/host.h"
#include "tests/sim/invariants.h"

static const struct identity anyone = {.kind = IDENTITY_UNCHECKED};

struct word {
    char text[24];
};

static struct word word_of(const char *prefix, uint32_t number)
{
    struct word word;
    snprintf(word.text, sizeof word.text, "%s%u", prefix, number);
    return word;
}

static muster_status do_register(struct sim *sim, const struct call *call, muster_error *error)
{
    const struct message *request = &call->request;
    /* Some restarted nodes keep their old id, and some take a new one. */
    const struct word id = word_of(
        "n", (uint32_t)request->actor + (request->choice % 4 == 0 ? 10 * request->incarnation : 0));
    const struct word incarnation = word_of("i", request->incarnation);
    const bool is_server = request->actor == ACTORS - 1 && sim->settings.servers > 0;
    const struct registration registration = {.identity = &anyone,
                                              .job = "j",
                                              .run_id = "",
                                              .node_id = id.text,
                                              .incarnation = incarnation.text,
                                              .role =
                                                  is_server ? ROLE_SERVER : (int32_t)sim->main_role,
                                              .has_rank = request->choice % 7 == 1 && !sim->is_calm,
                                              .rank = request->actor,
                                              .settings = sim->settings,
                                              .join_timeout_ms = JOIN_TIMEOUT_MS,
                                              .locality = "host",
                                              .address = "",
                                              .fingerprint = "",
                                              .cpu_mask = (const uint8_t *)"\x05",
                                              .cpu_mask_size = 1,
                                              .pid = request->actor,
                                              .version = "1",
                                              .can_probe = false,
                                              .launcher_id = "launcher"};
    struct node *node;
    const muster_status status = scheduler_register(sim->scheduler, &registration, &node, error);
    if (status == MUSTER_OK) {
        struct answer *answer = host_answer(sim, call, node);
        memcpy(answer->lease, node->lease, sizeof answer->lease);
        answer->number = (int64_t)node->prior_events;
    }
    return status;
}

static void do_heartbeat(struct sim *sim, const struct call *call, struct node *node)
{
    struct answer *answer = host_answer(sim, call, node);
    struct member *member;
    answer->error = node->departure.fate;
    if (answer->error.status == MUSTER_OK && !run_is_live(node->run))
        error_blame(&answer->error, MUSTER_ABORTED, MUSTER_REASON_EVICTED, -1, "the run has ended");
    answer->number = (int64_t)node->run->rank_tables[node->role].resize_due_id;
    answer->have_workers_finished = node->run->have_workers_finished;
    answer->is_world_failed =
        call->request.number != 0 &&
        (scheduler_find_member(node, call->request.number, 0, &member, NULL) != MUSTER_OK ||
         member->generation->failure.error.status != MUSTER_OK ||
         member->generation != member->generation->group->latest ||
         member->generation->holders < member->generation->size ||
         member->generation->group->arrived_count > 0);
}

static muster_status do_blocking(struct call *call, const struct requester *requester,
                                 muster_error *error)
{
    const struct message *request = &call->request;
    const struct word key = word_of("k", request->choice % 3);
    struct group_request group = {.key = "",
                                  .size = 0,
                                  .request_id = requester->request_id,
                                  .timeout_ms = WAIT_MS,
                                  .max_wait_ms = WAIT_MS,
                                  .step = request->number};
    switch (request->verb) {
    case VERB_GROUP:
        group.key = key.text;
        group.size = 1 + (int32_t)(request->choice % 3);
        /* fall through */
    case VERB_WORLD:
        return scheduler_complete_group(requester->node, &group, call, &call->waiter, error);
    case VERB_INSTANCE:
        return scheduler_complete_instance(
            requester->node,
            &(struct instance_request){.communicator_id = request->number,
                                       .device = 0,
                                       .key = "sum",
                                       .terms = {{"allreduce"}, {request->choice % 9 == 0}, 1},
                                       .is_source = false,
                                       .timeout_ms = WAIT_MS,
                                       .max_wait_ms = WAIT_MS},
            call, &call->waiter, error);
    case VERB_BARRIER:
        return scheduler_barrier(requester, key.text, (int32_t)(request->choice % 3), WAIT_MS, call,
                                 &call->waiter, error);
    case VERB_WAIT:
        return (request->choice % 2 == 0 ? scheduler_wait_value : scheduler_lookup_route)(
            requester, key.text, WAIT_MS, call, &call->waiter, error);
    default:
        return scheduler_finish(requester->node, WAIT_MS, call, &call->waiter, error);
    }
}

static muster_status do_prompt(struct sim *sim, const struct message *request,
                               const struct requester *requester, int64_t *number,
                               muster_error *error)
{
    const struct word key = word_of("k", request->choice % 3);
    const struct byte_string bytes = {(const uint8_t *)"a\0\n", request->choice % 4};
    const struct cause *first;
    switch (request->verb) {
    case VERB_LEAVE_GROUP:
        scheduler_leave_group(requester->node, request->choice % 3 == 0 ? key.text : "",
                              word_of("", (uint32_t)request->number).text, 0,
                              request->choice % 5 == 0
                                  ? &(struct call_report){.sequence = request->choice % 2}
                                  : NULL);
        return MUSTER_OK;
    case VERB_REPORT_DONE:
        scheduler_report_done(requester->node, request->number);
        return MUSTER_OK;
    case VERB_BREAK_LINK:
        return scheduler_abort(requester->node,
                               &(struct abort_request){.communicator_id = request->number,
                                                       .message = "a link",
                                                       .status = MUSTER_ABORTED,
                                                       .reason = MUSTER_REASON_LINK_FAILED,
                                                       .has_rank = true,
                                                       .rank = 0},
                               &first, error);
    case VERB_ABORT:
        return scheduler_abort(requester->node,
                               &(struct abort_request){.communicator_id = 0, .message = "enough"},
                               &first, error);
    case VERB_ADD:
        acknowledged_note_add(sim, requester->run->number);
        return scheduler_add_value(requester, "count", 1, number, error);
    case VERB_SET:
        return request->choice % 5 == 0 ? scheduler_delete_value(requester, key.text, number, error)
                                        : scheduler_append_value(requester, key.text, bytes, error);
    case VERB_ROUTE:
        return request->choice % 5 == 0
                   ? scheduler_delete_route(requester, key.text, number, error)
                   : scheduler_register_route(requester, key.text, "here", error);
    case VERB_LOG:
        return scheduler_log(requester, key.text, error);
    case VERB_EVENT:
        return scheduler_send_event(requester, 7, bytes, number, error);
    default:
        return scheduler_leave(requester->node, error);
    }
}

static muster_status do_with_lease(struct sim *sim, struct call *call, muster_error *error)
{
    const struct message *request = &call->request;
    const enum verb verb = request->verb;
    struct node *node;
    muster_status status =
        scheduler_renew_lease(sim->scheduler, request->lease, &anyone, &node, error);
    EXPECT(sim, status != MUSTER_NOT_FOUND);
    if (status != MUSTER_OK)
        return status;
    const struct word id = word_of("", request->id);
    const struct requester requester = {
        .run = node->run, .node = node, .request_id = id.text, .max_wait_ms = WAIT_MS};
    int64_t number = 0;
    if (verb == VERB_HEARTBEAT) {
        do_heartbeat(sim, call, node);
    } else if (verb == VERB_WATCH) {
        call->watching = node;
        status = scheduler_watch(node, request->number, call, error);
        EXPECT(sim, status == MUSTER_OK);
    } else if (verb == VERB_WORLD || verb == VERB_GROUP || verb == VERB_INSTANCE ||
               verb == VERB_BARRIER || verb == VERB_WAIT || verb == VERB_FINISH) {
        status = do_blocking(call, &requester, error);
        EXPECT(sim, status != MUSTER_OK || call->is_open == (call->waiter != NULL));
    } else if ((status = do_prompt(sim, request, &requester, &number, error)) == MUSTER_OK) {
        host_answer(sim, call, node)->number = number;
    }
    return status;
}

void requests_handle(struct sim *sim, struct call *call)
{
    muster_error error;
    const muster_status status = call->request.verb == VERB_REGISTER
                                     ? do_register(sim, call, &error)
                                     : do_with_lease(sim, call, &error);
    if (status != MUSTER_OK)
        host_answer(sim, call, NULL)->error = error;
}

void requests_operate(struct sim *sim)
{
    struct run *run = host_find_run(sim);
    if (run == NULL)
        return;
    const struct word node = word_of("n", sim_random(sim, ACTORS));
    const char *const named[] = {node.text};
    struct scale_request scale = {.sizes = {0, UNSTATED, UNSTATED},
                                  .node_ids = named,
                                  .node_count = 0,
                                  .timeout_ms = 300 + sim_random(sim, 900)};
    const uint64_t before = state_digest(sim->scheduler);
    const uint32_t choice = sim_random(sim, 100);
    uint64_t sequence;
    muster_error error;
    muster_status status;
    if (choice < 1) {
        status = scheduler_abort_job(run, "enough", &error);
    } else if (choice < 10) {
        status = scheduler_evict(run, node.text, "", &error);
    } else if (choice < 25) {
        status = scheduler_cancel_scaling(run, &error);
    } else {
        scale.node_count = choice < 40;
        if (choice > 35)
            scale.sizes[sim->main_role] = sim_random(sim, ACTORS + 1);
        if (choice > 85)
            scale.sizes[sim->main_role == ROLE_WORKER ? ROLE_SERVER : ROLE_WORKER] =
                sim_random(sim, 2) + (sim->settings.servers > 0 && sim_chance(sim, 500));
        status = scheduler_scale(run, &scale, &sequence, &error);
    }
    sim_trace(sim, "operator's choice %u (%s, size %d): %s", choice, node.text,
              (int)scale.sizes[sim->main_role], status == MUSTER_OK ? "done" : error.message);
    EXPECT(sim, status == MUSTER_OK || state_digest(sim->scheduler) == before);
}
