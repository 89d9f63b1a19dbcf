/* The key-value store's public calls. */
#include <muster/kv.h>

#include <stdlib.h>
#include <string.h>

#include "client/node/node_clock.h"
#include "client/node/service_call.h"
#include "common/base/buffer.h"

void muster_value_free(muster_value *value)
{
    free(value);
}

void muster_keys_free(muster_keys *keys)
{
    free(keys);
}

static struct service_call begin(muster_node *node, const char *key, muster_error *error)
{
    struct service_call call;
    service_call_init(&call, node, error);
    service_call_check_name(&call, "the key", key, LIMIT_KEY_BYTES);
    return call;
}

#define ADDRESS(request, call, name)                                                               \
    ((request).lease = service_call_lease(&(call)), (request).key = (char *)(name))

static ProtobufCBinaryData check_value(struct service_call *call, const void *value, size_t bytes)
{
    return service_call_check_bytes(call, "the value", value, bytes, LIMIT_VALUE_BYTES);
}

static void give_value(struct service_call *call, ProtobufCBinaryData from, muster_value **out)
{
    if (out == NULL)
        return;
    *out = calloc(1, sizeof **out + from.len + 1);
    if (*out == NULL) {
        call->status = error_no_memory(call->error);
        return;
    }
    if (from.len > 0)
        memcpy(*out + 1, from.data, from.len);
    **out = (muster_value){*out + 1, from.len};
}

muster_status muster_kv_set(muster_node *node, const char *key, const void *value, size_t bytes,
                            muster_error *error)
{
    struct service_call call = begin(node, key, error);
    Muster__V1__SetValueRequest request = MUSTER__V1__SET_VALUE_REQUEST__INIT;
    ADDRESS(request, call, key);
    request.value = check_value(&call, value, bytes);
    request.request_id = call.request_id;
    service_call_change(&call, &method_set_value, &request.base);
    return service_call_fini(&call, "set key", key);
}

static const Muster__V1__GetValueResponse *fetch(struct service_call *call, const char *key,
                                                 int64_t timeout_ms)
{
    Muster__V1__GetValueRequest get = MUSTER__V1__GET_VALUE_REQUEST__INIT;
    Muster__V1__WaitValueRequest wait = MUSTER__V1__WAIT_VALUE_REQUEST__INIT;
    ADDRESS(get, *call, key);
    ADDRESS(wait, *call, key);
    wait.timeout_ms = timeout_ms;
    return timeout_ms == 0 ? service_call_make(call, &method_get_value, &get.base, 0)
                           : service_call_make(call, &method_wait_value, &wait.base, timeout_ms);
}

muster_status muster_kv_get(muster_node *node, const char *key, int64_t timeout_ms,
                            muster_value **out, muster_error *error)
{
    if (out != NULL)
        *out = NULL;
    struct service_call call = begin(node, key, error);
    service_call_check_timeout(&call, timeout_ms);
    const Muster__V1__GetValueResponse *response = fetch(&call, key, timeout_ms);
    if (response != NULL)
        give_value(&call, response->value, out);
    return service_call_fini(&call, "get key", key);
}

muster_status muster_kv_wait(muster_node *node, const char *const *keys, size_t count,
                             int64_t timeout_ms, muster_error *error)
{
    struct service_call all;
    service_call_init(&all, node, error);
    service_call_check_timeout(&all, timeout_ms);
    service_call_check_bytes(&all, "keys", keys, count, SIZE_MAX);
    muster_status status = service_call_fini(&all, "wait for keys", NULL);
    const int64_t started_ms = status == MUSTER_OK ? node_clock_ms(node) : 0;
    for (size_t i = 0; status == MUSTER_OK && i < count; i++) {
        struct service_call call = begin(node, keys[i], error);
        fetch(&call, keys[i], MAX(timeout_ms - (node_clock_ms(node) - started_ms), timeout_ms > 0));
        status = service_call_fini(&call, "wait for key", keys[i]);
    }
    return status;
}

muster_status muster_kv_add(muster_node *node, const char *key, int64_t amount, int64_t *sum,
                            muster_error *error)
{
    struct service_call call = begin(node, key, error);
    Muster__V1__AddValueRequest request = MUSTER__V1__ADD_VALUE_REQUEST__INIT;
    ADDRESS(request, call, key);
    request.amount = amount;
    request.request_id = call.request_id;
    const Muster__V1__AddValueResponse *response =
        service_call_change(&call, &method_add_value, &request.base);
    if (response != NULL && sum != NULL)
        *sum = response->sum;
    return service_call_fini(&call, "add to key", key);
}

muster_status muster_kv_append(muster_node *node, const char *key, const void *value, size_t bytes,
                               muster_error *error)
{
    struct service_call call = begin(node, key, error);
    Muster__V1__AppendValueRequest request = MUSTER__V1__APPEND_VALUE_REQUEST__INIT;
    ADDRESS(request, call, key);
    request.value = check_value(&call, value, bytes);
    request.request_id = call.request_id;
    service_call_change(&call, &method_append_value, &request.base);
    return service_call_fini(&call, "append to key", key);
}

muster_status muster_kv_compare_and_set(muster_node *node, const char *key, const void *expected,
                                        size_t expected_bytes, const void *value, size_t bytes,
                                        int32_t *was_set, muster_value **current,
                                        muster_error *error)
{
    if (current != NULL)
        *current = NULL;
    struct service_call call = begin(node, key, error);
    Muster__V1__CompareAndSetRequest request = MUSTER__V1__COMPARE_AND_SET_REQUEST__INIT;
    ADDRESS(request, call, key);
    request.expected = service_call_check_bytes(&call, "the expected value", expected,
                                                expected_bytes, LIMIT_VALUE_BYTES);
    if (expected != NULL)
        request.expectation_case = MUSTER__V1__COMPARE_AND_SET_REQUEST__EXPECTATION_EXPECTED;
    request.value = check_value(&call, value, bytes);
    request.request_id = call.request_id;
    const Muster__V1__CompareAndSetResponse *response =
        service_call_change(&call, &method_compare_and_set, &request.base);
    if (response != NULL && was_set != NULL)
        *was_set = response->was_set;
    if (response != NULL && response->is_present)
        give_value(&call, response->value, current);
    return service_call_fini(&call, "compare and set key", key);
}

muster_status muster_kv_delete(muster_node *node, const char *key, int32_t *was_present,
                               muster_error *error)
{
    struct service_call call = begin(node, key, error);
    Muster__V1__DeleteValueRequest request = MUSTER__V1__DELETE_VALUE_REQUEST__INIT;
    ADDRESS(request, call, key);
    request.request_id = call.request_id;
    const Muster__V1__DeleteValueResponse *response =
        service_call_change(&call, &method_delete_value, &request.base);
    if (response != NULL && was_present != NULL)
        *was_present = response->was_present;
    return service_call_fini(&call, "delete key", key);
}

/* Makes the list as one block of memory, which holds the struct, the pointers and the texts. */
static muster_keys *keys_new(const struct buffer *texts, size_t count)
{
    muster_keys *list = malloc(sizeof *list + count * sizeof(char *) + buffer_size(texts));
    if (list == NULL)
        return NULL;
    const char **keys = (const char **)(list + 1);
    const char *text = memcpy(keys + count, buffer_data(texts), buffer_size(texts));
    for (size_t i = 0; i < count; i++, text += strlen(text) + 1)
        keys[i] = text;
    *list = (muster_keys){keys, count};
    return list;
}

muster_status muster_kv_list(muster_node *node, const char *prefix, muster_keys **out,
                             muster_error *error)
{
    if (out != NULL)
        *out = NULL;
    struct service_call call;
    service_call_init(&call, node, error);
    Muster__V1__ListKeysRequest request = MUSTER__V1__LIST_KEYS_REQUEST__INIT;
    if (prefix != NULL && prefix[0] != '\0') {
        service_call_check_name(&call, "the prefix", prefix, LIMIT_KEY_BYTES);
        request.prefix = (char *)prefix;
    }
    request.lease = service_call_lease(&call);
    struct buffer texts = {0};
    size_t count = 0;
    bool is_whole = true;
    const Muster__V1__ListKeysResponse *page;
    while ((page = service_call_make(&call, &method_list_keys, &request.base, 0)) != NULL) {
        for (size_t i = 0; i < page->n_keys; i++, count++)
            is_whole &= buffer_append(&texts, page->keys[i], strlen(page->keys[i]) + 1);
        request.page_token = page->next_page_token;
        if (request.page_token[0] == '\0')
            break;
    }
    if (page != NULL && out != NULL && (!is_whole || (*out = keys_new(&texts, count)) == NULL))
        call.status = error_no_memory(error);
    buffer_fini(&texts);
    return service_call_fini(&call, "list keys", NULL);
}
