#include "client/link/memory_offer.h"

#include <errno.h>
#include <openssl/crypto.h>
#include <stdalign.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "client/link/memory_link.h"
#include "common/base/descriptor.h"
#include "common/base/text.h"
#include "common/net/socket.h"

/* The name shows in /proc/net/unix, so unrelated processes on this host may be in the queue too. */
enum {
    BACKLOG = 8
};

/* A message that holds a token, with room for exactly one descriptor. */
struct fd_message {
    char token[TOKEN_DIGITS];
    struct iovec part;
    alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
    struct msghdr message;
};

static void fd_message_init(struct fd_message *fd_message)
{
    *fd_message = (struct fd_message){
        .part = {fd_message->token, sizeof fd_message->token},
        .message = {.msg_iov = &fd_message->part,
                    .msg_iovlen = 1,
                    .msg_control = fd_message->control,
                    .msg_controllen = CMSG_LEN(sizeof(int))},
    };
}

/* The name gets a prefix of ours, so that a peer cannot direct us to another program's socket. */
static socklen_t address_for(const char *name, struct sockaddr_un *address)
{
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    text_append(address->sun_path + 1, sizeof address->sun_path - 1, "muster-%s", name);
    return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + strlen(address->sun_path + 1));
}

bool memory_offer_init(struct memory_offer *offer)
{
    struct sockaddr_un address;
    offer->listener = socket_new(AF_UNIX);
    if (offer->listener >= 0 && random_hex(offer->name, TOKEN_DIGITS) &&
        random_hex(offer->token, TOKEN_DIGITS) &&
        bind(offer->listener, (struct sockaddr *)&address, address_for(offer->name, &address)) ==
            0 &&
        listen(offer->listener, BACKLOG) == 0)
        return true;
    memory_offer_fini(offer);
    return false;
}

void memory_offer_fini(struct memory_offer *offer)
{
    descriptor_close(offer->listener);
    offer->listener = -1;
}

static bool send_segment(int socket, int segment, const char *token)
{
    struct fd_message fd_message;
    fd_message_init(&fd_message);
    memcpy(fd_message.token, token, sizeof fd_message.token);
    struct cmsghdr *rights = (struct cmsghdr *)fd_message.control;
    *rights = (struct cmsghdr){
        .cmsg_len = CMSG_LEN(sizeof segment), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    memcpy(CMSG_DATA(rights), &segment, sizeof segment);
    return sendmsg(socket, &fd_message.message, MSG_NOSIGNAL) == sizeof fd_message.token;
}

/* Makes the link if `is_agreed`. It closes the segment, and also the socket unless the link took
 * it. */
static struct link *link_from(int segment, int socket, unsigned side, bool is_agreed)
{
    struct link *link = is_agreed ? memory_link_new(segment, socket, side) : NULL;
    descriptor_close(segment);
    if (link == NULL)
        descriptor_close(socket);
    return link;
}

struct link *memory_offer_answer(const char *name, const char *token)
{
    if (strlen(name) != TOKEN_DIGITS || strlen(token) != TOKEN_DIGITS)
        return NULL;
    struct sockaddr_un address;
    const int socket = socket_new(AF_UNIX);
    const bool is_connected = socket >= 0 && connect(socket, (struct sockaddr *)&address,
                                                     address_for(name, &address)) == 0;
    const int segment = is_connected ? memory_segment_new() : -1;
    return link_from(segment, socket, 0, segment >= 0 && send_segment(socket, segment, token));
}

static int receive_segment(int socket, struct fd_message *fd_message)
{
    int segment = -1;
    fd_message_init(fd_message);
    descriptor_begin();
    if (recvmsg(socket, &fd_message->message, MSG_CMSG_CLOEXEC) > 0) {
        const struct cmsghdr *rights = CMSG_FIRSTHDR(&fd_message->message);
        if (rights != NULL && rights->cmsg_type == SCM_RIGHTS &&
            rights->cmsg_len == CMSG_LEN(sizeof segment))
            memcpy(&segment, CMSG_DATA(rights), sizeof segment);
    }
    return descriptor_end(segment);
}

struct link *memory_offer_collect(const struct memory_offer *offer)
{
    struct link *link = NULL;
    for (int i = 0; link == NULL && i <= BACKLOG; i++) {
        const int socket = socket_accept(offer->listener);
        if (socket < 0)
            break;
        struct fd_message fd_message;
        const int segment = receive_segment(socket, &fd_message);
        link = link_from(segment, socket, 1,
                         segment >= 0 && CRYPTO_memcmp(fd_message.token, offer->token,
                                                       sizeof fd_message.token) == 0);
    }
    return link;
}
