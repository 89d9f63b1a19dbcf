/* Finds the true first cause when a node fails or exits.
 *
 * One failure spreads. A rank aborts a communicator, the other members' calls fail, and those
 * members then raise exceptions or exit themselves, often sooner than the rank that began it. So
 * the first node to go is not always the culprit. Two signs show that a node is a victim:
 *
 * - Its message quotes the failure of a communicator. That failure may quote an earlier one in
 *   turn, so the quotations are followed back through the run's events.
 * - A member aborted a communicator that the node was in, shortly before the node went.
 *
 * In both cases the job's cause names the culprit, by its rank in the job. */
#pragma once

#include "server/scheduler/core/model/node_data.h"

/* The scheduler's guesses at why a node was lost. Each says only that its process seems to have
 * ended. */
#define LOSS_STREAM_CLOSED "its event stream closed, and it did not come back"

#define LOSS_PORT_CLOSED "it exited or was killed without finishing"

/* Marks as lost a node whose process has ended or is about to. If one of its communicators was
 * aborted just before, the run's cause begins with that abort. */
void blame_lose_exited(struct node *node, const char *why);

/* If a node was lost only because its process seemed to have ended, puts this reason in the place
 * of the scheduler's guess. */
void blame_explain_loss(struct node *node, const char *why);

/* Handles the failure of a node that had finished, or whose run has ended. It may turn a finished
 * run into a failed one. */
void blame_fail_late(struct node *node, const char *why);

/* Handles Fail, with which a node declares itself lost. If the node had finished, its run fails,
 * even if the run had finished too. */
void scheduler_fail(struct node *node, const char *message);
