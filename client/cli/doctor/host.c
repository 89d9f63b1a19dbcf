#include "client/cli/doctor/host.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/cli/doctor/findings.h"
#include "client/endpoint/own_address.h"
#include "client/endpoint/scheduler_endpoint.h"
#include "client/link/relay_dial.h"
#include "common/base/clock.h"
#include "common/base/descriptor.h"
#include "common/base/text.h"

enum {
    MOST_SKEW_MS = 5000
};

typedef Muster__V1__DescribeSchedulerResponse description;

static bool is_known_variable(const char *name)
{
    static const char *const launchers[] = {
        "MUSTER_LOCAL_RANK",    "MUSTER_LOCAL_SIZE",  "MUSTER_LAUNCH_RANK",
        "MUSTER_LAUNCH_SIZE",   "MUSTER_KEEP_GLOO",   "MUSTER_TORCH_PLACE",
        "MUSTER_RESTART_COUNT", LAUNCHER_ID_VARIABLE, RESTARTED_RUN_VARIABLE};
    /* A Kubernetes Service whose name starts with "muster" adds these to every pod. */
    bool is_known = strstr(name, "_PORT") != NULL || strstr(name, "_SERVICE_") != NULL;
    for (size_t i = 0; i < COUNT_OF(launchers); i++)
        is_known |= strcmp(name, launchers[i]) == 0;
    for (enum setting setting = 0; setting < SETTING_COUNT; setting++)
        is_known |= strcmp(name, setting_rows[setting].variable) == 0;
    return is_known;
}

static bool check_settings(struct doctor *doctor)
{
    const struct settings *settings = &doctor->settings;
    for (char **entry = environ; *entry != NULL; entry++) {
        char name[LIMIT_NAME_BYTES];
        TEXT_COPY(name, *entry);
        name[strcspn(name, "=")] = '\0';
        if (strncmp(name, "MUSTER_", strlen("MUSTER_")) == 0 && !is_known_variable(name))
            doctor_add_finding(
                doctor, OUTCOME_WARNING, "settings",
                "%s is no setting, and is ignored; `muster doctor --help` lists them", name);
    }
    muster_error error;
    bool uses_tls;
    if (!settings_has(settings, SETTING_SCHEDULER))
        doctor_add_finding(
            doctor, OUTCOME_FAILURE, "settings",
            "there is no scheduler to check: set MUSTER_SCHEDULER (--scheduler), or try "
            "this host alone with `muster run -n 2 -- muster doctor`");
    else if (settings_choose_tls(settings, &uses_tls, &error) != MUSTER_OK ||
             own_address_check(settings, &error) != MUSTER_OK)
        doctor_add_finding(doctor, OUTCOME_FAILURE, "settings", "%s", error.message);
    else
        doctor_add_finding(doctor, OUTCOME_OK, "settings", "all that are set are valid");
    return doctor->worst != OUTCOME_FAILURE;
}

static bool check_certificate(struct doctor *doctor)
{
    struct rpc_channel_options target;
    muster_error error;
    if (scheduler_endpoint_from_settings(&doctor->settings, &target, &error) != MUSTER_OK ||
        query_open(&doctor->query, &target, &error) != MUSTER_OK) {
        doctor_add_finding(doctor, OUTCOME_FAILURE, "certificate", "%s", error.message);
        credentials_release(target.credentials);
        return false;
    }
    const struct credentials *own = target.credentials;
    if (own == NULL)
        doctor_add_finding(
            doctor, OUTCOME_WARNING, "certificate",
            "there is none, so anyone who can reach the scheduler can join; make some with "
            "`muster certs init`");
    else if (credentials_check_life(own, &error) != MUSTER_OK)
        doctor_add_finding(doctor, OUTCOME_WARNING, "certificate", "%s", error.message);
    else
        doctor_add_finding(doctor, OUTCOME_OK, "certificate", "%s %s", own->source.directory,
                           validity_describe(&own->own_validity).text);
    scheduler_endpoint_choose_job(&doctor->settings, own != NULL ? own->own.job : "", doctor->job,
                                  NULL);
    credentials_release(target.credentials);
    return true;
}

static void check_clock(struct doctor *doctor, int64_t skew_ms, int64_t doubt_ms)
{
    if (llabs(skew_ms) <= MOST_SKEW_MS + doubt_ms)
        doctor_add_finding(doctor, OUTCOME_OK, "clock", "within %s of the scheduler's",
                           text_duration(llabs(skew_ms) + doubt_ms).text);
    else
        doctor_add_finding(doctor, OUTCOME_WARNING, "clock",
                           "%s %s the scheduler's; timeouts do not mind, but one side may refuse a "
                           "certificate that is new or near its end, so run NTP on both",
                           text_duration(llabs(skew_ms)).text, skew_ms > 0 ? "ahead of" : "behind");
}

/* The first call pays for the handshake, so the second is timed. */
static const description *check_scheduler(struct doctor *doctor)
{
    const Muster__V1__DescribeSchedulerRequest request =
        MUSTER__V1__DESCRIBE_SCHEDULER_REQUEST__INIT;
    const char *address = settings_text(&doctor->settings, SETTING_SCHEDULER);
    void *response = NULL;
    muster_error error;
    muster_status status = MUSTER_OK;
    int64_t asked_ns = 0;
    for (int i = 0; i < 2 && status == MUSTER_OK; i++) {
        asked_ns = clock_now_ns();
        status = query_call(&doctor->query, &method_describe_scheduler, &request.base, &response,
                            &error);
    }
    const int64_t trip_ns = clock_now_ns() - asked_ns;
    if (status != MUSTER_OK) {
        doctor_add_finding(
            doctor, OUTCOME_FAILURE, "scheduler", "%s%s", error.message,
            status == MUSTER_UNAVAILABLE || status == MUSTER_DEADLINE_EXCEEDED
                ? "; check the name, that `musterd scheduler` listens there and not only "
                  "on its loopback, and that no firewall is in the way"
                : "");
        return NULL;
    }
    const description *found = response;
    /* The scheduler's policy may confine a certificate that names no job itself. */
    if (found->caller_job[0] != '\0')
        scheduler_endpoint_choose_job(&doctor->settings, found->caller_job, doctor->job, NULL);
    doctor_add_finding(
        doctor, OUTCOME_OK, "scheduler", "%s answers in %.1f ms, release %s, %s; we are %s",
        address, (double)trip_ns / 1e6, found->version,
        found->keeps_state ? "with --state" : "without --state", found->caller_identity);
    const int64_t doubt_ms = trip_ns / 2000000 + 1;
    const int64_t now_ms = clock_now_ms() + clock_calendar_offset_ms();
    check_clock(doctor, now_ms - doubt_ms - MIN(MAX(found->time_ms, 0), INT64_MAX / 2), doubt_ms);
    return found;
}

const Muster__V1__Job *doctor_find_run(struct doctor *doctor, muster_error *error)
{
    Muster__V1__ListNodesRequest request = MUSTER__V1__LIST_NODES_REQUEST__INIT;
    request.job = doctor->job;
    void *response;
    return query_call(&doctor->query, &method_list_nodes, &request.base, &response, error) ==
                   MUSTER_OK
               ? response
               : NULL;
}

static void explain_closed_port(struct doctor *doctor, const muster_error *error)
{
    const bool is_taken =
        error->os_errno == EADDRINUSE || error->status == MUSTER_RESOURCE_EXHAUSTED;
    const Muster__V1__Job *run = is_taken ? doctor_find_run(doctor, NULL) : NULL;
    if (run != NULL && !job_has_ended(run->state) && !run_id_is_doctors(run->run_id))
        doctor_add_finding(doctor, OUTCOME_WARNING, "peer port",
                           "%s; job \"%s\" is running, and may have it", error->message,
                           doctor->job);
    else
        doctor_add_finding(doctor, OUTCOME_FAILURE, "peer port", "%s", error->message);
}

static void check_peer_port(struct doctor *doctor, const description *scheduler)
{
    const struct address *route = rpc_channel_local_address(doctor->query.channel);
    struct own_address own;
    muster_error error;
    int listener;
    if (own_address_listen(&doctor->settings, route, &listener, &own, &error) != MUSTER_OK) {
        explain_closed_port(doctor, &error);
        return;
    }
    descriptor_close(listener);
    struct address seen;
    struct socket_addresses found;
    const char *host = own.advertised.host;
    const bool is_guessed = own.inbound == MUSTER__V1__INBOUND__INBOUND_UNSPECIFIED;
    if (own.inbound == MUSTER__V1__INBOUND__INBOUND_NONE)
        doctor_add_finding(doctor, OUTCOME_OK, "peer port", "this host only dials out");
    else if (address_resolve(&own.advertised, &found, &error) != MUSTER_OK)
        doctor_add_finding(doctor, OUTCOME_WARNING, "peer port",
                           "%s; peers must be able to, since it is MUSTER_ADVERTISE",
                           error.message);
    else if (is_guessed && strcmp(host, route->host) == 0 &&
             address_parse(scheduler->caller_address, ADDRESS_DIAL, &seen, NULL) == MUSTER_OK &&
             strcmp(seen.host, host) != 0)
        doctor_add_finding(
            doctor, OUTCOME_WARNING, "peer port",
            "peers will dial %s, but the scheduler sees this host as %s; if they are on "
            "the far side of that NAT or proxy, set MUSTER_ADVERTISE or MUSTER_DIAL_ONLY",
            host, seen.host);
    else
        doctor_add_finding(doctor, OUTCOME_OK, "peer port", "peers will dial %s%s",
                           settings_has(&doctor->settings, SETTING_LISTEN)
                               ? address_format(&own.advertised).text
                               : host,
                           address_is_loopback(host) ? ", which only those on this host can" : "");
}

static void on_greeted(void *context, int fd, const muster_error *error)
{
    struct doctor *doctor = context;
    if (fd >= 0)
        doctor_add_finding(doctor, OUTCOME_OK, "relay", "it answers");
    else
        doctor_add_finding(doctor, OUTCOME_WARNING, "relay",
                           "%s; open that port, or give the scheduler --relay-advertise",
                           error->message);
    descriptor_close(fd);
    event_base_loopbreak(doctor->query.loop);
}

static void check_relay(struct doctor *doctor, const description *scheduler)
{
    if (scheduler->relay_address[0] == '\0') {
        if (settings_number(&doctor->settings, SETTING_DIAL_ONLY))
            doctor_add_finding(
                doctor, OUTCOME_WARNING, "relay",
                "there is none, so this host cannot talk to another that only dials out; "
                "give the scheduler --relay-listen");
        return;
    }
    struct address address;
    struct relay_dial *visit = NULL;
    muster_error error;
    if (relay_dial_locate(scheduler->relay_address,
                          settings_text(&doctor->settings, SETTING_SCHEDULER), &address,
                          &error) == MUSTER_OK) {
        error_no_memory(&error);
        visit = relay_dial_new(doctor->query.loop, &address, NULL, on_greeted, doctor);
    }
    if (visit != NULL)
        event_base_dispatch(doctor->query.loop);
    else
        doctor_add_finding(doctor, OUTCOME_FAILURE, "relay", "%s", error.message);
    relay_dial_free(visit);
}

bool doctor_check_host(struct doctor *doctor)
{
    const description *scheduler =
        check_settings(doctor) && check_certificate(doctor) ? check_scheduler(doctor) : NULL;
    if (scheduler == NULL)
        return false;
    check_peer_port(doctor, scheduler);
    check_relay(doctor, scheduler);
    return true;
}
