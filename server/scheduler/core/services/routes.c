#include "server/scheduler/core/services/routes.h"

#include <string.h>

#include "common/base/limits.h"
#include "common/base/text.h"
#include "server/scheduler/core/membership/node.h"
#include "server/scheduler/core/model/run_data.h"
#include "server/scheduler/core/runs/run.h"
#include "server/scheduler/core/services/receipts.h"
#include "server/scheduler/core/services/table.h"
#include "server/scheduler/core/waiter.h"

static muster_status add(const struct requester *requester, const char *name, const char *address,
                         muster_error *error)
{
    struct entry_table *routes = &requester->run->routes;
    const struct entry *taken = table_get(routes, name);
    if (taken != NULL)
        return error_set(error, MUSTER_ALREADY_EXISTS, "route \"%.200s\" is taken by %s", name,
                         node_label_of(taken->owner).text);
    const struct value_parts value = {{(const uint8_t *)address, strlen(address)}};
    const muster_status status = node_check_present(requester->node, error);
    return status == MUSTER_OK ? table_put(routes, name, value, requester->node, error) : status;
}

muster_status scheduler_register_route(const struct requester *requester, const char *name,
                                       const char *address, muster_error *error)
{
    struct request_receipt *receipt = NULL;
    muster_status status = table_check_key(&requester->run->routes, name, error);
    if (status == MUSTER_OK)
        status = address[0] != '\0'
                     ? text_check_name("address", address, LIMIT_KEY_BYTES, error)
                     : error_set(error, MUSTER_INVALID_ARGUMENT, "address is missing");
    if (status == MUSTER_OK)
        status = receipt_begin(requester, strlen(address), &receipt, NULL, error);
    return receipt != NULL
               ? receipt_end(requester, receipt, add(requester, name, address, error), 0)
               : status;
}

muster_status scheduler_lookup_route(const struct requester *requester, const char *name,
                                     int64_t timeout_ms, void *caller, struct waiter **out,
                                     muster_error *error)
{
    *out = NULL;
    muster_status status = run_check_live(requester->run, error);
    if (status == MUSTER_OK && timeout_ms != 0)
        status = waiter_choose_timeout(requester->node, timeout_ms, requester->max_wait_ms,
                                       &timeout_ms, error);
    return status == MUSTER_OK ? table_await(&requester->run->routes, requester, name, timeout_ms,
                                             caller, out, error)
                               : status;
}

muster_status scheduler_delete_route(const struct requester *requester, const char *name,
                                     int64_t *was_present, muster_error *error)
{
    struct entry_table *routes = &requester->run->routes;
    struct request_receipt *receipt = NULL;
    muster_status status = table_check_key(routes, name, error);
    if (status == MUSTER_OK)
        status = receipt_begin(requester, 0, &receipt, was_present, error);
    if (receipt == NULL)
        return status;

    const struct entry *route = table_get(routes, name);
    *was_present = route != NULL;
    if (route != NULL && route->owner != requester->node)
        status = error_set(error, MUSTER_PERMISSION_DENIED, "route \"%.200s\" belongs to %s", name,
                           node_label_of(route->owner).text);
    else
        table_delete(routes, name);
    return receipt_end(requester, receipt, status, *was_present);
}
