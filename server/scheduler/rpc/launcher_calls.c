#include "server/scheduler/rpc/launcher_calls.h"

#include <stdlib.h>

#include "common/base/error.h"
#include "common/base/limits.h"
#include "common/base/macros.h"
#include "common/base/text.h"
#include "common/protocol/scheduler/methods.h"
#include "server/scheduler/core/launchers/launch.h"
#include "server/scheduler/core/launchers/launcher_stream.h"
#include "server/scheduler/core/launchers/process_report.h"
#include "server/scheduler/rpc/node_calls.h"
#include "server/scheduler/rpc/request.h"
#include "server/scheduler/rpc/service_state.h"
#include "server/scheduler/rpc/views.h"

static void on_stream_cancelled(void *context UNUSED, void *launcher)
{
    scheduler_close_launcher(launcher);
}

void handle_launch(void *context, struct rpc_call *call, const ProtobufCMessage *message)
{
    static const struct rpc_observer observer = {.cancelled = on_stream_cancelled};
    const Muster__V1__LaunchRequest *from = (const void *)message;
    muster_error error;
    if (from->registration == NULL) {
        error_set(&error, MUSTER_INVALID_ARGUMENT, "registration is missing");
        rpc_call_finish(call, &error);
        return;
    }
    struct launch_request request = {
        .registration = service_read_registration(from->registration, rpc_call_identity(call)),
        .process_count = from->process_count,
        .host_number = from->stated_host_number_case != 0 ? from->host_number : -1,
        .master_address = from->master_address,
        .master_port = from->master_port,
    };
    if (from->restart_terms != NULL) {
        request.restart = (struct restart_terms){
            .is_wanted = true,
            .max_restarts = from->restart_terms->max_restarts,
            .number = from->restart_terms->number,
            .least_processes = from->restart_terms->least_processes,
        };
        TEXT_COPY(request.restart.previous_id, from->restart_terms->previous_id);
    }
    if (from->placement != NULL && from->placement->attempt != NULL) {
        request.attempt_id = from->placement->attempt->id;
        request.attempt_size = from->placement->attempt->launcher_count;
    }
    struct launcher_placement placement;
    if (from->placement != NULL) {
        placement = (struct launcher_placement){
            .world_size = from->placement->world_size,
            .group_rank = from->placement->group_rank,
            .group_world_size = from->placement->group_world_size,
            .master.port = from->placement->master_port,
        };
        text_escape(placement.master.host, sizeof placement.master.host,
                    from->placement->master_address);
        request.placement = &placement;
        request.ranks = from->placement->ranks;
        request.rank_count = from->placement->n_ranks;
    }
    struct launcher *launcher;
    if (scheduler_launch(service_scheduler(context), &request, call, &launcher, &error) !=
        MUSTER_OK) {
        rpc_call_finish(call, &error);
        return;
    }
    rpc_call_observe(call, &observer, launcher);
    /* Advance the scheduler again, to run the review that places or refuses the launcher. */
    service_scheduler(context);
}

void answer_placed(void *context UNUSED, void *caller, const struct launcher *launcher)
{
    int32_t ranks[LIMIT_LOCAL_RANKS];
    for (int32_t local = 0; local < launcher->count; local++)
        ranks[local] = launcher->processes[local].rank;
    Muster__V1__Placement placement = MUSTER__V1__PLACEMENT__INIT;
    placement.ranks = ranks;
    placement.n_ranks = (size_t)launcher->count;
    placement.world_size = launcher->placement.world_size;
    placement.group_rank = launcher->placement.group_rank;
    placement.group_world_size = launcher->placement.group_world_size;
    placement.master_address = (char *)launcher->placement.master.host;
    placement.master_port = launcher->placement.master.port;
    Muster__V1__Attempt attempt = MUSTER__V1__ATTEMPT__INIT;
    if (launcher->attempt != NULL) {
        attempt.id = launcher->attempt->id;
        attempt.number = launcher->attempt->number;
        attempt.launcher_count = launcher->attempt->size;
        placement.attempt = &attempt;
    }
    Muster__V1__LaunchResponse response = MUSTER__V1__LAUNCH_RESPONSE__INIT;
    response.placement = &placement;
    response.job = launcher->rendezvous->job;
    rpc_call_send(caller, &response.base);
}

void answer_still_waiting(void *context UNUSED, void *caller, const char *why)
{
    const struct launcher *launcher = rpc_call_item(caller);
    Muster__V1__LaunchResponse response = MUSTER__V1__LAUNCH_RESPONSE__INIT;
    response.waiting_message = (char *)why;
    response.job = launcher->rendezvous->job;
    rpc_call_send(caller, &response.base);
}

void answer_launch_failed(void *context UNUSED, void *caller, const struct cause *cause)
{
    Muster__V1__Cause view;
    Muster__V1__LaunchResponse response = MUSTER__V1__LAUNCH_RESPONSE__INIT;
    response.failure = view_cause(cause, &view);
    rpc_call_send(caller, &response.base);
}

void answer_launch_succeeded(void *context UNUSED, void *caller)
{
    Muster__V1__LaunchResponse response = MUSTER__V1__LAUNCH_RESPONSE__INIT;
    response.has_succeeded = true;
    rpc_call_send(caller, &response.base);
}

static struct process_status read_process(const Muster__V1__ProcessStatus *process)
{
    return (struct process_status){
        .node_id = process->node_id,
        .restarts = process->restarts,
        .pid = process->pid,
        .has_ended = process->has_ended,
        .exit_status = process->exit_status,
        .signal = process->signal,
        .was_told_to_stop = process->was_told_to_stop,
    };
}

static muster_status report_processes(struct service *service, const struct rpc_call *call,
                                      const Muster__V1__ReportProcessesRequest *request,
                                      muster_error *error)
{
    if (request->n_processes > LIMIT_LOCAL_RANKS)
        return error_set(error, MUSTER_INVALID_ARGUMENT, "processes has a limit of %d items",
                         LIMIT_LOCAL_RANKS);
    struct process_status *processes = calloc(request->n_processes + 1, sizeof *processes);
    if (processes == NULL)
        return error_no_memory(error);
    for (size_t i = 0; i < request->n_processes; i++)
        processes[i] = read_process(request->processes[i]);
    const struct process_report report = {
        .identity = rpc_call_identity(call),
        .job = request->job,
        .launcher_id = request->launcher_id,
        .processes = processes,
        .process_count = request->n_processes,
        .is_suspended = request->is_suspended,
        .is_stopping = request->is_stopping,
        .has_succeeded = request->has_succeeded,
        .is_final = request->is_final,
    };
    const muster_status status =
        scheduler_report_processes(service_scheduler(service), &report, error);
    free(processes);
    return status;
}

void handle_report_processes(void *context, struct rpc_call *call, const ProtobufCMessage *message)
{
    const Muster__V1__ReportProcessesResponse response =
        MUSTER__V1__REPORT_PROCESSES_RESPONSE__INIT;
    muster_error error;
    service_reply(call, &response.base, &error,
                  report_processes(context, call, (const void *)message, &error));
}
