/* What the state machine's files share. */
#pragma once

#include "common/base/text.h"
#include "server/scheduler/core/services.h"

struct scheduler {
    struct scheduler_effects effects;
    int64_t now_ms;
    int64_t awake_ms; /* The time before that. */
    int64_t late_ms;  /* By how much the step between the two overshot the first alarm. */
    int64_t queued_since_ms;
    struct timer_heap timers;
    struct list jobs;
    uint64_t job_count;
    struct index jobs_by_name;
    struct index nodes_by_lease;
    struct list ended;    /* Runs, oldest first. */
    struct list unformed; /* Those of them that never formed, and are not their job's latest. */
    size_t live_runs;
    int64_t live_slots;
    uint64_t run_count;
    size_t live_bytes; /* See retention.c. */
    size_t ended_bytes;
    size_t group_bytes;
    size_t waiter_count;

    struct list rendezvous;
    struct index rendezvous_by_job;
    struct index launchers_by_id;
    size_t launcher_count;
    int64_t launched_processes;
    void (*on_scaling_overdue)(struct timer *timer);
    void (*on_rendezvous_due)(struct timer *timer);
};

/* scheduler.c */
void record_change(const struct run *run, enum record_kind kind, const void *item);
void record_notable(const struct run *run, enum record_kind kind, const void *item);
void record_drop(const struct run *run, enum record_kind kind, const void *item);

/* For an alarm that takes silence for a loss, as it rings. If the scheduler has just been stalled,
 * what it missed may be waiting to be read; so this sets the alarm again, once, and returns true.
 */
bool scheduler_defer_after_stall(struct scheduler *scheduler, struct timer *timer,
                                 void (*on_timer)(struct timer *), bool *was_deferred);
void scheduler_random_hex(struct scheduler *scheduler, char *to, size_t digits);

/* The job that a caller means: the one it names, which its certificate must allow, or else the one
 * to which that is confined. */
muster_status scheduler_choose_job(const struct identity *identity, const char *named,
                                   const char **out, muster_error *error);

/* run.c. A new run has a job but no nodes; if none can be added, run_forget undoes it. */
struct run *run_new(struct scheduler *scheduler, const char *job, const char *id,
                    const struct job_settings *settings);
void run_free(struct run *run);

/* The same, and drops its records. */
void run_forget(struct run *run);

/* Takes in a run that has its facts and nothing else. If it fails, it has freed the run. */
bool run_adopt(struct scheduler *scheduler, struct run *run, const char *job);

/* Moves a live run among the ended, as of its ended_ms. */
void run_move_to_ended(struct run *run);
void run_count_slots(struct run *run);

/* Whether a node that states this run id means this run. */
bool run_is_named(const struct run *run, const char *id);

/* The role that `shrink` applies to, and whose finish ends the run: the workers, if it has any. */
enum role run_main_role(const struct run *run);

/* The setting that holds how many ranks the role should have. */
int64_t *run_wanted_size(struct run *run, enum role role);

/* The fewest ranks that a role may be scaled or shrunk to. */
int32_t run_least_size(const struct run *run, enum role role);

/* The shortest join timeout among its nodes that have or await a rank. */
int64_t run_join_timeout_ms(const struct run *run);
void run_move(struct run *run, enum run_state state);
void run_fail(struct run *run, const struct cause *cause);

/* Marks a run that has already ended as failed, with a cause that became known only afterwards. */
void run_correct_outcome(struct run *run, const struct cause *cause);

/* Refuses with the first cause, or says that it finished. */
muster_status run_check_live(const struct run *run, muster_error *error);

/* The same for an operator, to whom a failed run is a wrong precondition and no abort. */
muster_status run_check_changeable(const struct run *run, muster_error *error);

/* retention.c. The overhead is that of an allocation and of an index's entry for it. */
enum {
    OVERHEAD_BYTES = 64,
    NODE_BYTES = sizeof(struct node) + 3 * OVERHEAD_BYTES + sizeof(muster_error)
};
void retention_charge(struct run *run, size_t bytes);
void retention_refund(struct run *run, size_t bytes);
void retention_note_end(struct run *run);
void retention_forget_surplus(struct scheduler *scheduler);

/* How many of its events or its former nodes a run may keep now, where that is usually `usual`. */
size_t retention_history_limit(const struct run *run, size_t usual);
muster_status retention_check_room(const struct run *run, size_t more_bytes, muster_error *error);
muster_status retention_check_group_room(const struct run *run, muster_error *error);

/* node.c. A new node has a lease, and is in no list. */
struct node *node_new(struct run *run, const struct registration *request);
struct node *node_from_contents(struct run *run, const struct node *contents);
void node_free(struct node *node);
struct cause cause_of_node(const struct node *node);

/* Refuses a node that has finished or was removed. */
muster_status node_check_present(const struct node *node, muster_error *error);

/* For one that has just finished or gone: records that, ends its calls and drops its routes. */
void node_deactivate(struct node *node);

/* roster.c. A node starts as a spare. */
bool rank_table_reserve(struct rank_table *table, int64_t capacity);
bool rank_table_add(struct node *node);
const char *role_plural(enum role role);

/* Enters a node that is waiting or ranked in the table and the counts. */
void rank_table_count_in(struct node *node);

/* Gives a spare the rank, which is a hole; or with -1, the lowest. */
void rank_table_assign(struct node *node, int32_t rank);

/* Takes the node out of the counts, before its state changes. Its rank becomes a hole. */
void rank_table_vacate(struct node *node);

/* For one that is unseated: its id is free again, and its rank is no longer kept for it. */
void rank_table_retire(struct node *node);

void rank_table_replace(struct node *gone, const struct node *successor);

/* The node goes without a failure. The first keeps its rank for it, as a hole. */
void rank_table_remove(struct node *node, const char *why);
void rank_table_dismiss(struct node *node, const char *why);

/* Renumbers in order: without the doomed if so asked, without that many of the last holes, and
 * without a hole whose node is doomed. */
void rank_table_close_ranks(struct run *run, enum role role, bool drops_departing, int32_t holes);

/* Puts the run's nodes in the order that status shows. */
void rank_table_sort_nodes(struct run *run);

/* Moves a node to the end of the run's. */
void rank_table_list_last(struct node *node);

/* Forgets the oldest retired nodes, down to the limit. */
void rank_table_trim(struct run *run);

/* terms.c */
muster_status registration_check(const struct registration *request, muster_error *error);
muster_status registration_check_agreement(const struct run *run,
                                           const struct registration *request, muster_error *error);
muster_status registration_check_fit(const char *job, const struct job_settings *settings,
                                     const struct registration *request, muster_error *error);

/* The settings of the run that this node would start. */
muster_status registration_resolve_settings(const struct registration *request,
                                            struct job_settings *out, muster_error *error);

/* Refuses a node that states other settings than these, which no run has yet. */
muster_status registration_check_settings(const char *job, const struct job_settings *settings,
                                          const struct registration *request, muster_error *error);

/* register.c. Fills in the request's defaults and its job, and checks it. */
muster_status registration_complete(struct registration *request, muster_error *error);

/* Refuses the id of a run that a later one has superseded. */
muster_status register_check_run_id(const struct job *job, const char *run_id, muster_error *error);

/* Whether every node has gone; or, if those count too, has closed its event stream. */
bool run_is_deserted(const struct run *run, bool counts_closed_streams);

/* admission.c. Whether the run would have this launcher's processes, if it has seats for them.
 * MUSTER_UNAVAILABLE means that they belong to its next run. */
muster_status admission_check_launcher(const struct run *run, const struct registration *request,
                                       muster_error *error);
muster_status admission_start_run(struct scheduler *scheduler, const struct registration *stated,
                                  struct node **out, muster_error *error);
muster_status admission_join(struct run *run, const struct registration *request, struct node **out,
                             muster_error *error);

/* forming.c */
void forming_set_deadlines(struct run *run, int64_t timeout_ms);
void forming_review(struct run *run);

/* membership.c. After any change to a run's nodes, this does all that follows from it. */
void membership_review(struct run *run);

/* Sets the state and the epoch to what the rosters say. */
void membership_publish(struct run *run);
void membership_await_replacement(struct run *run);

/* The node is lost, which may end the run. The second leaves the review to the caller. */
void membership_lose(struct node *node, const char *why);
void membership_cut_off(struct node *node, const char *why);

/* Like membership_lose, for a node that an earlier failure brought down. The run takes `origin` as
 * its cause. */
void membership_lose_as_victim(struct node *node, const char *why, const struct cause *origin);

/* Refuses an id that the run has never had. *out is NULL if its node is retired. */
muster_status membership_find(const struct run *run, const char *node_id, struct node **out,
                              muster_error *error);

/* blame.c. Loses a node whose process has ended or is about to. If one of its communicators was
 * aborted just before, the run's cause leads with that abort. */
void blame_lose_exited(struct node *node, const char *why);

/* If the node was lost without a word, puts this reason in the place of the scheduler's guess. */
void blame_explain_loss(struct node *node, const char *why);

/* Takes the failure of a node that had finished, or whose run has ended. */
void blame_fail_late(struct node *node, const char *why);

/* suspension.c. When a wait of this length ends if it starts now, or when the run resumes. */
int64_t run_deadline_ms(const struct run *run, int64_t timeout_ms);

/* deadlock.c */
void deadlock_break(struct run *run);

/* scaling.c. Takes one step, if one is due. */
bool scaling_advance(struct run *run);
void membership_on_scaling_overdue(struct timer *timer);
void scaling_set_deadline(struct run *run);
void scaling_begin(struct run *run, enum run_state kind, int64_t timeout_ms);
bool scaling_can_roll_back(const struct run *run);
void scaling_roll_back(struct run *run, const char *why);

/* A member has reached its step boundary, or is gone: the doomed lose their ranks now. */
void scaling_apply(struct run *run, enum role role);

/* For one that is leaving, at its step boundary. */
void scaling_dismiss(struct node *node);

/* ending.c. True if the run has finished. */
bool completion_review(struct run *run);

/* liveness.c. These two reasons for a loss say only that the node's process seems to have ended. */
#define LOSS_STREAM_CLOSED "its event stream closed, and it did not come back"
#define LOSS_PORT_CLOSED "it exited or was killed without finishing"
void stall_start_checks(struct run *run);
void liveness_renew(struct node *node);
void node_stop_liveness(struct node *node);

/* After a restart: the node has a whole timeout and this much more. */
void liveness_restore(struct node *node, int64_t allowance_ms);

/* events.c */
void events_emit(struct run *run, enum event_type type, const struct cause *cause,
                 uint64_t communicator_id);

/* Fills in the sequence, the time and the run's state. */
void events_emit_whole(struct run *run, struct job_event *event);
PRINTF_LIKE(3) void events_announce(struct run *run, enum event_type type, const char *format, ...);

/* Adds a copy to the run's events. NULL if memory ran out. */
struct job_event *events_keep(struct run *run, const struct job_event *event);
void events_end_stream(struct node *node, const muster_error *error);
void events_free(struct run *run);

/* waiter.c */
muster_status waiter_new(struct run *run, struct node *node, void *caller, int64_t timeout_ms,
                         void (*overdue)(struct timer *), struct waiter **out, muster_error *error);

/* The waiter, if it is still among the node's; else NULL. */
struct waiter *waiter_if_pending(const struct node *node, const struct waiter *waiter);

/* Whether the run's `absence` is recent enough for that. If not, the caller must fill in its words.
 */
bool waiter_reuse_missing(const struct waiter *waiter, const void *from);
void waiter_refuse(struct waiter *waiter, const muster_error *error);
void waiter_refuse_all(struct list *waiters, const muster_error *error);

/* The node's first blocked call on this group, for this device or ANY_DEVICE; or NULL. */
enum {
    ANY_DEVICE = -1
};
struct waiter *waiter_find(const struct node *node, const struct group *group, int32_t device);

/* Refuses a bad timeout, and gives the time to wait. */
muster_status waiter_choose_timeout(const struct node *node, int64_t timeout_ms,
                                    int64_t max_wait_ms, int64_t *out_ms, muster_error *error);

/* seating.c: refuses a seating that is bad in itself, or beside those of the group's waiters. */
muster_status member_placement_check(const struct node *node, const struct group *group,
                                     const struct group_request *request, muster_error *error);

/* For a waiter that has its seating and is about to join the group. False if memory ran out. */
bool member_placement_claim_rank(struct group *group, struct waiter *waiter);

/* For a full group: refuses each node whose ring order names a device that is no member. */
void member_placement_refuse_gaps(struct group *group);

/* Sorts one waiter for each member by rank. */
void member_placement_order(const struct waiter **waiters, size_t count);

/* instance.c */
struct instance *collective_instance_new(struct generation *generation, const char *key);
void instances_refuse(struct generation *generation, const muster_error *error);
void instances_free(struct generation *generation);

/* group.c */
void groups_review(struct run *run);

/* A spare has got its rank: what it asked for counts from now. */
void groups_unpark(struct node *node);
struct group *group_new(struct run *run, const char *key);
void groups_free(struct run *run);

/* After a change to its waiters or its generations. */
void group_note_use(struct group *group);
bool group_is_world_key(const char *key);
struct group *group_find(const struct node *node, const char *key);

/* generation.c */
struct generation *generation_new(struct group *group, int32_t size);
bool generation_form(struct group *group);

/* Links the next member, whose facts are filled in, to its node. */
void generation_link_member(struct generation *generation, struct node *node);
void generation_free(struct generation *generation);

/* The node has gone. With a loss, every generation that it is in fails; with NULL, it leaves them.
 */
void generations_remove_node(struct node *node, const struct cause *loss);
void generation_fail(struct generation *generation, const struct cause *cause);
struct member *generation_find_request(const struct node *node, const char *key,
                                       const char *request_id, int32_t device);
void generation_release_member(struct member *member);

/* Why a call that needs this member fails, once it has left or finished. */
struct cause generation_describe_departure(const struct member *gone);
void generation_depart(struct member *member);

/* calls.c: a member that others wait for and that is in no call itself, or NULL. */
const struct member *calls_find_absent(const struct generation *generation);

/* Keeps a disagreement for the Finish of a member that left without having seen it. */
void note_unseen_mismatch(const struct member *member);

/* Compares the last call of a member that leaves without an error with the others'. */
void calls_conclude(struct member *member, const struct call_report *last_call);

/* describe.c */
struct description group_describe_forming(const struct group *group);
struct description run_describe_scaling(const struct run *run);
struct description barrier_describe_late(const struct barrier *barrier);

/* Why too few nodes are left, of a role or with 0 of any. The message ends in "so <outcome>". */
muster_status run_explain_shortage(struct run *run, enum role role, const char *outcome,
                                   muster_error *error);

/* receipts.c. Every change that a retry must not repeat goes between these two.
 *
 * The first refuses one that the asker may not make, or that needs more room than there is. For a
 * retry, it gives the earlier result and sets *out to NULL. The second returns `status`. */
muster_status receipt_begin(const struct requester *requester, size_t more_bytes,
                            struct request_receipt **out, int64_t *result, muster_error *error);
muster_status receipt_end(const struct requester *requester, struct request_receipt *receipt,
                          muster_status status, int64_t result);
void receipts_drop(struct run *run, struct list *receipts);

/* table.c. Takes a copy of both parts as the key's value, and answers those who wait for it. */
struct value_parts {
    struct byte_string first;
    struct byte_string second;
};
muster_status table_put(struct entry_table *table, const char *key, struct value_parts value,
                        struct node *owner, muster_error *error);
void table_delete(struct entry_table *table, const char *key);
muster_status table_check_key(const struct entry_table *table, const char *key,
                              muster_error *error);

/* Answers through `found`. With a timeout of 0 it does not wait. */
muster_status table_await(struct entry_table *table, const struct requester *requester,
                          const char *key, int64_t timeout_ms, void *caller, struct waiter **out,
                          muster_error *error);

void table_clear(struct entry_table *table);

/* barrier.c */
void barriers_review(struct run *run);

/* Ends those that needed the node, which has just lost its place. */
void barriers_refuse(const struct node *gone, const muster_error *why);
void barrier_on_withdrawn(struct waiter *waiter);
bool barrier_misses(const struct barrier *barrier, const struct node *node);
int32_t barrier_size(const struct barrier *barrier);

/* log_lines.c */
struct log_line *log_lines_keep(struct run *run, const struct log_line *line,
                                struct byte_string text);
void log_lines_free(struct run *run);
