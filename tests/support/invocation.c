#include "tests/support/invocation.h"

#include <stdlib.h>

muster_status invocation_check_result(const struct invocation *invocation, muster_status status,
                                      bool is_right)
{
    if (status != MUSTER_OK || is_right)
        return status;
    *invocation->error = (muster_error){MUSTER_DATA_LOSS, .message = "wrong result"};
    return MUSTER_DATA_LOSS;
}

void *invocation_allocate(size_t count, size_t size)
{
    void *memory = calloc(count + 1, size);
    if (memory == NULL)
        abort();
    return memory;
}
