#include "server/scheduler/core/services/values.h"

#include <inttypes.h>
#include <string.h>

#include "common/base/parse.h"
#include "common/base/text.h"
#include "server/scheduler/core/model/run_data.h"
#include "server/scheduler/core/services/receipts.h"
#include "server/scheduler/core/services/table.h"
#include "server/scheduler/core/waiter.h"

static muster_status begin(const struct requester *requester, const char *key, size_t more_bytes,
                           struct request_receipt **out, int64_t *result, muster_error *error)
{
    *out = NULL;
    const muster_status status = table_check_key(&requester->run->values, key, error);
    return status == MUSTER_OK ? receipt_begin(requester, more_bytes, out, result, error) : status;
}

static muster_status put(const struct requester *requester, const char *key,
                         struct byte_string value, muster_error *error)
{
    return table_put(&requester->run->values, key, (struct value_parts){value}, NULL, error);
}

muster_status scheduler_set_value(const struct requester *requester, const char *key,
                                  struct byte_string value, muster_error *error)
{
    struct request_receipt *receipt;
    const muster_status status = begin(requester, key, value.size + 1, &receipt, NULL, error);
    return receipt != NULL ? receipt_end(requester, receipt, put(requester, key, value, error), 0)
                           : status;
}

muster_status scheduler_append_value(const struct requester *requester, const char *key,
                                     struct byte_string value, muster_error *error)
{
    struct request_receipt *receipt;
    const muster_status status = begin(requester, key, value.size + 1, &receipt, NULL, error);
    if (receipt == NULL)
        return status;
    struct entry_table *values = &requester->run->values;
    const struct entry *old = table_get(values, key);
    const struct byte_string start =
        old != NULL ? (struct byte_string){old->value, old->size} : (struct byte_string){0};
    return receipt_end(requester, receipt,
                       table_put(values, key, (struct value_parts){start, value}, NULL, error), 0);
}

static muster_status add(const struct requester *requester, const char *key, int64_t amount,
                         int64_t *sum, muster_error *error)
{
    const struct entry *old = table_get(&requester->run->values, key);
    char text[32] = "0";
    int64_t before;
    if ((old != NULL && (strlen((const char *)old->value) != old->size ||
                         !text_trim(text, sizeof text, (const char *)old->value))) ||
        parse_integer(text, INT64_MIN, INT64_MAX, &before, NULL) != MUSTER_OK)
        return error_set(error, MUSTER_FAILED_PRECONDITION,
                         "the value of key \"%.200s\" is not a whole number of 64 bits", key);
    if (__builtin_add_overflow(before, amount, sum) || *sum == INT64_MIN)
        return error_set(error, MUSTER_OUT_OF_RANGE,
                         "key \"%.200s\" is %" PRId64 "; adding %" PRId64 " overflows 64 bits", key,
                         before, amount);
    text[0] = '\0';
    text_append(text, sizeof text, "%" PRId64, *sum);
    return put(requester, key, (struct byte_string){(const uint8_t *)text, strlen(text)}, error);
}

muster_status scheduler_add_value(const struct requester *requester, const char *key,
                                  int64_t amount, int64_t *sum, muster_error *error)
{
    struct request_receipt *receipt;
    *sum = 0;
    muster_status status = begin(requester, key, 1, &receipt, sum, error);
    if (receipt == NULL)
        return status;
    status = add(requester, key, amount, sum, error);
    return receipt_end(requester, receipt, status, *sum);
}

static bool is_as_expected(const struct entry *entry, const struct byte_string *expected)
{
    if (entry == NULL || expected == NULL)
        return entry == NULL && expected == NULL;
    return entry->size == expected->size &&
           (entry->size == 0 || memcmp(entry->value, expected->data, entry->size) == 0);
}

muster_status scheduler_compare_and_set(const struct requester *requester, const char *key,
                                        const struct byte_string *expected,
                                        struct byte_string value, int64_t *was_set,
                                        muster_error *error)
{
    struct request_receipt *receipt;
    const muster_status status = begin(requester, key, value.size + 1, &receipt, was_set, error);
    if (receipt == NULL)
        return status;
    *was_set = is_as_expected(table_get(&requester->run->values, key), expected);
    return receipt_end(requester, receipt, *was_set ? put(requester, key, value, error) : MUSTER_OK,
                       *was_set);
}

muster_status scheduler_delete_value(const struct requester *requester, const char *key,
                                     int64_t *was_present, muster_error *error)
{
    struct request_receipt *receipt;
    const muster_status status = begin(requester, key, 0, &receipt, was_present, error);
    if (receipt == NULL)
        return status;
    *was_present = table_get(&requester->run->values, key) != NULL;
    table_delete(&requester->run->values, key);
    return receipt_end(requester, receipt, MUSTER_OK, *was_present);
}

muster_status scheduler_get_value(const struct requester *requester, const char *key, void *caller,
                                  muster_error *error)
{
    struct waiter *none;
    return table_await(&requester->run->values, requester, key, 0, caller, &none, error);
}

muster_status scheduler_wait_value(const struct requester *requester, const char *key,
                                   int64_t timeout_ms, void *caller, struct waiter **out,
                                   muster_error *error)
{
    *out = NULL;
    const muster_status status = waiter_choose_timeout(requester->node, timeout_ms,
                                                       requester->max_wait_ms, &timeout_ms, error);
    return status == MUSTER_OK ? table_await(&requester->run->values, requester, key, timeout_ms,
                                             caller, out, error)
                               : status;
}
