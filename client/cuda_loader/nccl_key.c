#include "client/cuda_loader/nccl_key.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/base/limits.h"

/* A build without TLS accepts a key too, and then fails every connection. NCCL has no call that
 * tells the two apart, so this looks for a message that only its TLS code has. Both builds have the
 * common text nearby, which ends the search long before the hundreds of megabytes of GPU code. If
 * NCCL rewords these, it merely gets no key. */
static const char common_text[] = "ncclSetEncryption: config";
static const char tls_text[] = "did not use the pre-shared key";

enum {
    NEARBY_BYTES = 256 * KIB
};

static void *find_setter(void)
{
    void *library = dlopen("libnccl.so.2", RTLD_LAZY | RTLD_NOLOAD);
    if (library == NULL)
        return NULL;
    void *setter = dlsym(library, "ncclSetEncryption");
    dlclose(library);
    return setter;
}

static bool has_tls_text(const char *bytes, size_t size)
{
    const char *common = memmem(bytes, size, common_text, strlen(common_text));
    if (common == NULL)
        return false;
    const size_t at = (size_t)(common - bytes);
    const size_t from = at - MIN(at, NEARBY_BYTES);
    return memmem(bytes + from, MIN(at + NEARBY_BYTES, size) - from, tls_text, strlen(tls_text)) !=
           NULL;
}

bool nccl_key_is_usable(void)
{
    void *setter = find_setter();
    Dl_info place;
    if (setter == NULL || dladdr(setter, &place) == 0)
        return false;
    const int file = open(place.dli_fname, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return false;
    const size_t size = (size_t)lseek(file, 0, SEEK_END);
    void *bytes = mmap(NULL, size, PROT_READ, MAP_PRIVATE, file, 0);
    close(file);
    if (bytes == MAP_FAILED)
        return false;
    const bool has_tls = has_tls_text(bytes, size);
    munmap(bytes, size);
    return has_tls;
}

muster_status nccl_key_set(const char *key, muster_error *error)
{
    unsigned (*set)(const struct nccl_key_config *);
    void *setter = find_setter();
    memcpy((void *)&set, (void *)&setter, sizeof set);
    const struct nccl_key_config config = {sizeof config, 0xcafebeef, 23200, NCCL_KEY_MODE, key};
    const unsigned result = set(&config);
    return result == 0
               ? MUSTER_OK
               : error_set(error, MUSTER_INTERNAL, "NCCL refused a key with error %u", result);
}
