/* One set of checks for every kind of link. */
#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "client/link/memory_link.h"
#include "client/link/memory_offer.h"
#include "client/link/socket_link.h"
#include "common/base/descriptor.h"
#include "common/net/socket.h"
#include "tests/support/stream_pair.h"
#include "tests/support/test_link.h"
#include "tests/support/unit.h"

enum kind {
    KIND_TEST,
    KIND_MEMORY,
    KIND_TCP,
    KIND_TLS,
    KIND_END
};
enum {
    TOTAL_BYTES = 3 * MIB
};

static uint64_t seed = 4;
static uint8_t sent[TOTAL_BYTES];
static uint8_t received[TOTAL_BYTES];

static int key_updates;

static void count_key_updates(int is_ours, int version UNUSED, int type, const void *message,
                              size_t size, SSL *ssl UNUSED, void *context UNUSED)
{
    key_updates += !is_ours && type == SSL3_RT_HANDSHAKE && size > 0 &&
                   *(const uint8_t *)message == SSL3_MT_KEY_UPDATE;
}

static void make_socket_pair(bool uses_tls, struct link *pair[2])
{
    struct stream *streams[2];
    stream_pair_new(uses_tls, SMALL_SEND_BUFFER, streams);
    /* A few records from a new key, so that the update happens mid-transfer. */
    if (uses_tls)
        SSL_set_msg_callback(streams[1]->ssl, count_key_updates);
    streams[0]->records_since_rekey = (1 << 23) - 20;
    pair[0] = socket_link_new(streams[0]);
    pair[1] = socket_link_new(streams[1]);
}

static void make_pair(enum kind kind, struct link *pair[2])
{
    struct memory_offer offer;
    if (kind == KIND_TEST) {
        test_link_pair(1000, &seed, pair);
    } else if (kind == KIND_MEMORY) {
        REQUIRE(memory_offer_init(&offer));
        pair[0] = memory_offer_answer(offer.name, offer.token);
        pair[1] = memory_offer_collect(&offer);
        memory_offer_fini(&offer);
    } else {
        make_socket_pair(kind == KIND_TLS, pair);
    }
    REQUIRE(pair[0] != NULL && pair[1] != NULL);
}

static void sleep_on(struct link *link, short events)
{
    struct pollfd polled[LIMIT_STRIPES];
    const size_t count = link->ops->arm(link, events, polled);
    CHECK(count == 0 || poll(polled, count, 60000) > 0);
    link->ops->disarm(link, polled, count);
}

static size_t any_size(size_t most)
{
    const size_t size = 1 + unit_random(&seed, 1U << unit_random(&seed, 20));
    return MIN(size, most);
}

static ssize_t read_some(struct link *link, size_t done)
{
    const size_t wanted = any_size(TOTAL_BYTES - done);
    if (unit_random(&seed, 2) == 0)
        return link->ops->receive(link, received + done, wanted);
    return link_receive_by_peeking(link, received + done, wanted);
}

static void bytes_arrive_in_order_however_they_are_cut(void)
{
    for (size_t i = 0; i < sizeof sent; i++)
        sent[i] = (uint8_t)unit_random(&seed, 256);
    for (enum kind kind = 0; kind < KIND_END; kind++) {
        struct link *pair[2];
        make_pair(kind, pair);
        memset(received, 0, sizeof received);
        for (size_t written = 0, read = 0; read < TOTAL_BYTES;) {
            ssize_t moved;
            if (unit_random(&seed, 2) == 0) {
                moved = read_some(pair[1], read);
                read += (size_t)moved;
            } else if (written < TOTAL_BYTES) {
                const size_t size = any_size(TOTAL_BYTES - written);
                const size_t head = unit_random(&seed, (uint32_t)MIN(size, 64) + 1);
                moved = pair[0]->ops->send(pair[0], sent + written, head, sent + written + head,
                                           size - head);
                written += (size_t)moved;
            } else {
                moved = pair[0]->ops->flush(pair[0]);
            }
            REQUIRE(moved >= 0);
        }
        CHECK(memcmp(sent, received, sizeof sent) == 0);
        link_free(pair[0]);
        link_free(pair[1]);
    }
}

static void what_was_sent_before_a_close_arrives_and_then_the_end(void)
{
    for (enum kind kind = 0; kind < KIND_END; kind++) {
        struct link *pair[2];
        make_pair(kind, pair);
        CHECK_NUMBER(pair[1]->ops->receive(pair[1], received, 1), 0);
        CHECK_NUMBER(pair[0]->ops->send(pair[0], NULL, 0, "x", 1), 1);
        CHECK_NUMBER(pair[0]->ops->flush(pair[0]), 1);
        link_free(pair[0]);

        size_t read = 0;
        for (ssize_t got; (got = pair[1]->ops->receive(pair[1], received + read, 8)) >= 0;
             read += (size_t)got) {
            if (got == 0)
                sleep_on(pair[1], POLLIN);
        }
        CHECK(read == 1 && received[0] == 'x');
        CHECK_CONTAINS(pair[1]->error.message, "closed");

        /* This process has the default action for SIGPIPE, so surviving is part of the check. */
        for (ssize_t taken; (taken = pair[1]->ops->send(pair[1], NULL, 0, sent, 1000)) >= 0;) {
            if (taken == 0)
                sleep_on(pair[1], POLLOUT);
        }
        link_free(pair[1]);
    }
}

static void a_sleeper_on_shared_memory_is_woken(void)
{
    struct link *pair[2];
    make_pair(KIND_MEMORY, pair);
    struct pollfd reader;
    CHECK(pair[1]->ops->arm(pair[1], POLLIN, &reader) == 1 && poll(&reader, 1, 0) == 0);
    while (pair[0]->ops->send(pair[0], NULL, 0, "x", 1) > 0)
        continue;
    CHECK_NUMBER(poll(&reader, 1, 0), 1);
    pair[1]->ops->disarm(pair[1], &reader, 1);

    struct pollfd writer;
    CHECK(pair[0]->ops->arm(pair[0], POLLOUT, &writer) == 1 && poll(&writer, 1, 0) == 0);
    CHECK_NUMBER(pair[1]->ops->receive(pair[1], received, 1), 1);
    CHECK_NUMBER(poll(&writer, 1, 0), 1);
    CHECK_NUMBER(pair[1]->ops->arm(pair[1], POLLIN, &reader), 0);
    link_free(pair[0]);
    link_free(pair[1]);
}

static void shared_memory_is_not_taken_on_trust(void)
{
    struct memory_offer offer;
    REQUIRE(memory_offer_init(&offer));
    struct link *stranger = memory_offer_answer(offer.name, "00000000000000000000000000000000");
    CHECK(stranger != NULL && memory_offer_collect(&offer) == NULL);
    link_free(stranger);
    memory_offer_fini(&offer);
    CHECK(memory_offer_answer(offer.name, offer.token) == NULL);

    const int sealed = memory_segment_new();
    const off_t size = lseek(sealed, 0, SEEK_END);
    const int unsealed = memfd_create("unsealed", MFD_ALLOW_SEALING);
    REQUIRE(ftruncate(unsealed, size) == 0);
    CHECK(memory_link_new(unsealed, -1, 0) == NULL);
    close(unsealed);

    /* The first slot gets the right stamp, and an end far beyond its size. */
    struct link *link = memory_link_new(sealed, -1, 0);
    uint32_t *words = mmap(NULL, (size_t)size, PROT_WRITE, MAP_SHARED, sealed, 0);
    REQUIRE(link != NULL && words != MAP_FAILED);
    for (size_t i = 0; i < (size_t)size / sizeof *words; i++)
        words[i] = i % 4 == 0 ? 1 : i % 4 == 2 ? UINT32_MAX : 0;
    CHECK_NUMBER(link->ops->receive(link, received, 1), -1);
    CHECK_CONTAINS(link->error.message, "corrupt");
    munmap(words, (size_t)size);
    link_free(link);
    descriptor_close(sealed);
}

static void tls_keys_are_updated_and_a_forged_record_ends_the_link(void)
{
    struct link *pair[2];
    make_pair(KIND_TLS, pair);
    key_updates = 0;
    for (int i = 0; i < 30; i++)
        CHECK_NUMBER(pair[0]->ops->send(pair[0], NULL, 0, "a", 1), 1);
    static const uint8_t forged[5 + 32] = {SSL3_RT_APPLICATION_DATA, 3, 3, 0, 32};
    CHECK_NUMBER(send(pair[0]->fd, forged, sizeof forged, 0), sizeof forged);

    size_t done = 0;
    for (ssize_t got; (got = pair[1]->ops->receive(pair[1], received, TOTAL_BYTES)) >= 0;
         done += (size_t)got) {
        if (got == 0)
            sleep_on(pair[1], POLLIN);
    }
    CHECK_NUMBER(done, 30);
    CHECK_NUMBER(key_updates, 1);
    CHECK_CONTAINS(pair[1]->error.message, "bad record mac");
    CHECK_NUMBER(pair[1]->ops->send(pair[1], NULL, 0, "a", 1), -1);
    CHECK_CONTAINS(pair[1]->error.message, "bad record mac");
    link_free(pair[0]);
    link_free(pair[1]);
}

/* Both ends send and read in a random order, so pages change hands in every way. */
static void traded_pages_never_hold_two_messages(void)
{
    struct link *pair[2];
    size_t written[2] = {0};
    size_t read[2] = {0};
    make_pair(KIND_MEMORY, pair);
    for (size_t i = 0; i < sizeof sent; i++)
        sent[i] = (uint8_t)unit_random(&seed, 256);
    for (int step = 0; step < 20000; step++) {
        const uint32_t side = unit_random(&seed, 2);
        struct link *link = pair[side];
        if (unit_random(&seed, 3) == 0) {
            const size_t at = written[side] % (TOTAL_BYTES / 2);
            written[side] += (size_t)link->ops->send(
                link, NULL, 0, sent + side * TOTAL_BYTES / 2 + at, any_size(TOTAL_BYTES / 2 - at));
        } else {
            const size_t at = read[side] % (TOTAL_BYTES / 2);
            const size_t got = (size_t)link->ops->receive(link, received, any_size(TOTAL_BYTES));
            REQUIRE(memcmp(received, sent + !side * TOTAL_BYTES / 2 + at, got) == 0);
            read[side] += got;
        }
    }
    CHECK(read[0] > TOTAL_BYTES && read[1] > TOTAL_BYTES);
    link_free(pair[0]);
    link_free(pair[1]);
}

UNIT_MAIN(CASE(tls_keys_are_updated_and_a_forged_record_ends_the_link),
          CASE(traded_pages_never_hold_two_messages),
          CASE(bytes_arrive_in_order_however_they_are_cut),
          CASE(what_was_sent_before_a_close_arrives_and_then_the_end),
          CASE(a_sleeper_on_shared_memory_is_woken), CASE(shared_memory_is_not_taken_on_trust))
