#include "tests/sim/actor.h"

#include <string.h>

static void post(struct sim *sim, struct message message)
{
    if (sim->actors[message.actor].is_cut_off)
        return;
    for (int copies = !sim->is_calm && sim_chance(sim, 60) ? 2 : 1;
         copies > 0 && sim->message_count < MOST_MESSAGES; copies--) {
        const bool is_slow = !sim->is_calm && sim_chance(sim, copies == 2 ? 500 : 20);
        message.due_ms = sim->now_ms + 1 + sim_random(sim, is_slow ? 400 : 10);
        sim->messages[sim->message_count++] = message;
    }
}

static struct message compose(struct sim *sim, int index, enum verb verb, uint64_t number)
{
    struct actor *actor = &sim->actors[index];
    struct message message = {.due_ms = 0,
                              .actor = index,
                              .incarnation = actor->incarnation,
                              .verb = verb,
                              .id = ++actor->request_count,
                              .choice = sim_random(sim, 1 << 20),
                              .number = number};
    memcpy(message.lease, actor->lease, sizeof message.lease);
    return message;
}

void actor_start(struct sim *sim, int index)
{
    struct actor *actor = &sim->actors[index];
    *actor = (struct actor){.is_running = true,
                            .is_cut_off = actor->is_cut_off,
                            .incarnation = actor->incarnation + 1,
                            .must_form = true};
    sim_trace(sim, "actor %d starts", index);
}

void actor_reconnect(struct sim *sim, int index)
{
    sim->actors[index].is_watching = false;
    sim->actors[index].act_ms = sim->now_ms + sim_random(sim, 100);
}

static enum verb choose_anything(struct sim *sim)
{
    /* The chance, per thousand, of going ahead with each call that is drastic or slow. */
    static const uint32_t chances[VERB_END] = {
        [VERB_ABORT] = 5,        [VERB_FINISH] = 30,   [VERB_LEAVE] = 100,
        [VERB_BREAK_LINK] = 100, [VERB_WORLD] = 100,   [VERB_GROUP] = 300,
        [VERB_INSTANCE] = 300,   [VERB_BARRIER] = 300, [VERB_WAIT] = 300};
    const enum verb verb = VERB_WORLD + sim_random(sim, VERB_END - VERB_WORLD);
    return chances[verb] == 0 || sim_chance(sim, chances[verb]) ? verb : VERB_ADD;
}

static struct message choose(struct sim *sim, int index)
{
    struct actor *actor = &sim->actors[index];
    enum verb verb = actor->lease[0] == '\0' ? VERB_REGISTER
                     : actor->must_finish    ? VERB_FINISH
                     : actor->must_form      ? VERB_WORLD
                     : actor->must_report    ? VERB_REPORT_DONE
                     : sim->is_calm          ? VERB_NONE
                                             : choose_anything(sim);
    if (verb == VERB_BREAK_LINK && actor->communicator_id == 0)
        verb = VERB_LOG;
    struct message message = compose(sim, index, verb, actor->communicator_id);
    if (verb == VERB_LEAVE_GROUP)
        message.number = sim_random(sim, actor->request_count);
    if (verb == VERB_WORLD) {
        struct message leave = compose(sim, index, VERB_LEAVE_GROUP, actor->world_id);
        leave.choice = 1 + 3 * leave.choice;
        post(sim, leave);
        actor->step += actor->communicator_id != 0 ? sim_random(sim, 3) : 0;
        actor->communicator_id = 0;
        actor->world_id = message.id;
        message.number = actor->step;
    }
    return message;
}

void actor_act(struct sim *sim, int index)
{
    struct actor *actor = &sim->actors[index];
    if (actor->lease[0] != '\0' && sim->now_ms >= actor->heartbeat_ms) {
        actor->heartbeat_ms = sim->now_ms + NODE_TIMEOUT_MS / 5;
        post(sim, compose(sim, index, VERB_HEARTBEAT, actor->communicator_id));
        if (!actor->is_watching)
            post(sim, compose(sim, index, VERB_WATCH, actor->seen_sequence));
    }
    if (sim->now_ms < actor->act_ms)
        return;
    if (actor->pending.verb == VERB_NONE)
        actor->pending = choose(sim, index);
    actor->act_ms = sim->now_ms + (actor->pending.verb != VERB_NONE ? WAIT_MS / 2 : 50);
    if (actor->pending.verb != VERB_NONE)
        post(sim, actor->pending);
}

static void take_result(struct sim *sim, struct actor *actor, const struct answer *answer)
{
    const enum verb verb = answer->request.verb;
    const bool is_good = answer->error.status == MUSTER_OK;
    actor->pending.verb = VERB_NONE;
    actor->act_ms = sim->now_ms + sim_random(sim, 150);
    actor->must_finish |= verb == VERB_WORLD && answer->error.reason == MUSTER_REASON_PEER_FINISHED;
    actor->must_report &= verb != VERB_REPORT_DONE;
    if (verb == VERB_FINISH || verb == VERB_LEAVE || (verb == VERB_REGISTER && !is_good))
        actor->is_running = false;
    if (verb == VERB_REGISTER && is_good) {
        memcpy(actor->lease, answer->lease, sizeof actor->lease);
        actor->seen_sequence = (uint64_t)answer->number;
    }
    if (verb == VERB_WORLD) {
        actor->must_form = !is_good;
        actor->must_report = is_good;
        actor->communicator_id = is_good ? (uint64_t)answer->number : 0;
        actor->step = is_good ? answer->step : actor->step;
    }
}

void actor_receive(struct sim *sim, const struct answer *answer)
{
    const struct message *request = &answer->request;
    struct actor *actor = &sim->actors[request->actor];
    const int32_t reason = answer->error.reason;
    if (request->verb != VERB_HEARTBEAT && !answer->is_event)
        sim_trace(sim, "actor %d, verb %d, request %u: %s", request->actor, request->verb,
                  request->id, answer->error.status != MUSTER_OK ? answer->error.message : "done");
    if (!actor->is_running || actor->is_cut_off || actor->incarnation != request->incarnation)
        return;
    if (reason == MUSTER_REASON_EVICTED || reason == MUSTER_REASON_REMOVED) {
        actor->is_running = false;
    } else if (answer->is_event) {
        /* Two streams may repeat an event, but none may skip one. */
        EXPECT(sim, (uint64_t)answer->number <= actor->seen_sequence + 1);
        actor->seen_sequence = MAX(actor->seen_sequence, (uint64_t)answer->number);
        actor->is_watching = true;
    } else if (request->verb == VERB_WATCH) {
        actor->is_watching = false;
    } else if (request->verb == VERB_HEARTBEAT) {
        actor->must_finish |= answer->have_workers_finished;
        actor->must_form |=
            request->number != 0 && request->number == actor->communicator_id &&
            (answer->is_world_failed || (uint64_t)answer->number == request->number);
    } else if (request->verb == actor->pending.verb && request->id == actor->pending.id) {
        take_result(sim, actor, answer);
    }
}
