#include "client/cli/certs/certs.h"

#include <stdio.h>
#include <stdlib.h>

#include "certs/authority.h"
#include "client/cli/certs/certs_secret.h"
#include "client/cli/certs/certs_show.h"
#include "common/base/file.h"
#include "common/base/parse.h"
#include "common/base/text.h"
#include "common/config/flags.h"

static const char days_help[] = "how long certificates are valid (default 365)";

static muster_status read_days(const char *text, int *days, muster_error *error)
{
    int64_t value = LEAF_DAYS;
    if (text != NULL && parse_integer(text, 1, AUTHORITY_DAYS, &value, error) != MUSTER_OK)
        return error_wrap(error, MUSTER_INVALID_ARGUMENT, "--days is \"%.40s\"", text);
    *days = (int)value;
    return MUSTER_OK;
}

static int conclude(const struct command_line *line, muster_status status,
                    const muster_error *error, const char *written)
{
    if (status == MUSTER_INVALID_ARGUMENT)
        return flags_refuse(line, error);
    if (status != MUSTER_OK) {
        fprintf(stderr, "%s: %s\n", line->command, error->message);
        return EXIT_FAILURE;
    }
    struct path shown;
    text_escape(shown.text, sizeof shown.text, path_join(line->operands[0], written).text);
    printf("wrote %s\n", shown.text);
    return EXIT_SUCCESS;
}

static int parse(struct command_line *line, int argc, char **argv)
{
    line->most_operands = line->least_operands;
    const int early_exit = flags_parse(line, argc, argv);
    if (early_exit >= 0 || line->operands[0][0] != '\0')
        return early_exit;
    muster_error error;
    error_set(&error, MUSTER_INVALID_ARGUMENT, "DIR is empty");
    return flags_refuse(line, &error);
}

static int run_init(int argc, char **argv)
{
    const char *hosts[FLAG_REPEATS];
    size_t host_count = 0;
    const char *days_text = NULL;
    const struct flag flags[] = {
        {"host", "NAME", "a name or IP address by which nodes dial the daemons", hosts,
         &host_count},
        {"days", "N", days_help, &days_text},
    };
    struct command_line line = {
        .command = "muster certs init",
        .arguments = "DIR [--host NAME]...",
        .summary =
            "Makes an authority in DIR/ca, and DIR/scheduler, DIR/server, DIR/admin and DIR/node.\n"
            "The daemons' certificates are valid for localhost too. Keep DIR/ca off the cluster.",
        .flags = flags,
        .flag_count = COUNT_OF(flags),
        .least_operands = 1,
    };
    const int early_exit = parse(&line, argc, argv);
    if (early_exit >= 0)
        return early_exit;

    muster_error error;
    int days;
    muster_status status = read_days(days_text, &days, &error);
    if (status == MUSTER_OK)
        status = authority_create(line.operands[0], hosts, host_count, days, &error);
    return conclude(&line, status, &error, "{ca,scheduler,server,admin,node}");
}

static muster_status read_kind(const char *text, struct issuance *issuance, muster_error *error)
{
    int kind;
    if (parse_choice(text != NULL ? text : "", identity_kind_names, &kind, error) != MUSTER_OK)
        return text != NULL
                   ? error_wrap(error, MUSTER_INVALID_ARGUMENT, "--kind is \"%.40s\"", text)
                   : error_wrap(error, MUSTER_INVALID_ARGUMENT, "--kind is missing");
    issuance->kind = (enum identity_kind)kind;
    return MUSTER_OK;
}

static int run_issue(int argc, char **argv)
{
    const char *hosts[FLAG_REPEATS];
    const char *kind = NULL;
    const char *days = NULL;
    struct issuance issuance = {.hosts = hosts};
    const struct flag flags[] = {
        {"kind", "KIND", "scheduler, server, admin, node or client", &kind},
        {"job", "JOB", "confine it to this job", &issuance.job},
        {"host", "NAME", "a name or IP address by which it is dialled", hosts,
         &issuance.host_count},
        {"csr", "FILE", "certify the key in this request instead of making one",
         &issuance.request_path},
        {"days", "N", days_help, &days},
    };
    struct command_line line = {
        .command = "muster certs issue",
        .arguments = "DIR NAME --kind KIND [--job JOB] [--host NAME]... [--csr FILE]",
        .summary = "Writes DIR/NAME, signed by the authority in DIR/ca.",
        .flags = flags,
        .flag_count = COUNT_OF(flags),
        .least_operands = 2,
    };
    const int early_exit = parse(&line, argc, argv);
    if (early_exit >= 0)
        return early_exit;

    muster_error error;
    issuance.name = line.operands[1];
    muster_status status = read_kind(kind, &issuance, &error);
    if (status == MUSTER_OK)
        status = read_days(days, &issuance.days, &error);
    if (status == MUSTER_OK)
        status = authority_issue(line.operands[0], &issuance, &error);
    return conclude(&line, status, &error, issuance.name);
}

static int run_request(int argc, char **argv)
{
    struct command_line line = {
        .command = "muster certs request",
        .arguments = "DIR NAME",
        .summary = "Writes a key and a request, DIR/NAME/tls.key and tls.csr. Send "
                   "the request to whoever has\n"
                   "the authority, for `muster certs issue --csr`; put the two files "
                   "they return beside the key.",
        .least_operands = 2,
    };
    const int early_exit = parse(&line, argc, argv);
    if (early_exit >= 0)
        return early_exit;
    muster_error error;
    return conclude(&line, authority_request(line.operands[0], line.operands[1], &error), &error,
                    line.operands[1]);
}

static int run_renew(int argc, char **argv)
{
    const char *days = NULL;
    const char *new_key = NULL;
    struct renewal renewal = {0};
    const struct flag flags[] = {
        {"new-key", NULL, "replace the key too", &new_key},
        {"csr", "FILE", "certify the key in this request instead", &renewal.request_path},
        {"days", "N", "how long it is valid (default: as long as the last was)", &days},
    };
    struct command_line line = {
        .command = "muster certs renew",
        .arguments = "DIR NAME [--new-key | --csr FILE]",
        .summary = "Replaces DIR/NAME/tls.crt with a fresh one for the same identity and hosts. "
                   "The old one\n"
                   "stays valid. Running programs take the new one once it is in their directory.",
        .flags = flags,
        .flag_count = COUNT_OF(flags),
        .least_operands = 2,
    };
    const int early_exit = parse(&line, argc, argv);
    if (early_exit >= 0)
        return early_exit;

    muster_error error;
    renewal.name = line.operands[1];
    renewal.makes_key = new_key != NULL;
    muster_status status = days != NULL ? read_days(days, &renewal.days, &error) : MUSTER_OK;
    if (status == MUSTER_OK && renewal.makes_key && renewal.request_path != NULL)
        status = error_set(&error, MUSTER_INVALID_ARGUMENT, "give --new-key or --csr, not both");
    if (status == MUSTER_OK)
        status = authority_renew(line.operands[0], &renewal, &error);
    return conclude(&line, status, &error, renewal.name);
}

static int run_revoke(int argc, char **argv)
{
    const char *superseded = NULL;
    const struct flag flags[] = {
        {"superseded", NULL, "spare the one that is in DIR/NAME now", &superseded}};
    struct command_line line = {
        .command = "muster certs revoke",
        .arguments = "DIR NAME [--superseded]",
        .summary = "Revokes every certificate that NAME was given, in DIR/ca/ca.crl and its copies "
                   "in DIR.\n"
                   "Once a scheduler's directory has that file, it disconnects them and evicts "
                   "their nodes.",
        .flags = flags,
        .flag_count = COUNT_OF(flags),
        .least_operands = 2,
    };
    const int early_exit = parse(&line, argc, argv);
    if (early_exit >= 0)
        return early_exit;

    muster_error error;
    int count;
    const muster_status status =
        authority_revoke(line.operands[0], line.operands[1], superseded != NULL, &count, &error);
    if (status == MUSTER_OK)
        printf("revoked %d more certificate%s of %s; this takes effect where ca.crl is copied\n",
               count, count == 1 ? "" : "s", line.operands[1]);
    return conclude(&line, status, &error, "*/ca.crl");
}

int command_certs(int argc, char **argv)
{
    static const struct subcommand subcommands[] = {
        {"init", "make an authority, and one certificate of each usual kind", run_init},
        {"issue", "make another certificate", run_issue},
        {"request", "make a key and a request, for those who keep their own key", run_request},
        {"renew", "give an identity a fresh certificate", run_renew},
        {"revoke", "shut an identity out", run_revoke},
        {"show", "say whose a certificate is, and whether it is valid", command_certs_show},
        {"secret", "print one as a Kubernetes Secret", command_certs_secret},
    };
    return flags_dispatch("muster certs", subcommands, COUNT_OF(subcommands), argc, argv);
}
