#include "common/base/sized_struct.h"

#include <string.h>

enum {
    LARGEST_OPTIONS_BYTES = 4096
};

muster_status options_copy(void *to, size_t size, const void *from, const char *type,
                           muster_error *error)
{
    memset(to, 0, size);
    if (from == NULL)
        return MUSTER_OK;

    const size_t stated = *(const size_t *)from;
    if (stated < sizeof stated || stated > LARGEST_OPTIONS_BYTES || stated % sizeof(int32_t) != 0)
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "options.size is %zu: set it to sizeof(%s)", stated, type);
    for (size_t i = size; i < stated; i++) {
        if (((const char *)from)[i] != 0)
            return error_set(error, MUSTER_INVALID_ARGUMENT,
                             "%s sets a field that release %s of the library does not have", type,
                             MUSTER_VERSION_TEXT);
    }
    memcpy(to, from, MIN(size, stated));
    return MUSTER_OK;
}

void result_give(void *to, const void *from, size_t size)
{
    const size_t known = MIN(size, *(const size_t *)to);
    memcpy((size_t *)to + 1, (const size_t *)from + 1, known - sizeof(size_t));
}
