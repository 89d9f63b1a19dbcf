/* Fuzzes a whole scheduler, from HTTP/2 and gRPC's framing to its handlers, and its ops port.
 *
 * The input is a series of calls, separated by '~'. Each has a letter, a line "Service/Method
 * [header value]", and a body. The letter says how it is sent: j as JSON, p as protobuf, g in a
 * gRPC frame, r as the raw bytes of a gRPC body, x as raw HTTP/2, and o to the ops port. In a body,
 * '@' and a digit stand for a lease that an earlier call got. */
#include <arpa/inet.h>
#include <nghttp2/nghttp2.h>
#include <sys/un.h>
#include <unistd.h>

#include "common/base/random.h"
#include "common/base/text.h"
#include "common/net/socket.h"
#include "server/ops/ops_port.h"
#include "server/scheduler/rpc/metrics.h"
#include "server/scheduler/rpc/service.h"
#include "tests/fuzz/fuzz.h"

enum {
    TURNS = 4,
    MOST_CALLS = 24,
    /* The size of DATA frames. It is odd, so that they split the body at arbitrary places. */
    SPLIT_BYTES = 23
};

struct trial {
    struct event_base *loop;
    int caller;
    int ops_caller;
    uint32_t stream_id;
    char leases[10][TOKEN_DIGITS];
    size_t lease_count;
};

/* Connects *caller, and returns the listening socket. Binding no name picks a free abstract one. */
static int connect_pair(int *caller)
{
    struct sockaddr_un address = {AF_UNIX};
    socklen_t size = sizeof address;
    const int listener = socket_new(AF_UNIX);
    *caller = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0);
    REQUIRE(bind(listener, (void *)&address, sizeof(sa_family_t)) == 0 &&
            listen(listener, 1) == 0 && getsockname(listener, (void *)&address, &size) == 0 &&
            connect(*caller, (void *)&address, size) == 0);
    return listener;
}

static void add_frame(struct buffer *to, uint8_t type, uint8_t flags, uint32_t stream_id,
                      const void *payload, size_t size)
{
    const uint32_t start = htonl((uint32_t)size << 8 | type);
    const uint32_t stream = htonl(stream_id);
    REQUIRE(buffer_append(to, &start, 4) && buffer_append(to, &flags, 1) &&
            buffer_append(to, &stream, 4) && buffer_append(to, payload, size));
}

/* Encodes a header as an HPACK literal without indexing. */
static void add_header(struct buffer *to, const char *name, const char *value)
{
    const uint8_t sizes[] = {0, (uint8_t)strnlen(name, 126), (uint8_t)strnlen(value, 126)};
    REQUIRE(buffer_append(to, sizes, 2) && buffer_append(to, name, sizes[1]) &&
            buffer_append(to, sizes + 2, 1) && buffer_append(to, value, sizes[2]));
}

static void add_headers(struct buffer *to, uint32_t stream_id, char how, char *line)
{
    const char *method = strsep(&line, " ");
    const char *name = strsep(&line, " ");
    char path[128] = "";
    text_append(path, sizeof path, "/%s%s", method[0] == 'g' ? "" : "muster.v1.", method);
    struct buffer block = {0};
    add_header(&block, ":method", "POST");
    add_header(&block, ":scheme", "http");
    add_header(&block, ":authority", "localhost");
    add_header(&block, ":path", path);
    add_header(&block, "content-type",
               how == 'j'   ? "application/json"
               : how == 'p' ? "application/proto"
                            : "application/grpc");
    if (line != NULL)
        add_header(&block, name, line);
    add_frame(to, NGHTTP2_HEADERS, NGHTTP2_FLAG_END_HEADERS, stream_id, buffer_data(&block),
              buffer_size(&block));
    buffer_fini(&block);
}

static void add_body(struct trial *trial, struct buffer *to, char how, const char *body,
                     size_t size)
{
    struct buffer whole = {0};
    REQUIRE(buffer_append(&whole, "\0\0\0\0", how == 'g' ? 5 : 0));
    for (size_t i = 0; i < size; i++) {
        if (body[i] == '@' && i + 1 < size)
            REQUIRE(buffer_append(&whole, trial->leases[(uint8_t)(body[++i] - '0') % 10],
                                  TOKEN_DIGITS));
        else
            REQUIRE(buffer_append(&whole, body + i, 1));
    }
    if (how == 'g')
        memcpy(whole.memory + 1, &(uint32_t){htonl((uint32_t)buffer_size(&whole) - 5)}, 4);
    do {
        const size_t piece = MIN(buffer_size(&whole), SPLIT_BYTES);
        add_frame(to, NGHTTP2_DATA, piece == buffer_size(&whole) ? NGHTTP2_FLAG_END_STREAM : 0,
                  trial->stream_id, buffer_data(&whole), piece);
        buffer_consume(&whole, piece);
    } while (buffer_size(&whole) > 0);
    buffer_fini(&whole);
}

static void exchange(struct trial *trial, int fd, struct buffer *request)
{
    static const char mark[] = "{\"lease\":\"";
    static char answer[64 * KIB];
    send(fd, buffer_data(request), buffer_size(request), MSG_NOSIGNAL);
    buffer_fini(request);
    for (int turn = 0; turn < TURNS; turn++)
        event_base_loop(trial->loop, EVLOOP_NONBLOCK | EVLOOP_ONCE);
    const ssize_t got = recv(fd, answer, sizeof answer - TOKEN_DIGITS, 0);
    const char *lease = got > 0 ? memmem(answer, (size_t)got, mark, strlen(mark)) : NULL;
    if (lease != NULL)
        memcpy(trial->leases[trial->lease_count++ % 10], lease + strlen(mark), TOKEN_DIGITS);
}

static void make_call(struct trial *trial, char *call, size_t size)
{
    struct buffer request = {0};
    char *body = memchr(call, '\n', size);
    if (call[0] == 'x' || call[0] == 'o' || body == NULL || body == call) {
        REQUIRE(buffer_append(&request, call + 1, size - 1));
    } else {
        *body++ = '\0';
        add_headers(&request, trial->stream_id, call[0], call + 1);
        add_body(trial, &request, call[0], body, (size_t)(call + size - body));
        trial->stream_id += 2;
    }
    exchange(trial, call[0] == 'o' ? trial->ops_caller : trial->caller, &request);
}

static bool write_metrics(void *service, struct buffer *to)
{
    service_write_metrics(service, &(struct metrics_page){to});
    return true;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct trial trial = {.loop = loop_new(), .stream_id = 1};
    struct service *service;
    REQUIRE(service_new(trial.loop, &(struct service_options){0}, &service, NULL) == MUSTER_OK &&
            service_listen(service, connect_pair(&trial.caller), NULL, NULL) == MUSTER_OK);
    struct ops_port *port =
        ops_port_new(trial.loop, connect_pair(&trial.ops_caller), NULL, write_metrics, service);
    struct buffer preface = {0};
    REQUIRE(buffer_append(&preface, NGHTTP2_CLIENT_MAGIC, NGHTTP2_CLIENT_MAGIC_LEN));
    add_frame(&preface, NGHTTP2_SETTINGS, 0, 0, "", 0);
    exchange(&trial, trial.caller, &preface);

    char *text = fuzz_text(data, size);
    for (size_t start = 0, calls = 0; start < size && calls < MOST_CALLS; calls++) {
        const char *end = memchr(text + start, '~', size - start);
        const size_t length = end != NULL ? (size_t)(end - text) - start : size - start;
        if (length > 0)
            make_call(&trial, text + start, length);
        start += length + 1;
    }
    free(text);
    close(trial.caller);
    close(trial.ops_caller);
    ops_port_free(port);
    service_free(service);
    loop_free(trial.loop);
    return 0;
}
