/* Making tensors and tables. Every worker may declare the same name with its own values, and one
 * worker's values must win in every shard.
 *
 * A worker first probes all servers. If any lacks the name, it claims the name from server 0,
 * probes again, fills the other servers, and fills server 0 last. A worker that finds the name on
 * all servers thus knows that it is whole. If a worker is lost while it holds the claim, the next
 * one overwrites what it left behind. */
#include <muster/parameters.h>
#include <stdlib.h>

#include "client/node/attachment.h"
#include "client/parameters/data_loss.h"
#include "client/parameters/frame_list.h"
#include "client/parameters/handle_state.h"
#include "client/parameters/links.h"
#include "client/parameters/public_call.h"
#include "client/parameters/round.h"
#include "common/base/index.h"
#include "common/base/list.h"
#include "common/base/sized_struct.h"
#include "common/protocol/parameters/parameter_rules.h"
#include "common/protocol/parameters/parameter_wire.h"

struct declaration {
    Muster__V1__TableDefinition *definition;
    const float *values;
};

struct probe_result {
    bool needs_values[LIMIT_SERVERS];
    bool is_whole;
    bool is_committed;
    bool is_used;
    uint64_t ticket;
};

static muster_status probe(muster_parameters *parameters, const struct declaration *declaration,
                           struct probe_result *probed, muster_error *error)
{
    EACH_CHANNEL (channel, parameters) {
        channel_ask(channel, KIND(PROBE));
        channel->request.definition = declaration->definition;
    }
    const muster_status status = round_run(parameters, error);
    if (status != MUSTER_OK)
        return status;
    probed->is_whole = true;
    probed->is_used = false;
    probed->is_committed = parameters->channels[0].reply->is_committed;
    for (int32_t rank = 0; rank < parameters->status.servers; rank++) {
        probed->needs_values[rank] =
            parameters->channels[rank].reply->needs_values || !probed->is_committed;
        probed->is_used |= parameters->channels[rank].reply->is_used != 0;
        probed->is_whole &= !probed->needs_values[rank];
    }
    return MUSTER_OK;
}

static muster_status claim(muster_parameters *parameters, const struct declaration *declaration,
                           struct probe_result *probed, muster_error *error)
{
    struct server_channel *first = &parameters->channels[0];
    do {
        channel_ask(first, KIND(CLAIM));
        first->request.definition = declaration->definition;
        const muster_status status = round_run(parameters, error);
        if (status != MUSTER_OK)
            return status;
        probed->ticket = first->reply->ticket;
        if (!first->reply->is_pending)
            return MUSTER_OK;
    } while (attachment_clock_ms(parameters->node) < parameters->deadline_ms);
    return error_blame(error, MUSTER_UNAVAILABLE, MUSTER_REASON_TIMEOUT, -1,
                       "another worker is still initialising it");
}

static void ask_to_fill(struct server_channel *channel, const struct declaration *declaration,
                        const struct probe_result *probed, bool has_values)
{
    channel_ask(channel, KIND(FILL));
    channel->request.definition = declaration->definition;
    channel->request.ticket = probed->ticket;
    channel->request.overwrites = !probed->is_committed;
    channel->request.has_values = has_values;
    if (!has_values || declaration->values == NULL)
        return;
    const struct index_range part =
        elements_of_shards(declaration->definition->count, channel->shards);
    frame_list_add(&channel->outgoing, declaration->values + part.first,
                   index_range_size(part) * sizeof(float));
}

static muster_status make_whole(muster_parameters *parameters,
                                const struct declaration *declaration, muster_error *error)
{
    struct probe_result probed = {0};
    muster_status status = probe(parameters, declaration, &probed, error);
    if (status != MUSTER_OK || probed.is_whole)
        return status;
    status = claim(parameters, declaration, &probed, error);
    if (status != MUSTER_OK)
        return status;

    status = probe(parameters, declaration, &probed, error);
    if (status == MUSTER_OK && (probed.is_used || probed.is_committed) && !probed.is_whole &&
        !parameters->knows_of_gaps)
        status = error_set(error, MUSTER_DATA_LOSS,
                           "it has been %s, but some of its shards are missing. Give every "
                           "server its --state, or initialise it again to fill those with these "
                           "values",
                           probed.is_used ? "trained" : "initialised");
    for (int32_t rank = 1; status == MUSTER_OK && rank < parameters->status.servers; rank++) {
        if (probed.needs_values[rank])
            ask_to_fill(&parameters->channels[rank], declaration, &probed, true);
    }
    if (status == MUSTER_OK)
        status = round_run(parameters, error);

    /* Send FILL to server 0 even after a failure, because that releases the claim for the other
     * workers. */
    struct server_channel *first = &parameters->channels[0];
    if (first->pair == NULL)
        return status;
    ask_to_fill(first, declaration, &probed, status == MUSTER_OK && probed.needs_values[0]);
    const muster_status ending = round_run(parameters, status == MUSTER_OK ? error : NULL);
    return status != MUSTER_OK ? status : ending;
}

/* One try at a declaration. A shard gets its first revision with its first tensor, and only a hello
 * tells the handle of it, so this says hello again until every shard's revision is known. */
static muster_status attempt_declaration(muster_parameters *parameters, const void *context,
                                         muster_error *error)
{
    muster_status status = make_whole(parameters, context, error);
    if (status == MUSTER_OK && !data_loss_has_seen_every_shard(parameters))
        status = links_say_hello(parameters, error);
    return status == MUSTER_OK ? data_loss_report(parameters, error) : status;
}

static double or_default(double value, bool applies, double otherwise)
{
    return value == 0 && applies ? otherwise : value;
}

static muster_status read_optimizer(const muster_optimizer *stated, Muster__V1__TableOptimizer *out,
                                    muster_error *error)
{
    muster_optimizer from;
    const muster_status status =
        options_copy(&from, sizeof from, stated, "muster_optimizer", error);
    const bool is_adam =
        from.kind == MUSTER_OPTIMIZER_ADAM || from.kind == MUSTER_OPTIMIZER_LAZY_ADAM;
    muster__v1__table_optimizer__init(out);
    out->kind = from.kind != 0 ? from.kind : MUSTER_OPTIMIZER_SGD;
    out->learning_rate = from.learning_rate;
    out->momentum = from.momentum;
    out->beta1 = or_default(from.beta1, is_adam && !from.has_beta1, 0.9);
    out->beta2 = or_default(from.beta2, is_adam, 0.999);
    out->epsilon = or_default(from.epsilon, is_adam, 1e-8);
    out->l1 = from.l1;
    out->l2 = from.l2;
    out->initial_accumulator =
        or_default(from.initial_accumulator, from.kind == MUSTER_OPTIMIZER_FTRL, 0.1);
    return status;
}

static muster_status remember(muster_parameters *parameters,
                              const Muster__V1__TableDefinition *definition, muster_error *error)
{
    struct declared_tensor *declared = INDEX_FIND(&parameters->declared_by_name, definition->name,
                                                  struct declared_tensor, definition.name);
    const bool is_new = declared == NULL;
    if (is_new && (declared = calloc(1, sizeof *declared)) == NULL)
        return error_no_memory(error);
    definition_init(&declared->definition, definition);
    if (is_new && !index_add(&parameters->declared_by_name, declared->definition.name)) {
        free(declared);
        return error_no_memory(error);
    }
    list_append(&parameters->declared, &declared->in_handle, declared);
    return MUSTER_OK;
}

static muster_status declare(muster_parameters *parameters, Muster__V1__TableDefinition definition,
                             const float *values, const muster_optimizer *stated,
                             muster_error *error)
{
    Muster__V1__TableOptimizer optimizer;
    definition.optimizer = &optimizer;
    muster_status status = handle_begin(parameters, error);
    if (status == MUSTER_OK)
        status = read_optimizer(stated, &optimizer, error);
    if (status == MUSTER_OK)
        status = definition_check(&definition, error);
    if (status == MUSTER_OK && definition.width == 0)
        status = values != NULL ? parameter_check_values(values, definition.count, error)
                                : error_set(error, MUSTER_INVALID_ARGUMENT, "values is NULL");
    if (status == MUSTER_OK)
        status = links_retry(parameters, attempt_declaration,
                             &(struct declaration){&definition, values}, error);
    return status == MUSTER_OK ? remember(parameters, &definition, error) : status;
}

muster_status muster_parameters_init_dense(muster_parameters *parameters, const char *name,
                                           const float *values, size_t count,
                                           const muster_optimizer *optimizer, muster_error *error)
{
    Muster__V1__TableDefinition definition = MUSTER__V1__TABLE_DEFINITION__INIT;
    definition.name = (char *)name;
    definition.count = count;
    return name_failure(declare(parameters, definition, values, optimizer, error), "initialise",
                        name, error);
}

muster_status muster_parameters_init_table(muster_parameters *parameters, const char *name,
                                           const muster_table *stated,
                                           const muster_optimizer *optimizer, muster_error *error)
{
    muster_table table;
    muster_status status = options_copy(&table, sizeof table, stated, "muster_table", error);
    if (status == MUSTER_OK && table.width == 0)
        status = error_set(error, MUSTER_INVALID_ARGUMENT, "width is 0: expected 1 to %d",
                           LIMIT_ROW_WIDTH);
    Muster__V1__TableDefinition definition = MUSTER__V1__TABLE_DEFINITION__INIT;
    definition.name = (char *)name;
    definition.count = table.rows;
    definition.width = table.width;
    definition.seed = table.seed;
    definition.init_scale = table.init_scale;
    if (status == MUSTER_OK)
        status = declare(parameters, definition, NULL, optimizer, error);
    return name_failure(status, "initialise", name, error);
}
