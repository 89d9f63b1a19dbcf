/* Keeps the wheel's OpenSSL from reading any configuration. This file goes into the wheel's
 * libmuster, which the extension and both programs load.
 *
 * By default OpenSSL reads openssl.cnf from a directory of the machine that built the wheel, which
 * anyone might own on another machine. The file that OPENSSL_CONF names is no better: it is written
 * for the host's OpenSSL, and may ask for providers and options that this one lacks. Only a
 * configuration makes OpenSSL load a provider or an engine, so it loads none of those either. */
#include <openssl/crypto.h>

/* The first call decides for the life of the process. common/net/tls.c explains the second flag. */
__attribute__((constructor)) static void openssl_init(void)
{
    OPENSSL_init_crypto(OPENSSL_INIT_NO_LOAD_CONFIG | OPENSSL_INIT_NO_ATEXIT, NULL);
}
