/* The floors under an allreduce of two ranks, timed as `muster bench` times: two processes, each on
 * a core of its own. Usage: bare exchange|cipher DURATION_MS BYTES...
 *
 * exchange  Each sends the other so many bytes over loopback TCP, and polls. Nothing is added.
 * cipher    Each seals and opens so many bytes with AES-128-GCM, in TLS's records, all in cache. */
#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <openssl/evp.h>
#include <sched.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "client/cli/bench/bench_timer.h"
#include "common/base/limits.h"
#include "common/base/macros.h"

enum {
    AHEAD_BYTES = 256 * KIB,
    RECORD_BYTES = 16 * KIB,
    PAGE_BYTES = 4 * KIB,
    TAG_BYTES = 16
};

struct muster_comm {
    int fd;
    int rank;
    size_t size;
    uint8_t *bytes;
    EVP_CIPHER_CTX *sealer;
    EVP_CIPHER_CTX *opener;
};

static void require(bool holds, const char *what)
{
    if (holds)
        return;
    fprintf(stderr, "bare: cannot %s\n", what);
    exit(EXIT_FAILURE);
}

static size_t moved(ssize_t result)
{
    require(result > 0 || (result < 0 && errno == EAGAIN), "reach the other process");
    return (size_t)MAX(result, 0);
}

/* In place and never far ahead, which keeps it in the cache. */
static void swap(int fd, uint8_t *bytes, size_t size)
{
    for (size_t sent = 0, got = 0; got < size;) {
        const size_t allowed = MIN(size, (got / AHEAD_BYTES + 1) * AHEAD_BYTES);
        if (sent < allowed)
            sent += moved(send(fd, bytes + sent, allowed - sent, MSG_DONTWAIT));
        if (got < sent)
            got += moved(recv(fd, bytes + got, sent - got, MSG_DONTWAIT));
    }
}

/* The timer asks only for the larger of two times. */
muster_status muster_allreduce(muster_comm *comm, const void *in, void *out, size_t count UNUSED,
                               muster_dtype dtype UNUSED, muster_op op UNUSED,
                               muster_error *error UNUSED)
{
    int64_t theirs = *(const int64_t *)in;
    swap(comm->fd, (uint8_t *)&theirs, sizeof theirs);
    *(int64_t *)out = MAX(*(const int64_t *)in, theirs);
    return MUSTER_OK;
}

muster_status muster_barrier(muster_comm *comm, muster_error *error UNUSED)
{
    swap(comm->fd, &(uint8_t){0}, 1);
    return MUSTER_OK;
}

static muster_status exchange(void *context, muster_error *error UNUSED)
{
    const muster_comm *self = context;
    swap(self->fd, self->bytes, self->size);
    return MUSTER_OK;
}

static muster_status seal_and_open(void *context, muster_error *error UNUSED)
{
    const muster_comm *self = context;
    static const uint8_t nonce[12];
    uint8_t sealed[RECORD_BYTES];
    uint8_t tag[TAG_BYTES];
    for (size_t done = 0; done < self->size; done += RECORD_BYTES) {
        const int size = (int)MIN(self->size - done, RECORD_BYTES);
        int made;
        require(EVP_EncryptInit_ex(self->sealer, NULL, NULL, NULL, nonce) &&
                    EVP_EncryptUpdate(self->sealer, sealed, &made, self->bytes, size) &&
                    EVP_EncryptFinal_ex(self->sealer, sealed, &made) &&
                    EVP_CIPHER_CTX_ctrl(self->sealer, EVP_CTRL_AEAD_GET_TAG, TAG_BYTES, tag),
                "seal a record");
        require(EVP_DecryptInit_ex(self->opener, NULL, NULL, NULL, nonce) &&
                    EVP_DecryptUpdate(self->opener, self->bytes, &made, sealed, size) &&
                    EVP_CIPHER_CTX_ctrl(self->opener, EVP_CTRL_AEAD_SET_TAG, TAG_BYTES, tag) &&
                    EVP_DecryptFinal_ex(self->opener, self->bytes, &made),
                "open a record");
    }
    return MUSTER_OK;
}

static void bind_to_core(int index)
{
    cpu_set_t cores;
    require(sched_getaffinity(0, sizeof cores, &cores) == 0 && CPU_COUNT(&cores) >= 2,
            "get two cores");
    for (size_t core = 0; core < CPU_SETSIZE; core++) {
        if (CPU_ISSET(core, &cores) && index-- != 0)
            CPU_CLR(core, &cores);
    }
    require(sched_setaffinity(0, sizeof cores, &cores) == 0, "bind to a core");
}

static void become_two(muster_comm *self)
{
    struct sockaddr_in address = {AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof address;
    const int listener = socket(AF_INET, SOCK_STREAM, 0);
    require(bind(listener, (void *)&address, size) == 0 && listen(listener, 1) == 0 &&
                getsockname(listener, (void *)&address, &size) == 0,
            "listen");
    const pid_t child = fork();
    require(child >= 0, "fork");
    self->rank = child == 0;
    self->fd = child == 0 ? socket(AF_INET, SOCK_STREAM, 0) : accept(listener, NULL, NULL);
    require(child != 0 || connect(self->fd, (void *)&address, size) == 0, "connect");
    setsockopt(self->fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    bind_to_core(self->rank);
}

static void measure(const struct bench_timer *timer, size_t size)
{
    muster_comm *self = timer->comm;
    self->size = size;
    /* The kernel copies aligned memory faster. */
    self->bytes = aligned_alloc(PAGE_BYTES, (size / PAGE_BYTES + 1) * PAGE_BYTES);
    require(self->bytes != NULL, "get memory");
    for (size_t i = 0; i < size; i++)
        self->bytes[i] = (uint8_t)(i % 251 + (size_t)self->rank);
    timer->call(self, NULL);
    const int sender = timer->call == exchange ? !self->rank : self->rank;
    for (size_t i = 0; i < size; i++)
        require(self->bytes[i] == i % 251 + (size_t)sender, "find what was sent");

    struct bench_result result;
    bench_timer_run(timer, &result, NULL);
    if (self->rank == 0)
        printf("{\"bytes\":%zu,\"medianUs\":%.4f}\n", size, result.median_us);
    free(self->bytes);
}

int main(int argc, char **argv)
{
    require(argc > 3, "run without a mode, a duration and sizes");
    static const uint8_t key[16];
    muster_comm self = {.sealer = EVP_CIPHER_CTX_new(), .opener = EVP_CIPHER_CTX_new()};
    require(EVP_EncryptInit_ex(self.sealer, EVP_aes_128_gcm(), NULL, key, NULL) &&
                EVP_DecryptInit_ex(self.opener, EVP_aes_128_gcm(), NULL, key, NULL),
            "set up AES");
    become_two(&self);
    const struct bench_timer timer = {&self, strtoll(argv[2], NULL, 10),
                                      strcmp(argv[1], "cipher") == 0 ? seal_and_open : exchange,
                                      &self};
    for (int i = 3; i < argc; i++)
        measure(&timer, strtoull(argv[i], NULL, 10));
    EVP_CIPHER_CTX_free(self.sealer);
    EVP_CIPHER_CTX_free(self.opener);
    int status = 0;
    return self.rank == 0 && (wait(&status) < 0 || status != 0);
}
