#include "proto/methods.h"

#define METHOD(name, route, reply, streams)                                                        \
    const struct rpc_method method_##name = {                                                      \
        .path = "/muster.v1." route,                                                               \
        .request = &muster__v1__##name##_request__descriptor,                                      \
        .response = &muster__v1__##reply##__descriptor,                                            \
        .streams_responses = (streams),                                                            \
    }

METHOD(register, "Scheduler/Register", register_response, false);
METHOD(heartbeat, "Scheduler/Heartbeat", heartbeat_response, false);
METHOD(complete_group, "Scheduler/CompleteGroup", complete_group_response, false);
METHOD(complete_instance, "Scheduler/CompleteInstance", complete_instance_response, false);
METHOD(list_members, "Scheduler/ListMembers", list_members_response, false);
METHOD(leave_group, "Scheduler/LeaveGroup", leave_group_response, false);
METHOD(finish, "Scheduler/Finish", finish_response, false);
METHOD(watch_events, "Scheduler/WatchEvents", event, true);
METHOD(abort, "Scheduler/Abort", abort_response, false);
METHOD(report_refusal, "Scheduler/ReportRefusal", report_refusal_response, false);
METHOD(list_nodes, "Scheduler/ListNodes", job, false);
METHOD(list_jobs, "Admin/ListJobs", list_jobs_response, false);
METHOD(get_job, "Admin/GetJob", job, false);

muster_status error_of_cause(muster_error *error, const Muster__V1__Cause *cause)
{
    if (cause == NULL)
        return error_set(error, MUSTER_ABORTED, "the scheduler gave no cause");
    const muster_status status = cause->code != MUSTER_OK ? cause->code : MUSTER_ABORTED;
    return error_blame(error, status, cause->reason, cause->rank, "%s", cause->message);
}
