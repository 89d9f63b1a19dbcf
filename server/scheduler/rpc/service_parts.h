/* What the service's files share. */
#pragma once

#include "common/protocol/scheduler/member_list.h"
#include "common/rpc/message.h"
#include "server/ops/grpc_services.h"
#include "server/scheduler/core/launcher.h"
#include "server/scheduler/core/services.h"
#include "server/scheduler/rpc/service.h"

enum {
    MOST_METHODS = 64
};

struct service_counters {
    uint64_t calls[MOST_METHODS];
    uint64_t outcomes[MUSTER_UNAUTHENTICATED + 1];
    uint64_t events[EVENT_TYPE_END];
    uint64_t commits;
    int64_t commit_ns;
};

struct service {
    struct service_options options;
    struct event_base *loop;
    struct scheduler *scheduler;
    struct rpc_server *server;
    struct event *timer;
    int64_t timer_due_ms;
    int64_t calendar_offset_ms; /* Taken once, so that the scheduler's time never jumps. */
    bool has_staged;
    muster_error failure;
    struct grpc_services *grpc_services;
    struct service_counters counters;
    /* Of the large generation that was last asked for: all of its members are answered together. */
    char digested_key[TOKEN_DIGITS + 1];
    char members_digest[MEMBERS_DIGEST_DIGITS + 1];
};

/* routes.c */
extern const struct rpc_route service_routes[];
extern const size_t service_route_count;

/* Brings the scheduler up to the present. Every handler starts with this. */
struct scheduler *service_scheduler(struct service *service);

int64_t service_now_ms(const struct service *service);

/* Replies, or refuses with the error if the status says so. */
void service_reply(struct rpc_call *call, const ProtobufCMessage *response,
                   const muster_error *error, muster_status status);

static inline struct byte_string bytes_of(ProtobufCBinaryData data)
{
    return (struct byte_string){data.data, data.len};
}

/* admin_calls.c */
rpc_handler handle_abort_job, handle_evict_node, handle_scale_job, handle_cancel_scaling;

/* Logs what an admin did, or with a refusal tried to. */
PRINTF_LIKE(5)
void service_audit(const struct service *service, const struct rpc_call *call,
                   const struct run *run, const muster_error *refusal, const char *format, ...);

/* job_calls.c */
rpc_handler handle_send_event, handle_log, handle_barrier, handle_register_route,
    handle_lookup_route, handle_delete_route;
void answer_passed(void *context, void *caller);
bool service_find_requester(struct service *service, struct rpc_call *call, const char *lease,
                            const char *request_id, const ProtobufCMessage *request,
                            struct requester *out);

/* 0 without a request id, or if memory ran out. */
uint64_t service_digest(const char *request_id, const ProtobufCMessage *request);

/* value_calls.c */
rpc_handler handle_set_value, handle_get_value, handle_wait_value, handle_add_value,
    handle_append_value, handle_compare_and_set, handle_delete_value, handle_list_keys;
void answer_found(void *context, void *caller, const struct entry *entry);

/* group_calls.c */
rpc_handler handle_complete_group, handle_complete_instance, handle_list_members,
    handle_leave_group, handle_report_done;
void answer_group_formed(void *context, void *caller, const struct member *member);
void answer_instance(void *context, void *caller, const struct instance *instance);

/* launcher_calls.c */
rpc_handler handle_launch, handle_report_processes;
void answer_placed(void *context, void *caller, const struct launcher *launcher);
void answer_still_waiting(void *context, void *caller, const char *why);
void answer_launch_succeeded(void *context, void *caller);
void answer_launch_failed(void *context, void *caller, const struct cause *cause);

/* network_calls.c */
rpc_handler handle_signal_peer, handle_describe_scheduler;

/* node_calls.c */
rpc_handler handle_register, handle_heartbeat, handle_finish, handle_watch_events, handle_abort,
    handle_fail, handle_report_refusal, handle_leave_job;
void answer_finished(void *context, void *caller, const struct node *node, bool have_all_finished);
void answer_event(void *context, void *caller, const struct job_event *event);
struct registration service_read_registration(const Muster__V1__RegisterRequest *request,
                                              const struct identity *identity);
struct call_report service_read_call(const Muster__V1__Call *call);

/* A little less than the call's deadline, so that the caller hears who was missing. */
int64_t service_max_wait_ms(const struct rpc_call *call);

/* Refuses the call, or ties it to its waiter if it has one. */
void service_refuse_or_wait(struct rpc_call *call, muster_status status, struct waiter *waiter,
                            const muster_error *error);

/* Finds the lease's node, or refuses the call and returns NULL. */
struct node *service_find_node(struct service *service, struct rpc_call *call, const char *lease);

/* status_calls.c */
rpc_handler handle_list_nodes, handle_list_jobs, handle_get_job, handle_list_events,
    handle_list_logs, handle_list_routes;

/* Finds the run, or refuses the call and returns NULL. */
struct run *service_find_run(struct service *service, struct rpc_call *call, const char *job,
                             const char *run_id);

/* A page token is the number of the first item. Refuses the call if it is not. */
bool service_read_page_token(struct rpc_call *call, const char *token, int64_t *first);

/* journal.c: logs what an operator would want to know of a record. */
void operator_log_write(struct log *log, const struct record *record);

/* views.c. The messages borrow from the state, so they must be sent before it changes. */
Muster__V1__Cause *view_cause(const struct cause *cause,
                              Muster__V1__Cause *view); /* NULL if none. */
Muster__V1__JobSettings view_settings(const struct job_settings *settings);

struct member_page {
    Muster__V1__Member items[LIMIT_PAGE_ITEMS];
    Muster__V1__Member *pointers[LIMIT_PAGE_ITEMS];
    size_t count;
    char next_token[24];
};
void view_members(const struct member *reader, int64_t first, struct member_page *page);
void view_neighbours(const struct member *reader, struct member_page *page);

/* Empty unless every member can pass the list on. */
void view_members_digest(const struct generation *generation, char out[MEMBERS_DIGEST_DIGITS + 1]);

Muster__V1__Route view_route(const struct entry *route);

struct event_view {
    Muster__V1__Event event;
    Muster__V1__Cause cause;
};
Muster__V1__Event *view_event(const struct job_event *event, struct event_view *view);

struct job_view {
    Muster__V1__Job job;
    Muster__V1__JobSettings settings;
    Muster__V1__Cause first_cause;
    Muster__V1__Cause group_failure;
    Muster__V1__Cause last_loss;
};
Muster__V1__Job *view_job_summary(const struct run *run, struct job_view *view);

/* NULL if memory ran out. */
Muster__V1__Job *view_job(struct run *run, const char *prefix, int64_t first_node,
                          struct arena *arena);
