#include "client/link/link.h"

#include <string.h>

ssize_t link_receive_by_peeking(struct link *link, void *data, size_t size)
{
    const uint8_t *lent;
    const ssize_t available = link->ops->peek(link, size, &lent);
    if (available <= 0)
        return available;
    size = MIN(size, (size_t)available);
    memcpy(data, lent, size);
    link->ops->release(link, size);
    return (ssize_t)size;
}

size_t link_list_sockets(const struct link *link, int sockets[LIMIT_STRIPES])
{
    if (link->stripe_limit != 0)
        return link->ops->list_sockets(link, sockets);
    sockets[0] = link->fd;
    return 1;
}

void link_free(struct link *link)
{
    if (link != NULL)
        link->ops->free(link);
}
