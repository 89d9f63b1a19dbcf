#include "server/scheduler/rpc/value_calls.h"

#include "common/base/error.h"
#include "common/base/limits.h"
#include "common/base/macros.h"
#include "common/pki/identity.h"
#include "common/protocol/scheduler/methods.h"
#include "server/scheduler/core/model/group_data.h"
#include "server/scheduler/core/model/run_data.h"
#include "server/scheduler/core/model/types.h"
#include "server/scheduler/core/services/table.h"
#include "server/scheduler/core/services/values.h"
#include "server/scheduler/rpc/operator_log.h"
#include "server/scheduler/rpc/request.h"
#include "server/scheduler/rpc/service_state.h"
#include "server/scheduler/rpc/views.h"

/* Finds the node or the run that the request names, or refuses the call. */
static bool identify(struct service *service, struct rpc_call *call, const char *lease,
                     const char *job, const char *run_id, const char *request_id,
                     const ProtobufCMessage *request, struct requester *out)
{
    const enum identity_kind kind = rpc_call_identity(call)->kind;
    const bool may_name_job = kind == IDENTITY_ADMIN || kind == IDENTITY_UNCHECKED;
    muster_error error;
    if (lease[0] != '\0' && job[0] != '\0') {
        error_set(&error, MUSTER_INVALID_ARGUMENT, "give a lease or a job, not both");
    } else if (lease[0] != '\0' || (!may_name_job && job[0] == '\0')) {
        return service_find_requester(service, call, lease, request_id, request, out);
    } else if (!may_name_job) {
        error_set(&error, MUSTER_PERMISSION_DENIED,
                  "naming a job needs a certificate of kind admin; a node gives its lease");
    } else {
        *out = (struct requester){
            .run = service_find_run(service, call, job, run_id),
            .node = NULL,
            .request_id = request_id,
            .max_wait_ms = service_max_wait_ms(call),
            .digest = service_digest(request_id, request),
        };
        return out->run != NULL;
    }
    rpc_call_finish(call, &error);
    return false;
}

#define IDENTIFY(request_id)                                                                       \
    identify(context, call, request->lease, request->job, request->run_id, request_id, message,    \
             &requester)

/* Logs an admin's change, and returns `status`. The key and the value may be secrets, so they are
 * left out, and so is a refusal's message, which quotes them. */
static muster_status audit(const struct service *service, const struct rpc_call *call,
                           const struct requester *requester, const char *method,
                           muster_status status)
{
    muster_error refusal;
    if (requester->node != NULL)
        return status;
    error_set(&refusal, status, "%s", error_status_name(status));
    service_audit(service, call, requester->run, status != MUSTER_OK ? &refusal : NULL, "%s",
                  method);
    return status;
}

#define AUDIT(method, change) audit(context, call, &requester, method, change)

void handle_set_value(void *context, struct rpc_call *call, const ProtobufCMessage *message)
{
    const Muster__V1__SetValueRequest *request = (const void *)message;
    const Muster__V1__SetValueResponse response = MUSTER__V1__SET_VALUE_RESPONSE__INIT;
    struct requester requester;
    muster_error error;
    if (IDENTIFY(request->request_id))
        service_reply(call, &response.base, &error,
                      AUDIT("SetValue", scheduler_set_value(&requester, request->key,
                                                            bytes_of(request->value), &error)));
}

void handle_append_value(void *context, struct rpc_call *call, const ProtobufCMessage *message)
{
    const Muster__V1__AppendValueRequest *request = (const void *)message;
    const Muster__V1__AppendValueResponse response = MUSTER__V1__APPEND_VALUE_RESPONSE__INIT;
    struct requester requester;
    muster_error error;
    if (IDENTIFY(request->request_id))
        service_reply(
            call, &response.base, &error,
            AUDIT("AppendValue", scheduler_append_value(&requester, request->key,
                                                        bytes_of(request->value), &error)));
}

void handle_add_value(void *context, struct rpc_call *call, const ProtobufCMessage *message)
{
    const Muster__V1__AddValueRequest *request = (const void *)message;
    Muster__V1__AddValueResponse response = MUSTER__V1__ADD_VALUE_RESPONSE__INIT;
    struct requester requester;
    muster_error error;
    if (IDENTIFY(request->request_id))
        service_reply(
            call, &response.base, &error,
            AUDIT("AddValue", scheduler_add_value(&requester, request->key, request->amount,
                                                  &response.sum, &error)));
}

void handle_compare_and_set(void *context, struct rpc_call *call, const ProtobufCMessage *message)
{
    const Muster__V1__CompareAndSetRequest *request = (const void *)message;
    Muster__V1__CompareAndSetResponse response = MUSTER__V1__COMPARE_AND_SET_RESPONSE__INIT;
    const struct byte_string expected = bytes_of(request->expected);
    struct requester requester;
    muster_error error;
    int64_t was_set = 0;
    if (!IDENTIFY(request->request_id))
        return;
    const muster_status status =
        AUDIT("CompareAndSet",
              scheduler_compare_and_set(&requester, request->key,
                                        request->expectation_case != 0 ? &expected : NULL,
                                        bytes_of(request->value), &was_set, &error));
    const struct entry *entry = table_get(&requester.run->values, request->key);
    response.was_set = was_set != 0;
    response.is_present = entry != NULL;
    if (entry != NULL)
        response.value = (ProtobufCBinaryData){entry->size, entry->value};
    service_reply(call, &response.base, &error, status);
}

void handle_delete_value(void *context, struct rpc_call *call, const ProtobufCMessage *message)
{
    const Muster__V1__DeleteValueRequest *request = (const void *)message;
    Muster__V1__DeleteValueResponse response = MUSTER__V1__DELETE_VALUE_RESPONSE__INIT;
    struct requester requester;
    muster_error error;
    int64_t was_present = 0;
    if (!IDENTIFY(request->request_id))
        return;
    const muster_status status = AUDIT(
        "DeleteValue", scheduler_delete_value(&requester, request->key, &was_present, &error));
    response.was_present = was_present != 0;
    service_reply(call, &response.base, &error, status);
}

void handle_get_value(void *context, struct rpc_call *call, const ProtobufCMessage *message)
{
    const Muster__V1__GetValueRequest *request = (const void *)message;
    struct requester requester;
    muster_error error;
    if (IDENTIFY(""))
        service_refuse_or_wait(call, scheduler_get_value(&requester, request->key, call, &error),
                               NULL, &error);
}

void handle_wait_value(void *context, struct rpc_call *call, const ProtobufCMessage *message)
{
    const Muster__V1__WaitValueRequest *request = (const void *)message;
    struct requester requester;
    struct waiter *waiter;
    muster_error error;
    if (!IDENTIFY(""))
        return;
    const muster_status status =
        scheduler_wait_value(&requester, request->key, request->timeout_ms, call, &waiter, &error);
    service_refuse_or_wait(call, status, waiter, &error);
}

void answer_found(void *context UNUSED, void *caller, const struct entry *entry)
{
    if (entry->owner != NULL) {
        const Muster__V1__Route route = view_route(entry);
        rpc_call_reply(caller, &route.base);
        return;
    }
    Muster__V1__GetValueResponse response = MUSTER__V1__GET_VALUE_RESPONSE__INIT;
    response.value = (ProtobufCBinaryData){entry->size, entry->value};
    rpc_call_reply(caller, &response.base);
}

void handle_list_keys(void *context, struct rpc_call *call, const ProtobufCMessage *message)
{
    const Muster__V1__ListKeysRequest *request = (const void *)message;
    Muster__V1__ListKeysResponse response = MUSTER__V1__LIST_KEYS_RESPONSE__INIT;
    const struct entry *entries[LIMIT_PAGE_KEYS];
    char *keys[LIMIT_PAGE_KEYS];
    const char *next;
    struct requester requester;
    if (!IDENTIFY(""))
        return;
    response.keys = keys;
    response.n_keys = table_list(&requester.run->values, request->prefix, request->page_token,
                                 entries, COUNT_OF(entries), &next);
    response.next_page_token = (char *)next;
    for (size_t i = 0; i < response.n_keys; i++)
        keys[i] = (char *)entries[i]->key;
    rpc_call_reply(call, &response.base);
}
