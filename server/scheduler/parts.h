/* What the state machine's files share. */
#pragma once

#include "common/base/text.h"
#include "server/scheduler/scheduler.h"

struct scheduler {
    struct scheduler_effects effects;
    int64_t now_ms;
    struct agenda agenda;
    struct list jobs;
    uint64_t job_count;
    struct index jobs_by_name;
    struct index nodes_by_lease;
    struct list ended; /* Runs, oldest first. */
    size_t ended_nodes;
    size_t live_runs;
    int64_t live_seats;
};

/* scheduler.c */
void scheduler_record(struct record record);
void scheduler_random_hex(struct scheduler *scheduler, char *to, size_t digits);

/* The job that a caller means: the one it names, which its certificate must allow, or else the one
 * to which that is confined. */
muster_status scheduler_choose_job(const struct identity *identity, const char *named,
                                   const char **out, muster_error *error);

/* run.c. A new run has a job but no nodes; if none can be added, run_free undoes it. */
struct run *run_new(struct scheduler *scheduler, const char *job, const char *id,
                    const struct job_settings *settings);
void run_free(struct run *run);
void run_must_form_by(struct run *run, int64_t deadline_ms);
void run_move(struct run *run, enum run_state state);
void run_fail(struct run *run, const struct cause *cause);
void run_forget_surplus(struct scheduler *scheduler);

/* Refuses with the first cause, or says that it finished. */
muster_status run_check_live(const struct run *run, muster_error *error);

/* roster.c. A new node has a lease but no seat; roster_add gives it one, and ranks when all are
 * taken. */
struct node *node_new(struct run *run, const struct registration *request);
void node_free(struct node *node);
bool roster_add(struct node *node);
void roster_retire(struct node *node);
struct cause cause_of_node(const struct node *node);

/* liveness.c */
void liveness_start(struct run *run);
void liveness_hear(struct node *node);
void liveness_stop(struct node *node);
void liveness_lose(struct node *node, const char *why);

/* events.c */
void events_emit(struct run *run, enum event_type type, const struct cause *cause,
                 uint64_t communicator_id);
void events_end_stream(struct node *node, const muster_error *error);
void events_free(struct run *run);

/* waiter.c */
muster_status waiter_new(struct node *node, void *caller, int64_t timeout_ms,
                         void (*overdue)(struct alarm *), struct waiter **out, muster_error *error);
void waiter_refuse(struct waiter *waiter, const muster_error *error);
void waiter_refuse_all(struct list *waiters, const muster_error *error);

/* The node's first blocked call on this group, for this device or ANY_DEVICE; or NULL. */
enum {
    ANY_DEVICE = -1
};
struct waiter *waiter_find(const struct node *node, const struct group *group, int32_t device);

/* Refuses a bad timeout, and gives the time to wait. */
muster_status waiter_choose_timeout(const struct node *node, int64_t timeout_ms,
                                    int64_t patience_ms, int64_t *out_ms, muster_error *error);

/* seating.c: refuses a seating that is bad in itself, or beside those of the group's waiters. */
muster_status seating_check(const struct node *node, const struct group *group,
                            const struct group_request *request, muster_error *error);

/* For a full group: refuses each node whose ring order names a device that is no member. */
void seating_refuse_gaps(struct group *group);

/* Sorts one waiter for each member by rank. */
void seating_order(const struct waiter **waiters, size_t count);

/* instance.c */
void instances_refuse(struct generation *generation, const muster_error *error);
void instances_free(struct generation *generation);
bool instance_is_asked_by(const struct instance *instance, const struct member *member);

/* group.c */
void groups_review(struct run *run);
void groups_free(struct run *run);
bool group_is_world_key(const char *key);
struct group *group_find(const struct node *node, const char *key);

/* generation.c */
bool generation_form(struct group *group);
void generation_fail(struct generation *generation, const struct cause *cause);
struct member *generation_find_request(const struct node *node, const char *key,
                                       const char *request_id, int32_t device);
void generation_let_go(struct member *member);

/* Why a call that needs this member fails, once it has left or finished. */
struct cause generation_describe_departure(const struct member *gone);
void generation_depart(struct member *member);

/* calls.c: a member that others wait for and that is in no call itself, or NULL. */
const struct member *calls_find_absent(const struct generation *generation);

/* Keeps a disagreement for the Finish of a member that left without having seen it. */
void calls_note_unheard(const struct member *member);

/* Compares the last call of a member that leaves without an error with the others'. */
void calls_conclude(struct member *member, const struct call_report *last_call);

/* describe.c */
struct description group_describe_forming(const struct group *group);
