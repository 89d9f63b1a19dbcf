#include "client/cli/commands.h"

int main(int argc, char **argv)
{
    static const struct subcommand subcommands[] = {
        {"run", "start this host's ranks of a job", command_run},
        {"status", "show jobs, their nodes, and who is waiting for whom", command_status},
        {"certs", "make an authority and certificates", command_certs},
        {"bench", "time collectives; start it with `muster run`", command_bench},
    };
    return flags_dispatch("muster", subcommands, COUNT_OF(subcommands), argc, argv);
}
