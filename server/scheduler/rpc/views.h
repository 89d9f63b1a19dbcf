/* Converting the scheduler's state to the protocol's messages. The messages borrow from the state,
 * so they must be sent before it changes. Leases and keys never appear in a view of a job. */
#pragma once

#include "common/base/arena.h"
#include "common/base/limits.h"
#include "common/protocol/scheduler/member_list.h"
#include "common/protocol/scheduler/methods.h"
#include "server/scheduler/core/model/group_data.h"
#include "server/scheduler/core/model/job_data.h"
#include "server/scheduler/core/model/run_data.h"
#include "server/scheduler/core/model/types.h"

struct member_page {
    Muster__V1__Member items[LIMIT_PAGE_ITEMS];
    Muster__V1__Member *pointers[LIMIT_PAGE_ITEMS];
    size_t count;
    char next_token[24];
};

struct event_view {
    Muster__V1__Event event;
    Muster__V1__Cause cause;
};

struct job_view {
    Muster__V1__Job job;
    Muster__V1__JobSettings settings;
    Muster__V1__Cause first_cause;
    Muster__V1__Cause group_failure;
    Muster__V1__Cause last_loss;
};

/* Fills in the view and returns it, or returns NULL if nothing has failed. */
Muster__V1__Cause *view_cause(const struct cause *cause, Muster__V1__Cause *view);

Muster__V1__JobSettings view_settings(const struct job_settings *settings);

Muster__V1__Route view_route(const struct entry *route);

Muster__V1__Event *view_event(const struct job_event *event, struct event_view *view);

/* Gives a page of the members of the reader's generation, from rank `first` on. */
void view_members(const struct member *reader, int64_t first, struct member_page *page);

/* Gives the reader's parent and children in the tree along which a large generation's members pass
 * their list on. */
void view_neighbours(const struct member *reader, struct member_page *page);

/* Gives a hash of the list of members. It is empty unless every member can pass the list on. */
void view_members_digest(const struct generation *generation, char out[MEMBERS_DIGEST_DIGITS + 1]);

/* Describes the run without its nodes. */
Muster__V1__Job *view_job_summary(const struct run *run, struct job_view *view);

/* Describes the run with a page of the nodes whose ids have the prefix. Returns NULL if memory ran
 * out. */
Muster__V1__Job *view_job(struct run *run, const char *prefix, int64_t first_node,
                          struct arena *arena);
