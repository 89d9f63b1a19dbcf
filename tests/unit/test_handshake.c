/* The handshake: which diallers get a link, and which carrier it has. */
#include <string.h>
#include <sys/socket.h>

#include "client/link/handshake.h"
#include "common/net/listener.h"
#include "common/net/socket.h"
#include "tests/support/unit.h"

struct side {
    SSL_CTX *tls;
    char fingerprint[FINGERPRINT_DIGITS + 1];
    struct link_params params;
    struct handshake *handshake;
    bool was_greeted;
    bool is_done;
    struct link *link;
    muster_error error;
};

static struct event_base *loop;
static struct side dialler;
static struct side acceptor;

static void on_done(void *context, enum handshake_outcome outcome, struct link *link,
                    const muster_error *error)
{
    struct side *side = context;
    CHECK((outcome == HANDSHAKE_LINKED) == (link != NULL));
    side->is_done = true;
    side->link = link;
    side->error = *error;
    handshake_free(side->handshake);
}

static void on_hello(void *context UNUSED, const struct hello_info *hello_info)
{
    acceptor.was_greeted = true;
    CHECK_TEXT(hello_info->communicator_key, "secret");
    CHECK(hello_info->from_rank == 0 && hello_info->to_rank == 1);
    handshake_admit(acceptor.handshake, &acceptor.params);
}

static void on_accepted(void *context UNUSED, int fd)
{
    acceptor.handshake = handshake_accept(
        loop, acceptor.tls, fd, &(struct handshake_callbacks){on_hello, on_done, &acceptor});
}

static void begin(bool wants_plaintext, bool may_share_memory)
{
    loop = loop_new();
    dialler = (struct side){
        .params = {"secret", acceptor.fingerprint, 0, 1, wants_plaintext, may_share_memory}};
    acceptor = (struct side){
        .params = {"secret", dialler.fingerprint, 1, 0, wants_plaintext, may_share_memory}};
    REQUIRE(tls_context_pinned(&dialler.tls, dialler.fingerprint, NULL) == MUSTER_OK);
    REQUIRE(tls_context_pinned(&acceptor.tls, acceptor.fingerprint, NULL) == MUSTER_OK);
}

/* Returns the address family of the links' sockets, or 0 if there are no links. */
static int shake(void)
{
    int fd;
    REQUIRE(socket_listen(&(struct address){"127.0.0.1"}, &fd, NULL) == MUSTER_OK);
    const struct address address = socket_local_address(fd);
    struct listener *listener = listener_new(loop, fd, LISTENER_FEW, NULL, on_accepted, NULL);
    dialler.handshake = handshake_dial(loop, dialler.tls, &address, &dialler.params,
                                       &(struct handshake_callbacks){NULL, on_done, &dialler});
    while (!dialler.is_done || !acceptor.is_done)
        event_base_loop(loop, EVLOOP_ONCE);

    int family = 0;
    CHECK((dialler.link == NULL) == (acceptor.link == NULL));
    if (dialler.link != NULL && acceptor.link != NULL) {
        char byte = 0;
        CHECK_NUMBER(dialler.link->ops->send(dialler.link, NULL, 0, "x", 1), 1);
        while (acceptor.link->ops->receive(acceptor.link, &byte, 1) == 0)
            continue;
        CHECK_NUMBER(byte, 'x');
        getsockopt(dialler.link->fd, SOL_SOCKET, SO_DOMAIN, &family, &(socklen_t){sizeof family});
    }
    link_free(dialler.link);
    link_free(acceptor.link);
    SSL_CTX_free(dialler.tls);
    SSL_CTX_free(acceptor.tls);
    listener_free(listener);
    loop_free(loop);
    return family;
}

static void memory_is_shared_only_if_both_may(void)
{
    begin(false, true);
    CHECK_NUMBER(shake(), AF_UNIX);
    begin(false, true);
    acceptor.params.may_share_memory = false;
    CHECK_NUMBER(shake(), AF_INET);
    begin(true, false);
    CHECK_NUMBER(shake(), AF_INET);
}

static void an_acceptor_with_another_key_never_hears_the_secret(void)
{
    begin(false, false);
    dialler.params.peer_fingerprint = dialler.fingerprint;
    CHECK_NUMBER(shake(), 0);
    CHECK_CONTAINS(dialler.error.message, "does not have that node's key");
    CHECK(!acceptor.was_greeted);
}

static void the_secret_alone_does_not_admit_a_dialler(void)
{
    begin(false, false);
    acceptor.params.peer_fingerprint = acceptor.fingerprint;
    CHECK_NUMBER(shake(), 0);
    CHECK_CONTAINS(dialler.error.message, "does not have the key of the rank");
}

static void one_side_cannot_turn_encryption_off(void)
{
    begin(false, false);
    dialler.params.wants_plaintext = true;
    CHECK_NUMBER(shake(), 0);
    CHECK_CONTAINS(dialler.error.message, "plaintext");
}

UNIT_MAIN(CASE(memory_is_shared_only_if_both_may),
          CASE(an_acceptor_with_another_key_never_hears_the_secret),
          CASE(the_secret_alone_does_not_admit_a_dialler),
          CASE(one_side_cannot_turn_encryption_off))
