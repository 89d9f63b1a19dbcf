#include "server/federation/core/federation_state.h"

#include <inttypes.h>
#include <jansson.h>
#include <math.h>
#include <string.h>

#include "common/base/text.h"
#include "common/federated/gaussian.h"
#include "common/rpc/json.h"
#include "common/rpc/message.h"
#include "server/federation/core/report.h"

enum {
    FIRST_FORMAT = 1, /* This format has no checksums and no membership. */
    STATE_FORMAT = 2
};

void federation_state_clear(struct federation_state *state)
{
    for (size_t i = 0; i < state->kept_count; i++)
        model_release(state->kept[i].model);
    model_release(state->moments);
    memset(state, 0, offsetof(struct federation_state, history));
    state->history_count = 0;
}

void federation_state_copy(struct federation_state *to, const struct federation_state *from)
{
    federation_state_clear(to);
    memcpy(to, from,
           offsetof(struct federation_state, history) +
               from->history_count * sizeof(struct outcome));
    to->history_count = from->history_count;
    for (size_t i = 0; i < to->kept_count; i++)
        model_hold(to->kept[i].model);
    model_hold(to->moments);
}

const struct kept_model *federation_state_latest(const struct federation_state *state)
{
    return state->kept_count > 0 ? &state->kept[state->kept_count - 1] : NULL;
}

bool federation_state_descends_from(const struct federation_state *state,
                                    const struct kept_model *model)
{
    for (const struct outcome *each = state->history; each < state->history + state->history_count;
         each++) {
        if (each->has_succeeded && each->instance == model->instance &&
            each->iteration == model->iteration)
            return (uint64_t)each->end_time_ms == model->stamp;
    }
    return state->history_count == LIMIT_HISTORY &&
           (uint64_t)state->history[0].end_time_ms >= model->stamp;
}

void federation_state_keep(struct federation_state *state, struct model *model, uint64_t stamp)
{
    while (state->kept_count >= (size_t)state->plan.keep_models) {
        model_release(state->kept[0].model);
        memmove(state->kept, state->kept + 1, --state->kept_count * sizeof state->kept[0]);
    }
    state->kept[state->kept_count++] = (struct kept_model){.instance = state->progress.instance,
                                                           .iteration = state->progress.iteration,
                                                           .stamp = stamp,
                                                           .model = model};
}

muster_status federation_state_seal(struct federation_state *state, muster_error *error)
{
    muster_status status = MUSTER_OK;
    for (size_t i = 0; status == MUSTER_OK && i < state->kept_count; i++) {
        status = model_seal(state->kept[i].model, NULL, error);
        state->kept[i].checksum = state->kept[i].model->checksum;
    }
    state->has_moments = state->moments != NULL;
    if (status == MUSTER_OK && state->has_moments)
        status = model_seal(state->moments, NULL, error);
    state->moments_checksum = state->has_moments ? state->moments->checksum : (struct checksum){""};
    return status;
}

muster_status federation_state_verify_latest(const struct federation_state *state,
                                             muster_error *error)
{
    const struct kept_model *latest = federation_state_latest(state);
    const char *kind = "model";
    muster_status status = model_verify(latest->model, error);
    if (status == MUSTER_OK && state->moments != NULL) {
        kind = "optimizer";
        status = model_verify(state->moments, error);
    }
    return status == MUSTER_OK ? status
                               : error_wrap(error, status, "%s-%" PRIu64 "-%" PRIu64 ".safetensors",
                                            kind, latest->instance, latest->iteration);
}

void federation_state_record(struct federation_state *state, const struct outcome *outcome)
{
    if (state->history_count == LIMIT_HISTORY)
        memmove(state->history, state->history + 1, --state->history_count * sizeof *outcome);
    state->history[state->history_count] = *outcome;
    state->history[state->history_count++].epsilon = federation_state_epsilon(state);
    if (federation_state_check_budget(state, &state->plan.terms.privacy, NULL) != MUSTER_OK)
        state->progress.state = INSTANCE_FINISHED;
}

double federation_state_epsilon(const struct federation_state *state)
{
    const struct terms *terms = &state->plan.terms;
    return terms_are_private(terms)
               ? gaussian_epsilon(sqrt(state->privacy_loss), terms->privacy.delta)
               : 0;
}

muster_status federation_state_check_budget(const struct federation_state *state,
                                            const struct privacy *privacy, muster_error *error)
{
    if (privacy->max_epsilon == 0)
        return MUSTER_OK;
    const double epsilon =
        gaussian_epsilon(sqrt(state->privacy_loss + privacy->mu * privacy->mu), privacy->delta);
    /* A limit equal to one iteration's epsilon must allow that iteration, despite rounding. */
    if (epsilon <= privacy->max_epsilon * (1 + 1e-9))
        return MUSTER_OK;
    return error_set(error, MUSTER_INVALID_ARGUMENT,
                     "plan: differential_privacy.max_epsilon is %g, but earlier instances have "
                     "spent %.4g, and one more iteration makes %.4g",
                     privacy->max_epsilon,
                     gaussian_epsilon(sqrt(state->privacy_loss), privacy->delta), epsilon);
}

Muster__V1__IterationReport **federation_state_report(const struct federation_state *state,
                                                      size_t count, struct arena *arena)
{
    Muster__V1__IterationReport **reports =
        arena_allocate(arena, count + 1, sizeof(Muster__V1__IterationReport *));
    for (size_t i = 0; reports != NULL && i < count; i++) {
        reports[i] =
            report_of_outcome(&state->history[state->history_count - count + i], true, arena);
        if (reports[i] == NULL)
            return NULL;
    }
    return reports;
}

static struct checksum sum_text(const uint8_t *text, size_t size)
{
    struct checksummer checksummer = {0};
    checksummer_add(&checksummer, text, size);
    return checksummer_end(&checksummer);
}

/* The checksum is the last field. It is encoded as zeros, which are then overwritten. */
static bool encode(Muster__V1__Ledger message, struct buffer *to)
{
    struct checksum checksum = {""};
    memset(checksum.text, '0', CHECKSUM_DIGITS);
    message.checksum = checksum.text;
    const size_t start = buffer_size(to);
    if (!json_encode(&message.base, to))
        return false;
    uint8_t *text = (uint8_t *)buffer_data(to) + start;
    const size_t covered = buffer_size(to) - start - strlen("\"}") - CHECKSUM_DIGITS;
    checksum = sum_text(text, covered);
    memcpy(text + covered, checksum.text, CHECKSUM_DIGITS);
    return checksum.text[0] != '\0' && buffer_append(to, "\n", 1);
}

static bool is_intact(const Muster__V1__Ledger *message, const uint8_t *text, size_t size)
{
    if (message->checksum[0] == '\0')
        return message->format == FIRST_FORMAT;
    const uint8_t *place = memmem(text, size, message->checksum, strlen(message->checksum));
    return place != NULL &&
           strcmp(sum_text(text, (size_t)(place - text)).text, message->checksum) == 0;
}

static bool add_membership(const struct membership *membership, Muster__V1__Ledger *message,
                           struct arena *arena)
{
    message->term = membership->term;
    message->servers = arena_allocate(arena, LIMIT_SERVERS, sizeof(Muster__V1__StoredServer *));
    for (; message->servers != NULL && message->n_servers < membership->count;
         message->n_servers++) {
        Muster__V1__StoredServer *server =
            message_new(&muster__v1__stored_server__descriptor, arena);
        if (server == NULL)
            return false;
        server->id = membership->servers[message->n_servers].id;
        server->node_id = (char *)membership->servers[message->n_servers].node_id;
        message->servers[message->n_servers] = server;
    }
    return message->servers != NULL;
}

muster_status federation_state_encode(const struct federation_state *state, struct buffer *to,
                                      muster_error *error)
{
    Muster__V1__StoredModel models[LIMIT_KEPT_MODELS];
    Muster__V1__StoredModel *pointers[LIMIT_KEPT_MODELS];
    for (size_t i = 0; i < state->kept_count; i++) {
        pointers[i] = &models[i];
        muster__v1__stored_model__init(&models[i]);
        models[i].instance = state->kept[i].instance;
        models[i].iteration = state->kept[i].iteration;
        models[i].stamp = state->kept[i].stamp;
        models[i].checksum = (char *)state->kept[i].checksum.text;
    }
    struct arena arena = MESSAGE_ARENA_INIT;
    Muster__V1__Ledger message = MUSTER__V1__LEDGER__INIT;
    message.format = STATE_FORMAT;
    message.lineage = state->lineage;
    message.revision = state->revision;
    message.instance = state->progress.instance;
    message.request_id = (char *)state->request_id;
    message.plan = (char *)state->plan.text;
    message.state = (Muster__V1__InstanceState)state->progress.state;
    message.iteration = (uint32_t)state->progress.iteration;
    message.attempt = state->progress.attempt;
    message.is_under_way = state->is_under_way;
    message.privacy_loss = state->privacy_loss;
    message.optimizer_steps = state->optimizer_steps;
    message.optimizer_checksum = (char *)state->moments_checksum.text;
    message.server_id = state->server_id;
    message.models = pointers;
    message.n_models = state->kept_count;
    message.history = federation_state_report(state, state->history_count, &arena);
    message.n_history = state->history_count;
    const bool is_whole = message.history != NULL &&
                          add_membership(&state->membership, &message, &arena) &&
                          encode(message, to);
    arena_fini(&arena);
    return is_whole ? MUSTER_OK : error_no_memory(error);
}

static muster_status read_message(const Muster__V1__Ledger *message, struct federation_state *out,
                                  muster_error *error)
{
    out->server_id = message->server_id;
    out->membership.term = message->term;
    for (size_t i = 0; i < MIN(message->n_servers, LIMIT_SERVERS); i++) {
        struct member_server *server = &out->membership.servers[out->membership.count++];
        server->id = message->servers[i]->id;
        TEXT_COPY(server->node_id, message->servers[i]->node_id);
    }
    if (message->format == STATE_FORMAT && message->n_models == 0)
        return MUSTER_OK;
    if (message->format < FIRST_FORMAT || message->n_models == 0 ||
        message->n_models > LIMIT_KEPT_MODELS || message->n_history > LIMIT_HISTORY ||
        !(message->privacy_loss >= 0 && message->privacy_loss < 1e100) || message->state < 1 ||
        (int)message->state > INSTANCE_FINISHED)
        return error_set(error, MUSTER_DATA_LOSS, "its format, state, models or history are wrong");
    out->lineage = message->lineage;
    out->revision = message->revision;
    out->progress = (struct instance_progress){.state = (enum instance_state)message->state,
                                               .instance = message->instance,
                                               .iteration = message->iteration,
                                               .attempt = message->attempt};
    out->is_under_way = message->is_under_way;
    TEXT_COPY(out->request_id, message->request_id);
    out->privacy_loss = message->privacy_loss;
    out->optimizer_steps = message->optimizer_steps;
    out->has_moments = message->optimizer_steps > 0 || message->optimizer_checksum[0] != '\0';
    TEXT_COPY(out->moments_checksum.text, message->optimizer_checksum);
    for (size_t i = 0; i < message->n_models; i++) {
        const Muster__V1__StoredModel *model = message->models[i];
        out->kept[i] = (struct kept_model){
            .instance = model->instance, .iteration = model->iteration, .stamp = model->stamp};
        TEXT_COPY(out->kept[i].checksum.text, model->checksum);
    }
    out->kept_count = message->n_models;
    for (size_t i = 0; i < message->n_history; i++)
        out->history[out->history_count++] = report_to_outcome(message->history[i]);
    return plan_parse(message->plan, "", &out->plan, error);
}

/* The format is read before the other fields, since a later format may have some that this release
 * does not know. */
static json_int_t peek_at_format(const uint8_t *text, size_t size)
{
    json_t *object = json_loadb((const char *)text, size, 0, NULL);
    const json_int_t format = json_integer_value(json_object_get(object, "format"));
    json_decref(object);
    return format;
}

muster_status federation_state_decode(const uint8_t *text, size_t size,
                                      struct federation_state *out, muster_error *error)
{
    federation_state_clear(out);
    const json_int_t format = peek_at_format(text, size);
    if (format > STATE_FORMAT)
        return error_set(error, MUSTER_FAILED_PRECONDITION,
                         "it has format %lld, from a later release; this one reads up to %d",
                         format, STATE_FORMAT);
    struct arena arena = MESSAGE_ARENA_INIT;
    ProtobufCMessage *message;
    muster_status status =
        json_decode(&muster__v1__ledger__descriptor, text, size, &arena, &message, error);
    if (status == MUSTER_OK && !is_intact((const Muster__V1__Ledger *)message, text, size))
        status = error_set(error, MUSTER_DATA_LOSS, "it is damaged: its checksum does not match");
    if (status == MUSTER_OK)
        status = read_message((const Muster__V1__Ledger *)message, out, error);
    arena_fini(&arena);
    return status;
}
