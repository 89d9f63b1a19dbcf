#include "client/cli/doctor/command.h"

#include <stdio.h>
#include <stdlib.h>

#include "client/cli/doctor/cipher.h"
#include "client/cli/doctor/doctor.h"
#include "client/cli/doctor/findings.h"
#include "client/cli/doctor/host.h"
#include "client/cli/doctor/peers.h"
#include "common/config/flags.h"
#include "common/config/launchers.h"

/* Exports the flags as variables, since the library, which makes the node, reads only those. */
static bool export_flags(const struct settings *settings)
{
    bool uses_tls = true;
    settings_choose_tls(settings, &uses_tls, NULL);
    bool is_set =
        unsetenv(setting_rows[uses_tls ? SETTING_INSECURE : SETTING_TLS_DIR].variable) == 0;
    for (enum setting setting = 0; setting < SETTING_COUNT; setting++) {
        if (settings->values[setting].source == SOURCE_OPTION)
            is_set &=
                setenv(setting_rows[setting].variable, settings_text(settings, setting), 1) == 0;
    }
    return is_set;
}

static void examine(struct doctor *doctor, bool stays_alone)
{
    muster_error error;
    if (settings_read_launchers(&doctor->settings, &error) != MUSTER_OK) {
        doctor_add_finding(doctor, OUTCOME_FAILURE, "settings", "%s", error.message);
        return;
    }
    const bool has_scheduler = doctor_check_host(doctor);
    doctor_check_cipher(doctor);
    if (!has_scheduler || doctor->worst == OUTCOME_FAILURE || stays_alone ||
        settings_number(&doctor->settings, SETTING_WORKERS) < 2)
        return;
    if (export_flags(&doctor->settings))
        doctor_check_peers(doctor);
    else
        doctor_add_finding(doctor, OUTCOME_FAILURE, "peers", "out of memory");
}

int command_doctor(int argc, char **argv)
{
    enum setting accepted[SETTING_COUNT];
    for (enum setting setting = 0; setting < SETTING_COUNT; setting++)
        accepted[setting] = setting;
    const char *alone = NULL;
    const char *json = NULL;
    const struct flag flags[] = {
        {"alone", NULL, "check only this host, whatever the number of workers", &alone},
        {"json", NULL, "print one object", &json},
    };
    struct doctor doctor = {.rank = -1, .prints_for_all = true};
    struct command_line line = {
        .command = "muster doctor",
        .arguments = "[--scheduler HOST:PORT --tls-dir DIR] [OPTIONS]",
        .summary =
            "Checks this host's settings, certificates and cipher, the scheduler and its clock.\n"
            "Started on every rank in place of a job's program, it also tries their links:\n"
            "  muster run -n N --scheduler HOST:PORT ... -- muster doctor\n"
            "It exits with 1 if it finds a failure.",
        .flags = flags,
        .flag_count = COUNT_OF(flags),
        .accepted = accepted,
        .accepted_count = COUNT_OF(accepted),
        .settings = &doctor.settings,
    };
    const int early_exit = flags_parse(&line, argc, argv);
    if (early_exit >= 0)
        return early_exit;

    doctor.checks = json_array();
    doctor.ranks = json_array();
    doctor.links = json_array();
    examine(&doctor, alone != NULL);
    doctor_print(&doctor, json != NULL);
    query_fini(&doctor.query);
    json_decref(doctor.checks);
    json_decref(doctor.ranks);
    json_decref(doctor.links);
    const bool is_written = fflush(stdout) == 0 && !ferror(stdout);
    if (!is_written)
        perror("muster doctor: write the output");
    return is_written && doctor.worst != OUTCOME_FAILURE ? EXIT_SUCCESS : EXIT_FAILURE;
}
