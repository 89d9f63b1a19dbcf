#include "common/protocol/scheduler/methods.h"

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
METHOD(fail, "Scheduler/Fail", fail_response, false);
METHOD(report_refusal, "Scheduler/ReportRefusal", report_refusal_response, false);
METHOD(signal_peer, "Scheduler/SignalPeer", signal_peer_response, false);
METHOD(describe_scheduler, "Scheduler/DescribeScheduler", describe_scheduler_response, false);
METHOD(list_nodes, "Scheduler/ListNodes", job, false);
METHOD(launch, "Scheduler/Launch", launch_response, true);
METHOD(report_processes, "Scheduler/ReportProcesses", report_processes_response, false);
METHOD(report_done, "Scheduler/ReportDone", report_done_response, false);
METHOD(leave, "Scheduler/Leave", leave_response, false);
METHOD(send_event, "Scheduler/SendEvent", send_event_response, false);
METHOD(log, "Scheduler/Log", log_response, false);
METHOD(barrier, "Scheduler/Barrier", barrier_response, false);
METHOD(register_route, "Scheduler/RegisterRoute", register_route_response, false);
METHOD(lookup_route, "Scheduler/LookupRoute", route, false);
METHOD(delete_route, "Scheduler/DeleteRoute", delete_route_response, false);
METHOD(set_value, "KeyValue/SetValue", set_value_response, false);
METHOD(get_value, "KeyValue/GetValue", get_value_response, false);
METHOD(wait_value, "KeyValue/WaitValue", get_value_response, false);
METHOD(add_value, "KeyValue/AddValue", add_value_response, false);
METHOD(append_value, "KeyValue/AppendValue", append_value_response, false);
METHOD(compare_and_set, "KeyValue/CompareAndSet", compare_and_set_response, false);
METHOD(delete_value, "KeyValue/DeleteValue", delete_value_response, false);
METHOD(list_keys, "KeyValue/ListKeys", list_keys_response, false);
METHOD(list_jobs, "Admin/ListJobs", list_jobs_response, false);
METHOD(get_job, "Admin/GetJob", job, false);
METHOD(abort_job, "Admin/AbortJob", abort_job_response, false);
METHOD(evict_node, "Admin/EvictNode", evict_node_response, false);
METHOD(scale_job, "Admin/ScaleJob", scale_job_response, false);
METHOD(cancel_scaling, "Admin/CancelScaling", cancel_scaling_response, false);
METHOD(list_events, "Admin/ListEvents", list_events_response, false);
METHOD(list_logs, "Admin/ListLogs", list_logs_response, false);
METHOD(list_routes, "Admin/ListRoutes", list_routes_response, false);

muster_status error_of_cause(muster_error *error, const Muster__V1__Cause *cause)
{
    if (cause == NULL)
        return error_set(error, MUSTER_ABORTED, "the scheduler gave no cause");
    const muster_status status = cause->code != MUSTER_OK ? cause->code : MUSTER_ABORTED;
    return error_blame(error, status, cause->reason, cause->rank, "%s", cause->message);
}
