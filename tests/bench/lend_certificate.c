/* h2load has no flag for a client certificate. Preloaded, this gives it the one in MUSTER_TLS_DIR.
 */
#include <dlfcn.h>
#include <limits.h>
#include <openssl/ssl.h>
#include <stdlib.h>

__attribute__((visibility("default"))) SSL_CTX *SSL_CTX_new(const SSL_METHOD *meth)
{
    SSL_CTX *(*real)(const SSL_METHOD *) = dlsym(RTLD_NEXT, "SSL_CTX_new");
    SSL_CTX *context = real(meth);
    const char *directory = getenv("MUSTER_TLS_DIR");
    char path[PATH_MAX];
    if (directory == NULL)
        return context;
    snprintf(path, sizeof path, "%s/tls.crt", directory);
    SSL_CTX_use_certificate_chain_file(context, path);
    snprintf(path, sizeof path, "%s/tls.key", directory);
    SSL_CTX_use_PrivateKey_file(context, path, SSL_FILETYPE_PEM);
    return context;
}
