#include "client/cli/run/private_scheduler.h"

#include <errno.h>
#include <fcntl.h>
#include <muster/node.h>
#include <poll.h>
#include <string.h>
#include <unistd.h>

#include "certs/authority.h"
#include "client/cli/run/children.h"
#include "client/cli/support/private_run.h"
#include "common/base/text.h"

enum {
    START_MS = 30000
};

/* Returns the musterd beside this program, so that both are of one release, or else the one on the
 * PATH. */
static struct path find_daemon(void)
{
    struct path self = {""};
    char *slash = readlink("/proc/self/exe", self.text, sizeof self.text - 1) > 0
                      ? strrchr(self.text, '/')
                      : NULL;
    if (slash != NULL) {
        *slash = '\0';
        const struct path beside = path_join(self.text, "musterd");
        if (access(beside.text, X_OK) == 0)
            return beside;
    }
    return (struct path){"musterd"};
}

static muster_status read_address(int from, struct address_text *address, muster_error *error)
{
    static const char prefix[] = "listening on ";
    char line[sizeof prefix + sizeof address->text] = "";
    /* The daemon writes its line in one piece. */
    if (poll(&(struct pollfd){from, POLLIN, 0}, 1, START_MS) <= 0 ||
        read(from, line, sizeof line - 1) <= 0 || strncmp(line, prefix, strlen(prefix)) != 0)
        return error_set(error, MUSTER_UNAVAILABLE, "the private scheduler did not start");
    text_trim(address->text, sizeof address->text, line + strlen(prefix));
    return MUSTER_OK;
}

bool private_scheduler_keeps_state(const struct launch *launch)
{
    return settings_number(&launch->settings, SETTING_ON_FAILURE) != MUSTER_ON_FAILURE_ABORT;
}

/* `address` says where to listen, and receives the address that the daemon took. */
static muster_status start_daemon(const struct launch *launch, pid_t *pid,
                                  struct address_text *address, muster_error *error)
{
    int output[2];
    if (pipe2(output, O_CLOEXEC) != 0)
        return error_system(error, MUSTER_RESOURCE_EXHAUSTED, errno, "start the private scheduler");
    struct path daemon = find_daemon();
    struct path certificates = path_join(launch->directory.text, "scheduler");
    struct path state = path_join(launch->directory.text, "state.db");
    char *const arguments[] = {
        daemon.text,   "scheduler", "--listen",
        address->text, "--tls-dir", certificates.text,
        "--log-level", "error",     private_scheduler_keeps_state(launch) ? "--state" : NULL,
        state.text,    NULL};
    muster_status status = child_start(
        &(struct child_options){
            .arguments = arguments,
            .mask = &launch->original_mask,
            .keeps_input = false,
            .output = output[1],
            .errors = -1,
        },
        pid, error);
    close(output[1]);
    if (status == MUSTER_OK)
        status = read_address(output[0], address, error);
    close(output[0]);
    return status;
}

muster_status private_scheduler_start(struct launch *launch, pid_t *pid, muster_error *error)
{
    const struct path *directory = &launch->directory;
    struct settings *settings = &launch->settings;
    struct address_text address = {"127.0.0.1:0"};
    muster_status status = private_run_create(directory, error);
    if (status == MUSTER_OK)
        status = authority_init(directory->text, NULL, 0, AUTHORITY_DAYS, error);
    /* Remove the authority's key, since nobody will need another certificate. */
    file_remove_tree(path_join(directory->text, "ca").text);
    if (status == MUSTER_OK)
        status = start_daemon(launch, pid, &address, error);
    if (status == MUSTER_OK)
        status = private_run_publish(directory, address.text, error);

    const struct path certificates = path_join(directory->text, "node");
    const struct {
        enum setting setting;
        const char *value;
    } overrides[] = {{SETTING_SCHEDULER, address.text},
                     {SETTING_TLS_DIR, certificates.text},
                     {SETTING_TLS_SERVER_NAME, "localhost"},
                     {SETTING_INSECURE, "0"}};
    for (size_t i = 0; status == MUSTER_OK && i < COUNT_OF(overrides); i++)
        status = settings_set(settings, overrides[i].setting, SOURCE_OPTION, "the private run",
                              overrides[i].value, error);
    return status;
}

muster_status private_scheduler_restart(const struct launch *launch, pid_t *pid,
                                        muster_error *error)
{
    struct address_text address;
    TEXT_COPY(address.text, settings_text(&launch->settings, SETTING_SCHEDULER));
    return start_daemon(launch, pid, &address, error);
}
