#include "common/federated/plan.h"

#include <libgen.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/parse.h"
#include "common/base/text.h"
#include "common/federated/json_reader.h"

static const struct number_range decay = {0, 1 - 0x1p-53, "a number from 0 to below 1"};
static const struct number_range share = {0x1p-1022, 1, "a number above 0, up to 1"};

static void read_optimizer(struct json_reader *plan, struct plan_optimizer *out)
{
    static const char *const names[] = {"average", "momentum", "adam", NULL};
    static const char *const fields[][6] = {{"name", "learning_rate"},
                                            {"name", "learning_rate", "momentum"},
                                            {"name", "learning_rate", "beta1", "beta2", "epsilon"}};
    struct json_reader reader = json_reader_enter(plan, "optimizer", "optimizer.");
    const char *name = json_string_value(json_object_get(reader.object, "name"));
    out->kind = PLAN_AVERAGE;
    /* A misspelt "name" should be reported as a typo, and not as a missing field. */
    if (name == NULL)
        json_reader_allow_only(&reader, (const char *const[]){"name", "learning_rate", "momentum",
                                                              "beta1", "beta2", "epsilon", NULL});
    if (reader.object != NULL &&
        (name == NULL || parse_choice(name, names, &out->kind, NULL) != MUSTER_OK))
        json_reader_refuse(&reader, "name", "\"average\", \"momentum\" or \"adam\"");
    json_reader_allow_only(&reader, fields[out->kind]);
    out->learning_rate = json_reader_read_number(
        &reader, "learning_rate", out->kind == PLAN_ADAM ? 0.01 : 1, &range_positive);
    out->momentum = json_reader_read_number(&reader, "momentum", 0.9, &decay);
    out->beta1 = json_reader_read_number(&reader, "beta1", 0.9, &decay);
    out->beta2 = json_reader_read_number(&reader, "beta2", 0.99, &decay);
    out->epsilon = json_reader_read_number(&reader, "epsilon", 1e-3, &range_positive);
    plan->status = reader.status;
}

static void read_rules(struct json_reader *plan, struct plan_rules *rules)
{
    const int64_t minute_ms = 60000;
    rules->iterations = json_reader_read_count(plan, "iterations", 0, INT32_MAX);
    rules->clients = json_reader_read_count(plan, "clients", 0, LIMIT_CLIENTS);
    /* Allow for rounding: in floating point, 100 times 0.07 is a little more than 7. */
    const double needed =
        (double)rules->clients * json_reader_read_number(plan, "update_ratio", 1, &share);
    rules->threshold = (int64_t)fmax(ceil(needed - 1e-9), 1);
    rules->start_window_ms = json_reader_read_window(plan, "start_window", minute_ms / 2);
    rules->update_window_ms = json_reader_read_window(plan, "update_window", 5 * minute_ms);
    rules->training_window_ms = json_reader_read_window(
        plan, "training_window", rules->start_window_ms + rules->update_window_ms);

    struct json_reader hybrid = json_reader_enter(plan, "hybrid", "hybrid.");
    json_reader_allow_only(&hybrid, (const char *const[]){"window", NULL});
    rules->review_window_ms =
        hybrid.object != NULL ? json_reader_read_window(&hybrid, "window", 5 * minute_ms) : 0;
    plan->status = hybrid.status;
}

static void check_patterns(struct json_reader *plan, const char *field)
{
    const json_t *patterns = json_object_get(plan->object, field);
    bool is_sound = patterns == NULL || json_is_array(patterns);
    for (size_t i = 0; i < json_array_size(patterns); i++)
        is_sound &= json_string_length(json_array_get(patterns, i)) > 0;
    if (!is_sound)
        json_reader_refuse(plan, field, "a list of tensors' names, in which * stands for any text");
}

static void read_texts(struct json_reader *plan, struct plan *out)
{
    const json_t *name = json_object_get(plan->object, "name");
    TEXT_COPY(out->name, json_is_string(name) ? json_string_value(name) : "");
    if (name != NULL &&
        (!json_is_string(name) ||
         text_check_name("", json_string_value(name), LIMIT_NAME_BYTES, NULL) != MUSTER_OK))
        json_reader_refuse(plan, "name", "a text of up to 128 bytes, without control characters");
    const json_t *model = json_object_get(plan->object, "model");
    if (model != NULL && json_string_length(model) == 0)
        json_reader_refuse(plan, "model", "the path of a safetensors file");
    check_patterns(plan, "exclude");
    check_patterns(plan, "buffers");
}

static void read_hyperparameters(struct json_reader *plan, struct plan *out)
{
    static const char *const reserved[] = {"instance", "iteration", "iterations", "attempt"};
    struct json_reader reader = json_reader_enter(plan, "hyperparameters", "hyperparameters.");
    for (size_t i = 0; i < COUNT_OF(reserved); i++) {
        if (json_object_get(reader.object, reserved[i]) != NULL)
            json_reader_refuse(&reader, reserved[i],
                               "another name, since clients get that from the server");
    }
    TEXT_COPY(out->hyperparameters, "{}");
    if (reader.object != NULL && reader.status == MUSTER_OK)
        json_reader_dump(&reader, reader.object, out->hyperparameters, LIMIT_PLAN_BYTES);
    plan->status = reader.status;
}

static void read_terms(struct json_reader *plan, struct plan *out)
{
    struct plan_rules *rules = &out->rules;
    terms_read(plan, rules->clients, rules->threshold, out->max_samples, &out->terms);
    struct json_reader reader =
        json_reader_enter(plan, "secure_aggregation", "secure_aggregation.");
    rules->secure_threshold = out->terms.masking.threshold;
    rules->threshold = MAX(rules->threshold, rules->secure_threshold);
    rules->secure_window_ms =
        json_reader_read_window(&reader, "window", MIN(rules->update_window_ms, 30000));
    plan->status = reader.status;
}

static muster_status read_fields(json_t *object, struct plan *out, muster_error *error)
{
    struct json_reader plan = {.object = object, .prefix = "", .status = MUSTER_OK, .error = error};
    json_reader_allow_only(
        &plan,
        (const char *const[]){"name", "model", "iterations", "clients", "update_ratio",
                              "start_window", "training_window", "update_window", "hyperparameters",
                              "optimizer", "exclude", "buffers", "hybrid", "max_samples",
                              "keep_models", "secure_aggregation", "differential_privacy", NULL});
    read_texts(&plan, out);
    read_rules(&plan, &out->rules);
    read_optimizer(&plan, &out->optimizer);
    read_hyperparameters(&plan, out);
    out->max_samples = json_reader_read_count(&plan, "max_samples", LIMIT_SAMPLES, LIMIT_SAMPLES);
    out->keep_models = json_reader_read_count(&plan, "keep_models", 3, LIMIT_KEPT_MODELS);
    read_terms(&plan, out);
    json_object_del(object, "model");
    json_reader_dump(&plan, object, out->text, LIMIT_PLAN_BYTES);
    return plan.status;
}

/* Applies a JSON merge patch. Jansson's parser bounds the depth of the recursion. */
static bool patch(json_t *target, json_t *changes)
{
    const char *key;
    json_t *change;
    bool is_whole = true;
    json_object_foreach (changes, key, change) {
        if (json_is_null(change))
            json_object_del(target, key);
        else if (!json_is_object(change))
            is_whole &= json_object_set(target, key, change) == 0;
        else
            is_whole &= (json_is_object(json_object_get(target, key)) ||
                         json_object_set_new(target, key, json_object()) == 0) &&
                        patch(json_object_get(target, key), change);
    }
    return is_whole;
}

muster_status plan_parse(const char *text, const char *changes, struct plan *out,
                         muster_error *error)
{
    json_t *object = NULL;
    json_t *wanted = NULL;
    muster_status status = json_reader_load(text, strlen(text), &object, error);
    if (status == MUSTER_OK && changes[0] != '\0' &&
        json_reader_load(changes, strlen(changes), &wanted, error) != MUSTER_OK)
        status = error_wrap(error, MUSTER_INVALID_ARGUMENT, "changes");
    if (status == MUSTER_OK && json_object_get(wanted, "model") != NULL)
        status = error_set(error, MUSTER_INVALID_ARGUMENT,
                           "\"model\" cannot be among the changes: a model must be sent");
    if (status == MUSTER_OK)
        status = patch(object, wanted) ? read_fields(object, out, error) : error_no_memory(error);
    json_decref(object);
    json_decref(wanted);
    return status == MUSTER_OK ? status : error_wrap(error, status, "plan");
}

muster_status plan_read(const char *path, struct plan *out, struct path *model, muster_error *error)
{
    struct buffer text = {0};
    json_t *object = NULL;
    muster_status status = file_read(path, LIMIT_PLAN_BYTES, &text, error);
    const bool is_read = status == MUSTER_OK;
    if (is_read)
        status =
            json_reader_load((const char *)buffer_data(&text), buffer_size(&text), &object, error);
    const char *name = json_string_value(json_object_get(object, "model"));
    struct path directory = {""};
    TEXT_COPY(directory.text, path);
    TEXT_COPY(model->text, name != NULL ? name : "");
    if (name != NULL && name[0] != '/')
        *model = path_join(dirname(directory.text), name);
    if (status == MUSTER_OK)
        status = read_fields(object, out, error);
    if (status == MUSTER_OK)
        status = plan_check_depth(out, error);
    json_decref(object);
    buffer_fini(&text);
    return status == MUSTER_OK || !is_read ? status : error_wrap(error, status, "plan %s", path);
}

static size_t measure_depth(json_t *value)
{
    size_t deepest = 0;
    const char *key;
    size_t index;
    json_t *child;
    json_object_foreach (value, key, child) {
        const size_t depth = measure_depth(child);
        deepest = MAX(deepest, depth);
    }
    json_array_foreach (value, index, child) {
        const size_t depth = measure_depth(child);
        deepest = MAX(deepest, depth);
    }
    return deepest + (json_is_object(value) || json_is_array(value));
}

muster_status plan_check_depth(const struct plan *plan, muster_error *error)
{
    json_t *object = json_loads(plan->text, 0, NULL);
    if (object == NULL)
        return error_no_memory(error);
    const size_t depth = measure_depth(object);
    json_decref(object);
    return depth <= LIMIT_PLAN_DEPTH
               ? MUSTER_OK
               : error_set(error, MUSTER_INVALID_ARGUMENT,
                           "the plan is nested %zu levels deep; the limit is %d", depth,
                           LIMIT_PLAN_DEPTH);
}
