#include "client/cli/doctor/cipher.h"

#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "client/cli/doctor/cipher_advice.h"
#include "client/cli/doctor/findings.h"
#include "common/net/tls.h"

enum {
    RECORD_BYTES = SSL3_RT_MAX_PLAIN_LENGTH,
    RECORDS_PER_READING = 64,
    TIMING_NS = 20 * 1000 * 1000,
    MOST_HANDSHAKE_TURNS = 8
};

/* Returns the suite that two ranks on this host agree on, from a handshake in memory, or NULL. */
static const SSL_CIPHER *negotiate(SSL_CTX *context)
{
    SSL *client = SSL_new(context);
    SSL *server = SSL_new(context);
    BIO *client_end, *server_end;
    const SSL_CIPHER *suite = NULL;
    if (client != NULL && server != NULL && BIO_new_bio_pair(&client_end, 0, &server_end, 0)) {
        SSL_set_bio(client, client_end, client_end);
        SSL_set_bio(server, server_end, server_end);
        for (int turn = 0; turn < MOST_HANDSHAKE_TURNS && suite == NULL; turn++) {
            SSL_connect(client);
            if (SSL_accept(server) == 1)
                suite = SSL_get_current_cipher(server);
        }
    }
    SSL_free(client);
    SSL_free(server);
    return suite;
}

/* This clock stands still while another process has the core. */
static int64_t thread_time_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

/* Returns how many bytes a second one core encrypts in full records, or 0 on failure. */
static double measure(const SSL_CIPHER *suite)
{
    static const uint8_t zeros[EVP_MAX_KEY_LENGTH];
    uint8_t record[RECORD_BYTES] = {0};
    const EVP_CIPHER *cipher = EVP_get_cipherbynid(SSL_CIPHER_get_cipher_nid(suite));
    EVP_CIPHER_CTX *sealer = EVP_CIPHER_CTX_new();
    bool works = sealer != NULL && EVP_EncryptInit_ex(sealer, cipher, NULL, zeros, zeros);
    const int64_t start_ns = thread_time_ns();
    int64_t spent_ns = 0;
    double bytes = 0;
    while (works && spent_ns < TIMING_NS) {
        for (int i = 0, size; works && i < RECORDS_PER_READING; i++)
            works = EVP_EncryptInit_ex(sealer, NULL, NULL, NULL, zeros) &&
                    EVP_EncryptUpdate(sealer, record, &size, record, RECORD_BYTES) &&
                    EVP_EncryptFinal_ex(sealer, record, &size);
        bytes += RECORDS_PER_READING * RECORD_BYTES;
        spent_ns = thread_time_ns() - start_ns;
    }
    EVP_CIPHER_CTX_free(sealer);
    return works ? bytes / (double)spent_ns * 1e9 : 0;
}

static void report(struct doctor *doctor, const SSL_CIPHER *suite, double bytes_per_second)
{
    bool uses_tls;
    const bool is_insecure =
        settings_choose_tls(&doctor->settings, &uses_tls, NULL) == MUSTER_OK && !uses_tls;
    const struct cipher_facts facts = cipher_facts_of_host();
    const char *advice = is_insecure ? NULL : cipher_advise(&facts);
    doctor_add_finding(
        doctor, advice != NULL ? OUTCOME_WARNING : OUTCOME_OK, "cipher",
        "%s encrypts %.1f GB/s on one core, with OpenSSL %s%s%s", SSL_CIPHER_standard_name(suite),
        bytes_per_second / 1e9, OpenSSL_version(OPENSSL_FULL_VERSION_STRING),
        advice != NULL ? "; this processor's VAES can make it about twice as fast or more, but "
                       : "",
        advice != NULL ? advice : "");
}

void doctor_check_cipher(struct doctor *doctor)
{
    /* One rank speaks for all that the same launcher has started. */
    const char *local_rank = getenv("MUSTER_LOCAL_RANK");
    if (local_rank != NULL && strcmp(local_rank, "0") != 0)
        return;
    SSL_CTX *context = NULL;
    char fingerprint[FINGERPRINT_DIGITS + 1];
    muster_error error;
    if (tls_context_pinned(&context, fingerprint, &error) != MUSTER_OK) {
        doctor_add_finding(doctor, OUTCOME_FAILURE, "cipher", "%s", error.message);
        return;
    }
    const SSL_CIPHER *suite = negotiate(context);
    const double bytes_per_second = suite != NULL ? measure(suite) : 0;
    if (bytes_per_second > 0) {
        report(doctor, suite, bytes_per_second);
    } else {
        tls_library_error(&error, "try the cipher of TLS links");
        doctor_add_finding(doctor, OUTCOME_FAILURE, "cipher", "%s", error.message);
    }
    SSL_CTX_free(context);
}
