#include "client/failover/courier.h"

#include <string.h>
#include <time.h>

#include "common/base/clock.h"
#include "common/base/random.h"
#include "common/base/text.h"
#include "common/net/backoff.h"

enum {
    LONGEST_PAUSE_MS = 60000
};

static muster_status add_server(struct courier *courier, const char *text, size_t size,
                                muster_error *error)
{
    char raw[2 * LIMIT_ADDRESS_BYTES] = "";
    char word[sizeof raw];
    text_append(raw, sizeof raw, "%.*s", (int)MIN(size, sizeof raw), text);
    text_trim(word, sizeof word, raw);
    if (courier->count == LIMIT_SERVERS)
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "there are more servers than the limit of %d", LIMIT_SERVERS);
    struct address *address = &courier->servers[courier->count++];
    if (address_parse(word, ADDRESS_DIAL, address, error) != MUSTER_OK)
        return error_wrap(error, MUSTER_INVALID_ARGUMENT, "the server is \"%.160s\"", word);
    if (address->port < 0)
        address->port = address->last_port = SERVER_PORT;
    return MUSTER_OK;
}

muster_status courier_init(struct courier *courier, const char *servers,
                           const struct settings *settings, muster_error *error)
{
    *courier = (struct courier){
        .target = {.kind = IDENTITY_SERVER, .silent_host_ms = LIMIT_SERVER_SILENCE_MS},
        .source = {.side = TLS_CLIENT},
    };
    muster_status status;
    do {
        const size_t size = strcspn(servers, ",");
        status = add_server(courier, servers, size, error);
        servers += size;
    } while (status == MUSTER_OK && *servers++ == ',');
    bool uses_tls = false;
    if (status == MUSTER_OK)
        status = settings_choose_tls(settings, &uses_tls, error);
    if (status != MUSTER_OK)
        return status;
    /* So that clients with the same list spread over it. */
    if (random_fill(&courier->current, sizeof courier->current))
        courier->current %= courier->count;
    if (!uses_tls)
        return MUSTER_OK;
    TEXT_COPY(courier->target.server_name, settings_text(settings, SETTING_TLS_SERVER_NAME));
    TEXT_COPY(courier->source.directory, settings_text(settings, SETTING_TLS_DIR));
    TEXT_COPY(courier->source.fallback_ca, settings_text(settings, SETTING_TLS_CA));
    status = credentials_load(&courier->source, &courier->target.credentials, error);
    return status == MUSTER_OK
               ? status
               : error_wrap(error, status, "%s", settings->values[SETTING_TLS_DIR].origin);
}

void courier_fini(struct courier *courier)
{
    credentials_release(courier->target.credentials);
}

/* A client outlives its certificate. Files that are half replaced are passed over. */
static void renew(struct courier *courier)
{
    struct credentials *fresh;
    if (courier->target.credentials != NULL &&
        credentials_load(&courier->source, &fresh, NULL) == MUSTER_OK) {
        credentials_release(courier->target.credentials);
        courier->target.credentials = fresh;
    }
}

static muster_status pause_until(const struct courier *courier, int64_t deadline_ms,
                                 muster_error *error)
{
    muster_status status = interruption_check(&courier->interruption, error);
    for (int64_t left_ms; status == MUSTER_OK && (left_ms = deadline_ms - clock_now_ms()) > 0;) {
        nanosleep(&(struct timespec){.tv_nsec = MIN(left_ms, INTERRUPTION_POLL_MS) * 1000000},
                  NULL);
        status = interruption_check(&courier->interruption, error);
    }
    return status;
}

/* Up to a quarter more, so that those who were turned away together do not return together. */
static int64_t spread_ms(int64_t pause_ms)
{
    uint8_t share = 0;
    random_fill(&share, sizeof share);
    pause_ms = MIN(MAX(pause_ms, BACKOFF_FIRST_MS), LONGEST_PAUSE_MS);
    return pause_ms + pause_ms * share / 1024;
}

struct patience {
    int64_t turn_end_ms;
    int64_t trouble_end_ms; /* 0 while servers answer. */
    size_t failures;        /* In a row. */
    struct backoff backoff;
};

/* `cause` says why this server is of no use now. */
static muster_status move_on(struct courier *courier, struct patience *patience,
                             const muster_error *cause, int64_t pause_ms, muster_error *error)
{
    const int64_t now_ms = clock_now_ms();
    const bool has_tried_all = ++patience->failures % courier->count == 0;
    if (patience->trouble_end_ms == 0)
        patience->trouble_end_ms = now_ms + courier->timeout_ms;
    courier->current = (courier->current + 1) % courier->count;
    if (has_tried_all && courier->is_hasty && pause_ms == 0)
        return error_copy(error, cause);
    if (now_ms >= patience->trouble_end_ms)
        return error_blame(error, MUSTER_UNAVAILABLE, MUSTER_REASON_TIMEOUT, -1,
                           "gave up after %s: %s", text_duration(courier->timeout_ms).text,
                           cause->message);
    if (!has_tried_all)
        return MUSTER_OK;
    const int64_t backoff_ms = backoff_next_ms(&patience->backoff);
    pause_ms = pause_ms > 0 ? spread_ms(pause_ms) : backoff_ms;
    const muster_status status =
        pause_until(courier, MIN(now_ms + pause_ms, patience->trouble_end_ms), error);
    renew(courier);
    return status;
}

static muster_status await_turn(const struct courier *courier, struct patience *patience,
                                const struct trip *trip, muster_error *error)
{
    const int64_t now_ms = clock_now_ms();
    const int64_t pause_ms = spread_ms(trip->retry_after_ms);
    *patience = (struct patience){patience->turn_end_ms};
    if (trip->method->response != &muster__v1__model_part__descriptor &&
        (trip->notes == NULL || trip->verdict != VERDICT(EARLY)))
        return error_blame(error, MUSTER_ABORTED, MUSTER_REASON_LATE, -1, "%s", trip->message);
    if (trip->verdict == VERDICT(FINISHED))
        return error_blame(error, MUSTER_FAILED_PRECONDITION, MUSTER_REASON_FINISHED, -1, "%s",
                           trip->message);
    if (now_ms >= patience->turn_end_ms)
        return error_blame(error, MUSTER_DEADLINE_EXCEEDED, MUSTER_REASON_TIMEOUT, -1,
                           "gave up after %s: %s", text_duration(courier->turn_timeout_ms).text,
                           trip->message);
    return pause_until(courier, MIN(now_ms + pause_ms, patience->turn_end_ms), error);
}

muster_status courier_send(struct courier *courier, struct trip *trip, muster_error *error)
{
    struct patience patience = {clock_now_ms() + courier->turn_timeout_ms};
    muster_status status = MUSTER_OK;
    renew(courier);
    while (status == MUSTER_OK) {
        muster_error cause;
        courier->target.target = courier->servers[courier->current];
        status = trip_make(trip, &courier->target, &courier->interruption, &cause);
        if (status == MUSTER_UNAVAILABLE) {
            status = move_on(courier, &patience, &cause, 0, error);
        } else if (status != MUSTER_OK) {
            error_copy(error, &cause);
        } else if (trip->verdict == VERDICT(ACCEPTED)) {
            break;
        } else if (trip->verdict == VERDICT(SAFE_MODE)) {
            error_set(&cause, MUSTER_UNAVAILABLE, "%s is in safe mode: %s",
                      address_format(&courier->target.target).text, trip->message);
            status = move_on(courier, &patience, &cause, MAX(trip->retry_after_ms, 1), error);
        } else {
            status = await_turn(courier, &patience, trip, error);
        }
    }
    return status;
}
