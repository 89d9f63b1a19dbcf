/* The entry point of `muster`, which hands the command line to one of its commands. */
#include <signal.h>
#include <unistd.h>

#include "client/cli/admin/history.h"
#include "client/cli/admin/job_control.h"
#include "client/cli/admin/kv.h"
#include "client/cli/admin/status.h"
#include "client/cli/bench/bench_command.h"
#include "client/cli/certs/certs.h"
#include "client/cli/doctor/command.h"
#include "client/cli/fl/command.h"
#include "client/cli/run/command.h"
#include "common/config/flags.h"

static void exit_as_killed(int number)
{
    _exit(128 + number);
}

/* As process 1, in a container, we would ignore any signal that has no handler. So install one that
 * exits, unless the signal was ignored already. */
static void stay_stoppable(int number)
{
    if (getpid() == 1 && signal(number, exit_as_killed) == SIG_IGN)
        signal(number, SIG_IGN);
}

int main(int argc, char **argv)
{
    static const struct subcommand subcommands[] = {
        {"run", "start this host's ranks of a job", command_run},
        {"status", "show jobs, their nodes, and who is waiting for whom", command_status},
        {"events", "show what has happened to a job", command_events},
        {"logs", "show the lines that a job's nodes have logged", command_logs},
        {"scale", "change a running job's size", command_scale},
        {"evict", "give a node up for lost", command_evict},
        {"abort", "fail a job", command_abort},
        {"kv", "read and change a job's keys and values", command_kv},
        {"routes", "show where a job's actors can be reached", command_routes},
        {"fl", "watch and control federated learning", command_fl},
        {"certs", "make an authority and certificates", command_certs},
        {"doctor", "check settings, certificates and the network", command_doctor},
        {"bench", "time collectives; start it with `muster run`", command_bench},
    };
    stay_stoppable(SIGTERM);
    stay_stoppable(SIGINT);
    return flags_dispatch("muster", subcommands, COUNT_OF(subcommands), argc, argv);
}
