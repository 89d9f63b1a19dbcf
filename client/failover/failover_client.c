#include "client/failover/failover_client.h"

#include <string.h>
#include <time.h>

#include "common/base/clock.h"
#include "common/base/random.h"
#include "common/base/text.h"
#include "common/net/backoff.h"
#include "common/rpc/endpoint.h"

enum {
    LONGEST_PAUSE_MS = 60000
};

static muster_status add_server(struct failover_client *failover, const char *text, size_t size,
                                muster_error *error)
{
    char raw[2 * LIMIT_ADDRESS_BYTES] = "";
    char word[sizeof raw];
    text_append(raw, sizeof raw, "%.*s", (int)MIN(size, sizeof raw), text);
    text_trim(word, sizeof word, raw);
    if (failover->count == LIMIT_SERVERS)
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "there are more servers than the limit of %d", LIMIT_SERVERS);
    struct address *address = &failover->servers[failover->count++];
    if (rpc_endpoint_parse(word, SERVER_PORT, address, error) != MUSTER_OK)
        return error_wrap(error, MUSTER_INVALID_ARGUMENT, "the server is \"%.160s\"", word);
    return MUSTER_OK;
}

muster_status failover_client_init(struct failover_client *failover, const char *servers,
                                   const struct settings *settings, muster_error *error)
{
    *failover = (struct failover_client){
        .target = {.kind = IDENTITY_SERVER, .silent_host_ms = LIMIT_SERVER_SILENCE_MS},
    };
    muster_status status;
    do {
        const size_t size = strcspn(servers, ",");
        status = add_server(failover, servers, size, error);
        servers += size;
    } while (status == MUSTER_OK && *servers++ == ',');
    bool uses_tls = false;
    if (status == MUSTER_OK)
        status = settings_choose_tls(settings, &uses_tls, error);
    if (status != MUSTER_OK)
        return status;
    /* Start at a random server, so that clients with the same list spread over it. */
    if (random_fill(&failover->current, sizeof failover->current))
        failover->current %= failover->count;
    if (!uses_tls)
        return MUSTER_OK;
    TEXT_COPY(failover->target.server_name, settings_text(settings, SETTING_TLS_SERVER_NAME));
    return rpc_endpoint_load_credentials(settings_text(settings, SETTING_TLS_DIR),
                                         settings_text(settings, SETTING_TLS_CA),
                                         settings->values[SETTING_TLS_DIR].origin,
                                         &failover->source, &failover->target.credentials, error);
}

void failover_client_fini(struct failover_client *failover)
{
    credentials_release(failover->target.credentials);
}

/* Reloads the credentials, since a client may outlive its certificate. Files that are half replaced
 * are ignored. */
static void renew(struct failover_client *failover)
{
    struct credentials *fresh;
    if (failover->target.credentials != NULL &&
        credentials_load(&failover->source, &fresh, NULL) == MUSTER_OK) {
        credentials_release(failover->target.credentials);
        failover->target.credentials = fresh;
    }
}

static muster_status pause_until(const struct failover_client *failover, int64_t deadline_ms,
                                 muster_error *error)
{
    muster_status status = interruption_check(&failover->interruption, error);
    for (int64_t left_ms; status == MUSTER_OK && (left_ms = deadline_ms - clock_now_ms()) > 0;) {
        nanosleep(&(struct timespec){.tv_nsec = MIN(left_ms, INTERRUPTION_POLL_MS) * 1000000},
                  NULL);
        status = interruption_check(&failover->interruption, error);
    }
    return status;
}

/* Lengthens a pause by up to a quarter, so that clients that were refused together do not return
 * together. */
static int64_t add_jitter_ms(int64_t pause_ms)
{
    uint8_t share = 0;
    random_fill(&share, sizeof share);
    pause_ms = MIN(MAX(pause_ms, BACKOFF_FIRST_MS), LONGEST_PAUSE_MS);
    return pause_ms + pause_ms * share / 1024;
}

struct retry_state {
    int64_t turn_end_ms;
    /* When to give up on unreachable servers, or 0 while they answer. */
    int64_t outage_end_ms;
    size_t failures; /* How many tries in a row have failed. */
    struct backoff backoff;
};

/* Moves to the next server, and pauses once all have been tried. `cause` says why the current one
 * is of no use now. */
static muster_status try_next_server(struct failover_client *failover, struct retry_state *retry,
                                     const muster_error *cause, int64_t pause_ms,
                                     muster_error *error)
{
    const int64_t now_ms = clock_now_ms();
    const bool has_tried_all = ++retry->failures % failover->count == 0;
    if (retry->outage_end_ms == 0)
        retry->outage_end_ms = now_ms + failover->timeout_ms;
    failover->current = (failover->current + 1) % failover->count;
    if (has_tried_all && failover->fails_fast && pause_ms == 0)
        return error_copy(error, cause);
    if (now_ms >= retry->outage_end_ms)
        return error_blame(error, MUSTER_UNAVAILABLE, MUSTER_REASON_TIMEOUT, -1,
                           "gave up after %s: %s", text_duration(failover->timeout_ms).text,
                           cause->message);
    if (!has_tried_all)
        return MUSTER_OK;
    const int64_t backoff_ms = backoff_next_ms(&retry->backoff);
    pause_ms = pause_ms > 0 ? add_jitter_ms(pause_ms) : backoff_ms;
    const muster_status status =
        pause_until(failover, MIN(now_ms + pause_ms, retry->outage_end_ms), error);
    renew(failover);
    return status;
}

static muster_status await_turn(const struct failover_client *failover, struct retry_state *retry,
                                const struct call_attempt *call, muster_error *error)
{
    const int64_t now_ms = clock_now_ms();
    const int64_t pause_ms = add_jitter_ms(call->retry_after_ms);
    *retry = (struct retry_state){.turn_end_ms = retry->turn_end_ms};
    if (call->method->response != &muster__v1__model_part__descriptor &&
        (call->notes == NULL || call->verdict != VERDICT(EARLY)))
        return error_blame(error, MUSTER_ABORTED, MUSTER_REASON_LATE, -1, "%s", call->message);
    if (call->verdict == VERDICT(FINISHED))
        return error_blame(error, MUSTER_FAILED_PRECONDITION, MUSTER_REASON_FINISHED, -1, "%s",
                           call->message);
    if (now_ms >= retry->turn_end_ms)
        return error_blame(error, MUSTER_DEADLINE_EXCEEDED, MUSTER_REASON_TIMEOUT, -1,
                           "gave up after %s: %s", text_duration(failover->turn_timeout_ms).text,
                           call->message);
    return pause_until(failover, MIN(now_ms + pause_ms, retry->turn_end_ms), error);
}

muster_status failover_client_send(struct failover_client *failover, struct call_attempt *call,
                                   muster_error *error)
{
    struct retry_state retry = {.turn_end_ms = clock_now_ms() + failover->turn_timeout_ms};
    muster_status status = MUSTER_OK;
    renew(failover);
    while (status == MUSTER_OK) {
        muster_error cause;
        failover->target.target = failover->servers[failover->current];
        status = call_attempt_run(call, &failover->target, &failover->interruption, &cause);
        if (status == MUSTER_UNAVAILABLE) {
            status = try_next_server(failover, &retry, &cause, 0, error);
        } else if (status != MUSTER_OK) {
            error_copy(error, &cause);
        } else if (call->verdict == VERDICT(ACCEPTED)) {
            break;
        } else if (call->verdict == VERDICT(SAFE_MODE)) {
            error_set(&cause, MUSTER_UNAVAILABLE, "%s is in safe mode: %s",
                      address_format(&failover->target.target).text, call->message);
            status = try_next_server(failover, &retry, &cause, MAX(call->retry_after_ms, 1), error);
        } else {
            status = await_turn(failover, &retry, call, error);
        }
    }
    return status;
}
