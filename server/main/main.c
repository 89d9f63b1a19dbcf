/* The entry point of `musterd`, which runs either a scheduler or a server. */
#include "common/config/flags.h"
#include "server/main/scheduler.h"
#include "server/main/server.h"

int main(int argc, char **argv)
{
    static const struct subcommand subcommands[] = {
        {"scheduler", "serve the control plane", command_scheduler},
        {"server", "serve federated learning, and a job's parameters", command_server},
    };
    return flags_dispatch("musterd", subcommands, COUNT_OF(subcommands), argc, argv);
}
