#include "tests/scenario/launchers.h"

#include <stdlib.h>

#include "common/base/text.h"
#include "server/scheduler/core/launchers/launch.h"
#include "server/scheduler/core/launchers/process_report.h"
#include "server/scheduler/core/model/launcher_data.h"
#include "server/scheduler/core/model/node_data.h"
#include "server/scheduler/core/model/scheduler_data.h"
#include "server/scheduler/core/model/types.h"

muster_status play_launch(struct scheduler *scheduler, struct slot *slot,
                          const struct registration *registration, const struct words *words,
                          muster_error *error)
{
    const struct actor *actor = slot->actor;
    struct launch_request request = {
        .registration = *registration,
        .process_count = (int32_t)words_number(words, "n", 1),
        .host_number = (int32_t)words_number(words, "host", -1),
        .master_address = actor->name,
        .master_port = 29500,
    };
    request.registration.node_id = words_text(words, "ids", actor->name);
    request.registration.launcher_id = actor->name;

    /* "had=2,3 of=4" means that the launcher reconnects, and had ranks 2 and 3 in a world of 4. */
    int32_t ranks[8];
    const struct launcher_placement placement = {
        .world_size = (int32_t)words_number(words, "of", 0), .master = {"earlier", 29500}};
    for (char *at = (char *)words_text(words, "had", ""); *at != '\0'; at += *at == ',')
        ranks[request.rank_count++] = (int32_t)strtol(at, &at, 10);
    request.ranks = ranks;
    request.placement = request.rank_count > 0 ? &placement : NULL;

    const muster_status status =
        scheduler_launch(scheduler, &request, slot, &slot->launcher, error);
    slot->is_taken &= status == MUSTER_OK;
    return status;
}

muster_status play_report(struct scheduler *scheduler, const struct actor *actor,
                          const struct words *words, muster_error *error)
{
    const int64_t ended = words_number(words, "ended", -1);
    const int64_t local_rank = words_number(words, "debugged", ended);
    name_text node_id = "";
    text_append(node_id, sizeof node_id, "%s-%d", actor->name, (int)local_rank);
    const struct process_status process = {
        .node_id = node_id,
        .restarts = (int32_t)words_number(words, "restarts", 0),
        .pid = -1,
        .has_ended = ended >= 0,
        .exit_status = (int32_t)words_number(words, "status", 0),
        .signal = (int32_t)words_number(words, "signal", 0),
        .was_told_to_stop = words_number(words, "told", 0) != 0,
    };
    struct identity identity = actor->identity;
    TEXT_COPY(identity.name, words_text(words, "as", actor->identity.name));
    const struct process_report report = {
        .identity = &identity,
        .job = actor->job,
        .launcher_id = actor->name,
        .processes = &process,
        .process_count = local_rank >= 0,
        .is_suspended = words_number(words, "suspended", 0) != 0,
        .is_stopping = words_number(words, "stopping", 0) != 0,
        .is_final = words_number(words, "final", 0) != 0,
    };
    return scheduler_report_processes(scheduler, &report, error);
}
