#include "client/cli/run/variables.h"

#include <stdlib.h>
#include <unistd.h>

#include "client/cli/run/placement.h"
#include "client/endpoint/scheduler_endpoint.h"
#include "common/base/text.h"

static bool export_number(const char *variable, const char *prefix, int number)
{
    char text[2 * LIMIT_NAME_BYTES] = "";
    text_append(text, sizeof text, "%s%s%d", prefix, prefix[0] != '\0' ? "-" : "", number);
    return setenv(variable, text, 1) == 0;
}

/* Exports a setting as its variable. A relative path is made absolute, since a rank may change its
 * directory. */
static bool export_setting(const struct settings *settings, enum setting setting)
{
    const char *text = settings_text(settings, setting);
    struct path here;
    const bool is_relative = setting_rows[setting].type == TYPE_PATH && text[0] != '/' &&
                             getcwd(here.text, sizeof here.text) != NULL;
    return setenv(setting_rows[setting].variable,
                  is_relative ? path_join(here.text, text).text : text, 1) == 0;
}

/* What torchrun gives every process of one host. Many scripts read these before they join. */
static bool export_torchrun_shared(const struct launch *launch)
{
    const struct placement *placement = launch->placement;
    const struct settings *settings = &launch->settings;
    const enum setting run_id =
        settings_has(settings, SETTING_RUN_ID) ? SETTING_RUN_ID : SETTING_JOB;
    return export_number("LOCAL_WORLD_SIZE", "", launch->count) &&
           export_number("GROUP_RANK", "", placement->group_rank) &&
           export_number("GROUP_WORLD_SIZE", "", placement->group_world_size) &&
           setenv("ROLE_NAME", "default", 1) == 0 &&
           setenv("MASTER_ADDR", placement->master_address, 1) == 0 &&
           export_number("MASTER_PORT", "", placement->master_port) &&
           export_number("TORCHELASTIC_MAX_RESTARTS", "",
                         launch->restarts + launch->max_restarts) &&
           setenv("TORCHELASTIC_RUN_ID", settings_text(settings, run_id), 1) == 0 &&
           setenv("TORCHELASTIC_USE_AGENT_STORE", "False", 1) == 0 &&
           setenv("TORCH_NCCL_ASYNC_ERROR_HANDLING", "1", 0) == 0;
}

/* Exports what torchrun gives each process. The MUSTER_LAUNCH_ copies let the PyTorch layer see
 * whether a script has changed RANK or WORLD_SIZE. The size is set for each process, because it may
 * differ when one is restarted. */
static bool export_torchrun_rank(const struct launch *launch, int local, int restarts)
{
    const int rank = launch->placement->ranks[local];
    const int size = launch->placement->world_size;
    return export_number("RANK", "", rank) && export_number("ROLE_RANK", "", rank) &&
           export_number("MUSTER_LAUNCH_RANK", "", rank) && export_number("WORLD_SIZE", "", size) &&
           export_number("ROLE_WORLD_SIZE", "", size) &&
           export_number("MUSTER_LAUNCH_SIZE", "", size) &&
           export_number("LOCAL_RANK", "", local) &&
           export_number("TORCHELASTIC_RESTART_COUNT", "", restarts);
}

bool variables_export_shared(const struct launch *launch)
{
    const struct settings *settings = &launch->settings;
    bool is_set =
        unsetenv(setting_rows[SETTING_RANK].variable) == 0 && unsetenv(RESTARTED_RUN_VARIABLE) == 0;
    for (enum setting setting = 0; setting < SETTING_COUNT; setting++) {
        if (settings_has(settings, setting))
            is_set &= export_setting(settings, setting);
    }
    /* As variables, the TLS directory and the insecure switch have equal priority, so the one that
     * a flag overrode must be unset. */
    bool uses_tls = true;
    settings_choose_tls(settings, &uses_tls, NULL);
    is_set &= unsetenv(setting_rows[uses_tls ? SETTING_INSECURE : SETTING_TLS_DIR].variable) == 0;
    is_set &= export_torchrun_shared(launch);
    /* Python holds back what it writes to a pipe, which would hide progress. */
    return is_set && setenv("PYTHONUNBUFFERED", "1", 0) == 0 &&
           export_number("MUSTER_LOCAL_SIZE", "", launch->count);
}

bool variables_export_rank(const struct launch *launch, int local, int restarts)
{
    char launcher_id[sizeof launch->nonce + 16] = "";
    text_append(launcher_id, sizeof launcher_id, "%s.%d", launch->nonce, restarts);
    return export_number(setting_rows[SETTING_NODE_ID].variable, launch->id, local) &&
           export_number("MUSTER_LOCAL_RANK", "", local) &&
           export_torchrun_rank(launch, local, restarts + launch->attempt->number) &&
           export_number("MUSTER_RESTART_COUNT", "", restarts + launch->attempt->number) &&
           setenv(LAUNCHER_ID_VARIABLE, launcher_id, 1) == 0;
}
