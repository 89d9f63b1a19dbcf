#include "client/cuda_loader/library.h"

#include <dlfcn.h>
#include <string.h>

muster_status library_load(const char *path, const struct symbol *symbols, size_t count,
                           void *table, muster_error *error)
{
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
    if (library == NULL)
        return error_set(error, MUSTER_FAILED_PRECONDITION, "%.250s", dlerror());
    muster_status status = MUSTER_OK;
    for (size_t i = 0; status == MUSTER_OK && i < count; i++) {
        void *function = dlsym(library, symbols[i].name);
        memcpy((char *)table + symbols[i].offset, &function, sizeof function);
        if (function == NULL)
            status = error_set(error, MUSTER_FAILED_PRECONDITION, "%.200s has no function %s", path,
                               symbols[i].name);
    }
    dlclose(library);
    return status;
}
