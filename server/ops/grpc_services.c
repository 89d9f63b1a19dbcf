#include "server/ops/grpc_services.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/list.h"
#include "common/base/text.h"
#include "common/protocol/grpc/standard_methods.h"
#include "common/rpc/message.h"
#include "outline.pb-c.h"
#include "server/ops/stream_quota.h"

enum {
    MOST_FILES = 32,
    MOST_SERVICES = 16
};

struct grpc_services {
    struct arena arena;
    const Outline__FileSet *set;
    const Outline__File *files[MOST_FILES];
    char services[MOST_SERVICES][LIMIT_NAME_BYTES + 1];
    size_t service_count;
    struct list watches;
    struct stream_quota quota;
};

/* A health watch or a reflection stream. */
struct held_stream {
    struct list_entry in_watches;
    struct stream_holder *holder;
    struct rpc_call *call;
};

static bool serves(const struct grpc_services *grpc_services, const char *service)
{
    for (size_t i = 0; i < grpc_services->service_count; i++) {
        if (strcmp(grpc_services->services[i], service) == 0)
            return true;
    }
    return false;
}

static const void *decode(struct grpc_services *grpc_services,
                          const ProtobufCMessageDescriptor *type, const uint8_t *bytes, size_t size)
{
    ProtobufCMessage *message;
    return message_decode(type, bytes, size, &grpc_services->arena, &message, NULL) == MUSTER_OK
               ? message
               : NULL;
}

struct grpc_services *grpc_services_new(const struct rpc_route *routes, size_t route_count)
{
    struct grpc_services *grpc_services = calloc(1, sizeof *grpc_services);
    if (grpc_services == NULL)
        return NULL;
    for (size_t i = 0; i < route_count; i++) {
        const char *path = routes[i].method->path + 1;
        char name[sizeof grpc_services->services[0]] = "";
        text_append(name, sizeof name, "%.*s", (int)strcspn(path, "/"), path);
        assert(grpc_services->service_count < MOST_SERVICES);
        if (!serves(grpc_services, name))
            memcpy(grpc_services->services[grpc_services->service_count++], name, sizeof name);
    }
    grpc_services->arena = MESSAGE_ARENA_INIT;
    grpc_services->set =
        decode(grpc_services, &outline__file_set__descriptor, descriptor_set, descriptor_set_size);
    bool is_whole = grpc_services->set != NULL;
    for (size_t i = 0; is_whole && i < grpc_services->set->n_files; i++) {
        const ProtobufCBinaryData file = grpc_services->set->files[i];
        assert(i < MOST_FILES);
        grpc_services->files[i] =
            decode(grpc_services, &outline__file__descriptor, file.data, file.len);
        is_whole = grpc_services->files[i] != NULL;
    }
    if (is_whole)
        return grpc_services;
    grpc_services_free(grpc_services);
    return NULL;
}

void grpc_services_free(struct grpc_services *grpc_services)
{
    if (grpc_services != NULL)
        arena_fini(&grpc_services->arena);
    free(grpc_services);
}

/* Every known service is reported as serving, because a daemon that cannot serve does not answer at
 * all. */
static Grpc__Health__V1__HealthCheckResponse health_of(const struct grpc_services *grpc_services,
                                                       const ProtobufCMessage *request)
{
    const char *service = ((const Grpc__Health__V1__HealthCheckRequest *)request)->service;
    Grpc__Health__V1__HealthCheckResponse response = GRPC__HEALTH__V1__HEALTH_CHECK_RESPONSE__INIT;
    response.status =
        service[0] == '\0' || serves(grpc_services, service)
            ? GRPC__HEALTH__V1__HEALTH_CHECK_RESPONSE__SERVING_STATUS__SERVING
            : GRPC__HEALTH__V1__HEALTH_CHECK_RESPONSE__SERVING_STATUS__SERVICE_UNKNOWN;
    return response;
}

void grpc_services_check_health(const struct grpc_services *grpc_services, struct rpc_call *call,
                                const ProtobufCMessage *request)
{
    const Grpc__Health__V1__HealthCheckResponse response = health_of(grpc_services, request);
    if (response.status == GRPC__HEALTH__V1__HEALTH_CHECK_RESPONSE__SERVING_STATUS__SERVING) {
        rpc_call_reply(call, &response.base);
        return;
    }
    muster_error error;
    error_set(&error, MUSTER_NOT_FOUND, "there is no service \"%.200s\"; an empty name means all",
              ((const Grpc__Health__V1__HealthCheckRequest *)request)->service);
    rpc_call_finish(call, &error);
}

static void forget_stream(void *context UNUSED, void *item)
{
    struct held_stream *stream = item;
    stream_quota_give_back(stream->holder);
    list_remove(&stream->in_watches);
    free(stream);
}

/* Counts the call against the quota of streams. If that fails, refuses the call and returns
 * NULL. */
static struct held_stream *hold(struct grpc_services *grpc_services, struct rpc_call *call)
{
    static const struct rpc_observer observer = {.cancelled = forget_stream};
    struct held_stream *stream = calloc(1, sizeof *stream);
    muster_error error;
    if (stream == NULL) {
        error_no_memory(&error);
    } else if (stream_quota_take(&grpc_services->quota, rpc_call_identity(call), &stream->holder,
                                 &error) == MUSTER_OK) {
        stream->call = call;
        rpc_call_observe(call, &observer, stream);
        return stream;
    }
    free(stream);
    rpc_call_finish(call, &error);
    return NULL;
}

void grpc_services_watch_health(struct grpc_services *grpc_services, struct rpc_call *call,
                                const ProtobufCMessage *request)
{
    const Grpc__Health__V1__HealthCheckResponse response = health_of(grpc_services, request);
    struct held_stream *watch = hold(grpc_services, call);
    if (watch == NULL)
        return;
    list_append(&grpc_services->watches, &watch->in_watches, watch);
    rpc_call_send(call, &response.base);
}

void grpc_services_close(struct grpc_services *grpc_services)
{
    if (grpc_services == NULL)
        return;
    Grpc__Health__V1__HealthCheckResponse response = GRPC__HEALTH__V1__HEALTH_CHECK_RESPONSE__INIT;
    response.status = GRPC__HEALTH__V1__HEALTH_CHECK_RESPONSE__SERVING_STATUS__NOT_SERVING;
    LIST_EACH (struct held_stream, watch, &grpc_services->watches, in_watches) {
        rpc_call_reply(watch->call, &response.base);
        forget_stream(NULL, watch);
    }
}

/* Returns the part of the symbol after `name` and a dot. That is "" if the symbol is `name` itself,
 * and NULL if the symbol is not inside it. */
static const char *inside(const char *symbol, const char *name)
{
    const size_t length = strlen(name);
    if (strncmp(symbol, name, length) != 0)
        return NULL;
    return symbol[length] == '\0'                                ? symbol + length
           : symbol[length] == '.' && symbol[length + 1] != '\0' ? symbol + length + 1
                                                                 : NULL;
}

static bool is_among_leaves(const char *symbol, Outline__Leaf *const *leaves, size_t count)
{
    while (count > 0 && strcmp(leaves[count - 1]->name, symbol) != 0)
        count--;
    return count > 0;
}

/* In protobuf, an enum's values are named in the scope around the enum, not inside it. */
static bool is_among_scopes(const char *symbol, Outline__Scope *const *scopes, size_t count,
                            bool are_enums)
{
    for (size_t i = 0; i < count; i++) {
        const char *rest = inside(symbol, scopes[i]->name);
        const char *leaf = are_enums ? symbol : rest;
        if ((rest != NULL && rest[0] == '\0') ||
            (leaf != NULL && is_among_leaves(leaf, scopes[i]->leaves, scopes[i]->n_leaves)))
            return true;
    }
    return false;
}

static bool is_among_messages(const char *symbol, Outline__Message *const *messages, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        const Outline__Message *message = messages[i];
        const char *rest = inside(symbol, message->name);
        if (rest != NULL &&
            (rest[0] == '\0' || is_among_leaves(rest, message->fields, message->n_fields) ||
             is_among_scopes(rest, message->enums, message->n_enums, true) ||
             is_among_messages(rest, message->messages, message->n_messages)))
            return true;
    }
    return false;
}

static bool defines(const Outline__File *file, const char *symbol)
{
    const char *rest = inside(symbol, file->package);
    return rest != NULL && (is_among_messages(rest, file->messages, file->n_messages) ||
                            is_among_scopes(rest, file->enums, file->n_enums, true) ||
                            is_among_scopes(rest, file->services, file->n_services, false));
}

/* A reflection response, with the storage for everything that it may point to. */
struct reflection {
    Grpc__Reflection__V1__ServerReflectionResponse response;
    Grpc__Reflection__V1__FileDescriptorResponse file_list;
    ProtobufCBinaryData files[MOST_FILES];
    bool is_listed[MOST_FILES];
    Grpc__Reflection__V1__ListServiceResponse service_list;
    Grpc__Reflection__V1__ServiceResponse services[MOST_SERVICES];
    Grpc__Reflection__V1__ServiceResponse *service_pointers[MOST_SERVICES];
    Grpc__Reflection__V1__ExtensionNumberResponse extensions;
    Grpc__Reflection__V1__ErrorResponse miss;
    muster_error error;
};

#define ASKS(name) GRPC__REFLECTION__V1__SERVER_REFLECTION_REQUEST__MESSAGE_REQUEST_##name
#define GIVES(name) GRPC__REFLECTION__V1__SERVER_REFLECTION_RESPONSE__MESSAGE_RESPONSE_##name

/* Adds the file that has that name or symbol, and all that it imports. Returns false if there is
 * none. */
static bool add_files(const struct grpc_services *grpc_services, const char *wanted, bool is_symbol,
                      struct reflection *out)
{
    for (size_t i = 0; i < grpc_services->set->n_files; i++) {
        const Outline__File *file = grpc_services->files[i];
        if (out->is_listed[i] ||
            (is_symbol ? !defines(file, wanted) : strcmp(file->name, wanted) != 0))
            continue;
        out->is_listed[i] = true;
        out->files[out->file_list.n_file_descriptor_proto++] = grpc_services->set->files[i];
        for (size_t import = 0; import < file->n_imports; import++)
            add_files(grpc_services, file->imports[import], false, out);
        return true;
    }
    return false;
}

static void list_services(const struct grpc_services *grpc_services, struct reflection *out)
{
    grpc__reflection__v1__list_service_response__init(&out->service_list);
    out->service_list.service = out->service_pointers;
    out->service_list.n_service = grpc_services->service_count;
    for (size_t i = 0; i < grpc_services->service_count; i++) {
        grpc__reflection__v1__service_response__init(&out->services[i]);
        out->services[i].name = (char *)grpc_services->services[i];
        out->service_pointers[i] = &out->services[i];
    }
    out->response.message_response_case = GIVES(LIST_SERVICES_RESPONSE);
    out->response.list_services_response = &out->service_list;
}

static muster_status look_up(const struct grpc_services *grpc_services,
                             const Grpc__Reflection__V1__ServerReflectionRequest *request,
                             struct reflection *out)
{
    const unsigned kind = request->message_request_case;
    if (kind == ASKS(LIST_SERVICES)) {
        list_services(grpc_services, out);
        return MUSTER_OK;
    }
    if (kind == ASKS(FILE_CONTAINING_EXTENSION))
        return error_set(&out->error, MUSTER_NOT_FOUND, "no type here has extensions");
    if (kind == 0)
        return error_set(&out->error, MUSTER_INVALID_ARGUMENT, "the request asks for nothing");

    /* The other three kinds of request are strings in one union. */
    char *wanted = request->file_by_filename;
    grpc__reflection__v1__file_descriptor_response__init(&out->file_list);
    out->file_list.file_descriptor_proto = out->files;
    if (!add_files(grpc_services, wanted, kind != ASKS(FILE_BY_FILENAME), out))
        return error_set(&out->error, MUSTER_NOT_FOUND, "there is no %s \"%.200s\"",
                         kind == ASKS(FILE_BY_FILENAME) ? "file" : "symbol", wanted);
    if (kind == ASKS(ALL_EXTENSION_NUMBERS_OF_TYPE)) {
        grpc__reflection__v1__extension_number_response__init(&out->extensions);
        out->extensions.base_type_name = wanted;
        out->response.message_response_case = GIVES(ALL_EXTENSION_NUMBERS_RESPONSE);
        out->response.all_extension_numbers_response = &out->extensions;
    } else {
        out->response.message_response_case = GIVES(FILE_DESCRIPTOR_RESPONSE);
        out->response.file_descriptor_response = &out->file_list;
    }
    return MUSTER_OK;
}

void grpc_services_reflect(struct grpc_services *grpc_services, struct rpc_call *call,
                           const ProtobufCMessage *request)
{
    if (request == NULL) {
        if (rpc_call_item(call) != NULL)
            forget_stream(NULL, rpc_call_item(call));
        rpc_call_finish(call, NULL);
        return;
    }
    if (rpc_call_item(call) == NULL && hold(grpc_services, call) == NULL)
        return;
    struct reflection out = {GRPC__REFLECTION__V1__SERVER_REFLECTION_RESPONSE__INIT};
    out.response.original_request = (Grpc__Reflection__V1__ServerReflectionRequest *)request;
    out.response.valid_host = out.response.original_request->host;
    if (look_up(grpc_services, out.response.original_request, &out) != MUSTER_OK) {
        grpc__reflection__v1__error_response__init(&out.miss);
        out.miss.error_code = out.error.status;
        out.miss.error_message = out.error.message;
        out.response.message_response_case = GIVES(ERROR_RESPONSE);
        out.response.error_response = &out.miss;
    }
    rpc_call_send(call, &out.response.base);
}
