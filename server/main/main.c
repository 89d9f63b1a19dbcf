/* musterd: the daemons. */
#include "server/main/commands.h"

int main(int argc, char **argv)
{
    static const struct subcommand subcommands[] = {
        {"scheduler", "serve the control plane", command_scheduler},
        {"server", "serve federated learning, and a job's parameters", command_server},
    };
    return flags_dispatch("musterd", subcommands, COUNT_OF(subcommands), argc, argv);
}
