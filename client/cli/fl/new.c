#include "client/cli/fl/new.h"

#include <jansson.h>
#include <stdlib.h>
#include <string.h>

#include "client/cli/fl/fl_command.h"
#include "common/base/random.h"
#include "common/base/text.h"
#include "common/config/flags.h"
#include "common/federated/plan.h"
#include "common/protocol/federation/tensors.h"

struct options {
    const char *plan;
    const char *model;
    const char *keeps_model;
    const char *changes[FLAG_REPEATS];
    size_t change_count;
    char patch[LIMIT_PLAN_BYTES + 1];
};

/* Adds a FIELD=VALUE change to the patch. A value that is not JSON is taken as a string, so that
 * `30s` needs no quotes. */
static muster_status add_change(json_t *patch, const char *change, muster_error *error)
{
    const char *equals = strchr(change, '=');
    char path[2 * LIMIT_NAME_BYTES] = "";
    if (equals == NULL || equals == change ||
        !text_append(path, sizeof path, "%.*s", (int)(equals - change), change))
        return error_set(error, MUSTER_INVALID_ARGUMENT, "--set is \"%.80s\": expected FIELD=VALUE",
                         change);
    char *name = path;
    for (char *dot; (dot = strchr(name, '.')) != NULL; name = dot + 1) {
        *dot = '\0';
        if (!json_is_object(json_object_get(patch, name)))
            json_object_set_new(patch, name, json_object());
        patch = json_object_get(patch, name);
    }
    if (strcmp(path, "model") == 0)
        return error_set(error, MUSTER_INVALID_ARGUMENT, "give another model with --model FILE");
    json_t *value = json_loads(equals + 1, JSON_DECODE_ANY, NULL);
    if (json_object_set_new(patch, name, value != NULL ? value : json_string(equals + 1)) != 0)
        return error_set(error, MUSTER_INVALID_ARGUMENT, "--set is \"%.80s\": expected UTF-8",
                         change);
    return MUSTER_OK;
}

static muster_status check(struct fl *fl)
{
    struct options *options = fl->context;
    if (options->model != NULL && options->keeps_model != NULL)
        return error_set(&fl->error, MUSTER_INVALID_ARGUMENT,
                         "give either --model or --keep-model");
    json_t *patch = json_object();
    muster_status status = MUSTER_OK;
    for (size_t i = 0; status == MUSTER_OK && i < options->change_count; i++)
        status = add_change(patch, options->changes[i], &fl->error);
    if (status == MUSTER_OK &&
        json_dumpb(patch, options->patch, LIMIT_PLAN_BYTES, JSON_COMPACT) > LIMIT_PLAN_BYTES)
        status = error_set(&fl->error, MUSTER_INVALID_ARGUMENT,
                           "the changes are larger than the limit of %d bytes", LIMIT_PLAN_BYTES);
    json_decref(patch);
    return status;
}

static muster_status upload(struct fl *fl, Muster__V1__NewInstanceRequest *request,
                            const struct model_buffer *model_buffer)
{
    Muster__V1__UploadRequest head = MUSTER__V1__UPLOAD_REQUEST__INIT;
    head.part_case = MUSTER__V1__UPLOAD_REQUEST__PART_INSTANCE;
    head.instance = request;
    struct call_attempt call = {.method = &method_upload, .request = &head.base};
    if (model_buffer != NULL) {
        fl->arena = ARENA_INIT(LIMIT_REPLY_BYTES);
        request->tensors = tensors_of_layout(&model_buffer->layout, &fl->arena);
        if (request->tensors == NULL)
            return error_no_memory(&fl->error);
        if (model_buffer->layout.count == 0)
            return error_set(&fl->error, MUSTER_INVALID_ARGUMENT, "the model has no tensors");
        request->n_tensors = model_buffer->layout.count;
        request->metadata = (char *)model_buffer->layout.metadata;
        call.layout = &model_buffer->layout;
        call.tensors = model_buffer->model.tensors;
    }
    return fl_call_and_print(fl, &call);
}

static muster_status begin(struct fl *fl)
{
    static struct plan plan;
    struct options *options = fl->context;
    struct path model = {""};
    char id[TOKEN_DIGITS + 1] = "";
    muster_status status =
        options->plan != NULL ? plan_read(options->plan, &plan, &model, &fl->error) : MUSTER_OK;
    const char *path = options->model != NULL ? options->model : model.text;
    struct model_buffer *model_buffer = NULL;
    if (status == MUSTER_OK && path[0] != '\0' && options->keeps_model == NULL)
        status = model_buffer_load(path, &model_buffer, &fl->error);
    random_hex(id, TOKEN_DIGITS);
    Muster__V1__NewInstanceRequest request = MUSTER__V1__NEW_INSTANCE_REQUEST__INIT;
    request.plan = plan.text;
    request.changes = options->patch;
    request.request_id = id;
    if (status == MUSTER_OK)
        status = upload(fl, &request, model_buffer);
    model_buffer_free(model_buffer);
    return status;
}

int command_fl_new(int argc, char **argv)
{
    static struct options options;
    const struct flag flags[] = {
        {"plan", "FILE", "instead of the present plan; its model is uploaded", &options.plan},
        {"set", "FIELD=VALUE", "a change: clients=20, optimizer.name=adam, hybrid=null",
         options.changes, &options.change_count},
        {"model", "FILE", "the safetensors file to start from", &options.model},
        {"keep-model", NULL, "go on from the latest model, whatever the plan names",
         &options.keeps_model},
    };
    return fl_main(
        &(struct fl_command){
            .spec = {.command = "muster fl new",
                     .arguments = "[--plan FILE] [--set FIELD=VALUE]...",
                     .summary = "Ends the instance, and begins another. Without a model it "
                                "goes on from the latest.",
                     .flags = flags,
                     .flag_count = COUNT_OF(flags)},
            .check = check,
            .run = begin,
            .context = &options,
        },
        argc, argv);
}
