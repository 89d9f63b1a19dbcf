/* Checking the tensors that a call names, and dividing them among the servers. All checks come
 * before any sending, so that no server accepts a call that another would refuse. */
#pragma once

#include "client/parameters/handle_state.h"
#include "common/base/error.h"
#include "common/protocol/parameters/parameter_rules.h"

/* One tensor or table that a call names, once it has been checked. */
struct call_item {
    const struct table_definition *definition;
    const uint64_t *ids;
    size_t id_count;
    float *values;
    double learning_rate;
};

struct call_item_list {
    const struct call_item *items;
    size_t count;
};

/* Copies one element of a caller's array, whose elements may have the size of another release.
 * `type` names their type in errors. */
muster_status list_item_copy(void *to, size_t size, const void *list, size_t index,
                             const char *type, muster_error *error);

/* Checks the length of a caller's array, and allocates as many zeroed items. The caller frees
 * *out. */
muster_status call_items_new(const void *list, size_t count, struct call_item **out,
                             muster_error *error);

/* Looks up the name, sets the item's definition, and checks the item's shape against it. */
muster_status call_item_check(muster_parameters *parameters, const char *name, size_t count,
                              struct call_item *item, muster_error *error);

/* Refuses items that together exceed the limits of one call. */
muster_status call_items_check_size(const struct call_item *items, size_t count,
                                    muster_error *error);

/* Begins a request to every server, and adds that server's part of the ids and, if `with_values`,
 * of the values. */
void call_items_pack(muster_parameters *parameters, Muster__V1__ParameterRequest__Kind kind,
                     const struct call_item *items, size_t count, bool with_values);
