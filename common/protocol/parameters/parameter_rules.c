#include "common/protocol/parameters/parameter_rules.h"

#include <inttypes.h>
#include <string.h>

#include "common/base/text.h"
#include "common/tensor/elements.h"

/* The bounds of an optimiser's settings. The optimisers work in f32, whose range extends well
 * beyond these. */
#define TINY 1e-30
#define HUGE_SETTING 1e30
#define BELOW_ONE 0.9999999

enum {
    OF_SGD = 1 << MUSTER_OPTIMIZER_SGD,
    OF_ADAMS = 1 << MUSTER_OPTIMIZER_ADAM | 1 << MUSTER_OPTIMIZER_LAZY_ADAM,
    OF_FTRL = 1 << MUSTER_OPTIMIZER_FTRL
};

struct setting_rule {
    const char *name;
    size_t offset;
    int kinds;
    double least;
    double most;
};

#define SETTING(name) #name, offsetof(Muster__V1__TableOptimizer, name)

static const struct setting_rule rules[] = {
    {SETTING(learning_rate), OF_SGD | OF_ADAMS | OF_FTRL, TINY, HUGE_SETTING},
    {SETTING(momentum), OF_SGD, 0, BELOW_ONE},
    {SETTING(beta1), OF_ADAMS, 0, BELOW_ONE},
    {SETTING(beta2), OF_ADAMS, 0, BELOW_ONE},
    {SETTING(epsilon), OF_ADAMS, TINY, HUGE_SETTING},
    {SETTING(l1), OF_FTRL, 0, HUGE_SETTING},
    {SETTING(l2), OF_FTRL, 0, HUGE_SETTING},
    {SETTING(initial_accumulator), OF_FTRL, TINY, HUGE_SETTING},
};

static const char *const kind_names[] = {"", "SGD", "Adam", "lazy Adam", "FTRL"};

static double setting_of(const Muster__V1__TableOptimizer *optimizer,
                         const struct setting_rule *rule)
{
    return *(const double *)((const char *)optimizer + rule->offset);
}

static muster_status check_range(const char *name, double value, double least, double most,
                                 muster_error *error)
{
    if (value >= least && value <= most)
        return MUSTER_OK;
    return error_set(error, MUSTER_INVALID_ARGUMENT, "%s is %.9g: expected %.9g to %.9g", name,
                     value, least, most);
}

muster_status parameter_check_rate(double learning_rate, muster_error *error)
{
    return learning_rate != 0
               ? check_range("learning_rate", learning_rate, TINY, HUGE_SETTING, error)
               : MUSTER_OK;
}

muster_status parameter_check_values(const float *values, size_t count, muster_error *error)
{
    const size_t flaw = elements_find_flaw(MUSTER_F32, values, count);
    if (flaw == count)
        return MUSTER_OK;
    return error_set(error, MUSTER_INVALID_ARGUMENT, "value %zu is %s", flaw,
                     elements_name_flaw(MUSTER_F32, &values[flaw]));
}

static muster_status check_optimizer(const Muster__V1__TableOptimizer *optimizer,
                                     muster_error *error)
{
    const int32_t kind = optimizer != NULL ? optimizer->kind : 0;
    if (kind < MUSTER_OPTIMIZER_SGD || kind > MUSTER_OPTIMIZER_FTRL)
        return error_set(error, MUSTER_INVALID_ARGUMENT, "kind is %d, which is no optimiser", kind);
    for (const struct setting_rule *rule = rules; rule < rules + COUNT_OF(rules); rule++) {
        const double value = setting_of(optimizer, rule);
        const bool applies = (rule->kinds & 1 << kind) != 0;
        if (!applies && value != 0)
            return error_set(error, MUSTER_INVALID_ARGUMENT, "%s is %.9g, but %s has no %s",
                             rule->name, value, kind_names[kind], rule->name);
        if (applies && check_range(rule->name, value, rule->least, rule->most, error) != MUSTER_OK)
            return MUSTER_INVALID_ARGUMENT;
    }
    return MUSTER_OK;
}

muster_status definition_check_name(const char *name, muster_error *error)
{
    if (name == NULL || name[0] == '\0')
        return error_set(error, MUSTER_INVALID_ARGUMENT, "the name is empty");
    return text_check_name("the name", name, LIMIT_TENSOR_NAME_BYTES, error);
}

muster_status definition_check(const Muster__V1__TableDefinition *stated, muster_error *error)
{
    const uint64_t most = LIMIT_MODEL_BYTES / sizeof(float);
    if (definition_check_name(stated != NULL ? stated->name : NULL, error) != MUSTER_OK)
        return MUSTER_INVALID_ARGUMENT;
    if (stated->width == 0 && (stated->count == 0 || stated->count > most))
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "count is %" PRIu64 ": expected 1 to %" PRIu64, stated->count, most);
    if (stated->width > LIMIT_ROW_WIDTH)
        return error_set(error, MUSTER_INVALID_ARGUMENT, "width is %" PRIu64 ": expected 1 to %d",
                         stated->width, LIMIT_ROW_WIDTH);
    const muster_status status =
        check_range("init_scale", stated->init_scale, 0, HUGE_SETTING, error);
    return status == MUSTER_OK ? check_optimizer(stated->optimizer, error) : status;
}

muster_status definition_check_ids(const struct table_definition *definition, const uint64_t *ids,
                                   size_t count, muster_error *error)
{
    const uint64_t rows = definition->message.count;
    for (size_t i = 0; rows != 0 && i < count; i++) {
        if (ids[i] >= rows)
            return error_set(error, MUSTER_INVALID_ARGUMENT,
                             "an id is %" PRIu64 ", but the table has %" PRIu64 " rows", ids[i],
                             rows);
    }
    return MUSTER_OK;
}

void definition_init(struct table_definition *definition, const Muster__V1__TableDefinition *stated)
{
    definition->message = *stated;
    definition->optimizer = *stated->optimizer;
    /* Drop the unknown fields of a later release, which live in the arena that they were decoded
     * into. */
    definition->message.base = (ProtobufCMessage){stated->base.descriptor};
    definition->optimizer.base = (ProtobufCMessage){stated->optimizer->base.descriptor};
    TEXT_COPY(definition->name, stated->name);
    definition->message.name = definition->name;
    definition->message.optimizer = &definition->optimizer;
}

static muster_status compare_real(const char *name, double first, double stated,
                                  muster_error *error)
{
    if (first == stated)
        return MUSTER_OK;
    return error_set(error, MUSTER_ALREADY_EXISTS, "%s is %.15g, but it was made with %.15g", name,
                     stated, first);
}

static muster_status compare_whole(const char *name, uint64_t first, uint64_t stated,
                                   muster_error *error)
{
    if (first == stated)
        return MUSTER_OK;
    return error_set(error, MUSTER_ALREADY_EXISTS,
                     "%s is %" PRIu64 ", but it was made with %" PRIu64, name, stated, first);
}

muster_status definition_compare(const struct table_definition *first,
                                 const Muster__V1__TableDefinition *stated, muster_error *error)
{
    const Muster__V1__TableDefinition *ours = &first->message;
    if ((ours->width == 0) != (stated->width == 0))
        return error_set(error, MUSTER_ALREADY_EXISTS, "it was made as a %s",
                         ours->width == 0 ? "dense tensor" : "table");
    if (first->optimizer.kind != stated->optimizer->kind)
        return error_set(error, MUSTER_ALREADY_EXISTS,
                         "the optimiser is %s, but it was made with %s",
                         kind_names[stated->optimizer->kind], kind_names[first->optimizer.kind]);
    muster_status status =
        compare_whole(ours->width == 0 ? "count" : "rows", ours->count, stated->count, error);
    if (status == MUSTER_OK)
        status = compare_whole("width", ours->width, stated->width, error);
    if (status == MUSTER_OK)
        status = compare_whole("seed", ours->seed, stated->seed, error);
    if (status == MUSTER_OK)
        status = compare_real("init_scale", ours->init_scale, stated->init_scale, error);
    for (size_t i = 0; status == MUSTER_OK && i < COUNT_OF(rules); i++)
        status = compare_real(rules[i].name, setting_of(&first->optimizer, &rules[i]),
                              setting_of(stated->optimizer, &rules[i]), error);
    return status;
}
