/* The commands of a transcript that come from a launcher. Launcher "a" has the nodes "a-0", "a-1"
 * and so on. */
#pragma once

#include "server/scheduler/core/model/node_data.h"
#include "server/scheduler/core/model/scheduler_data.h"
#include "tests/scenario/printer.h"
#include "tests/support/words.h"

/* Plays the verb "launch". `registration` has the job's settings, as "register" would state
 * them. */
muster_status play_launch(struct scheduler *scheduler, struct slot *slot,
                          const struct registration *registration, const struct words *words,
                          muster_error *error);

/* Plays the verb "report", which takes ended=LOCAL_RANK, debugged=LOCAL_RANK, suspended=1,
 * stopping=1 or final=1. */
muster_status play_report(struct scheduler *scheduler, const struct actor *actor,
                          const struct words *words, muster_error *error);
