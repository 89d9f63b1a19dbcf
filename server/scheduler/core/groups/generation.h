/* A generation of a group: forming it, finding its members, and how they leave it or it fails. */
#pragma once

#include "common/base/error.h"
#include "server/scheduler/core/model/group_data.h"
#include "server/scheduler/core/model/node_data.h"
#include "server/scheduler/core/model/types.h"

/* Links the generation's next member, whose stored fields are filled in, to its node. */
void generation_link_member(struct generation *generation, struct node *node);

/* Makes a generation that has room for `size` members, but none yet. Returns NULL if memory ran
 * out. */
struct generation *generation_new(struct group *group, int32_t size);

/* Frees the generation and its instances, but leaves its records. */
void generation_free(struct generation *generation);

/* Forms a full group's next generation, and answers its waiters. Returns false if memory ran
 * out. */
bool generation_form(struct group *group);

/* Takes the member out of its node's memberships. The generation is freed with its last member. */
void generation_release_member(struct member *member);

/* Returns the member that this CompleteGroup request made, or NULL. */
struct member *generation_find_request(const struct node *node, const char *key,
                                       const char *request_id, int32_t device);

/* Gives the node's member for that device, or else its first in the communicator. Fails if it has
 * none, or the run has ended. */
muster_status scheduler_find_member(const struct node *node, uint64_t communicator_id,
                                    int32_t device, struct member **out, muster_error *error);

/* Returns why a call that needs this member fails, once the member has left or finished. */
struct cause generation_describe_departure(const struct member *gone);

/* Checks a signal from one of the node's own ranks to another rank of a generation that still
 * works, and gives the member that is to receive it. */
muster_status scheduler_find_receiver(struct node *node, uint64_t communicator_id,
                                      int32_t from_rank, int32_t to_rank, const struct member **out,
                                      muster_error *error);

/* Marks the member as having left, refuses the open instances, and releases the member. */
void generation_depart(struct member *member);

/* Takes a node that has gone or finished out of all its generations. Unless `loss` is NULL, they
 * fail with it. */
void generations_remove_node(struct node *node, const struct cause *loss);

/* Fails the generation and emits an event. Only a generation's first failure counts. */
void generation_fail(struct generation *generation, const struct cause *cause);

/* If the generation failed because its members disagreed, and this member left without seeing that,
 * keeps the failure for the node's Finish to report. */
void generation_note_mismatch(const struct member *member);
