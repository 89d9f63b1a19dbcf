/* A preloaded library that imitates systems which the tests cannot have. flock behaves as on NFS
 * and SMB, where it is a lock on all of a file's bytes. OpenSSL lacks the algorithms that
 * TEST_MISSING_ALGORITHMS lists, as its FIPS provider lacks some. */
#include <dlfcn.h>
#include <fcntl.h>
#include <openssl/evp.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>

#define EXPORTED __attribute__((visibility("default")))

EXPORTED int flock(int fd, int operation)
{
    const struct flock all = {.l_type = (short)(operation & LOCK_EX   ? F_WRLCK
                                                : operation & LOCK_SH ? F_RDLCK
                                                                      : F_UNLCK)};
    return fcntl(fd, operation & LOCK_NB ? F_OFD_SETLK : F_OFD_SETLKW, &all);
}

static bool is_missing(const char *algorithm)
{
    const char *missing = getenv("TEST_MISSING_ALGORITHMS");
    return missing != NULL && algorithm != NULL && strcasestr(missing, algorithm) != NULL &&
           strlen(algorithm) > strlen("ECDH");
}

#define HIDE(type)                                                                                 \
    EXPORTED type *type##_fetch(OSSL_LIB_CTX *ctx, const char *algorithm, const char *properties)  \
    {                                                                                              \
        __typeof__(type##_fetch) *real = dlsym(RTLD_NEXT, #type "_fetch");                         \
        return is_missing(algorithm) ? NULL : real(ctx, algorithm, properties);                    \
    }

HIDE(EVP_KEYMGMT)
HIDE(EVP_CIPHER)
