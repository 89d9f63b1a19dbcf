#include "client/cli/run/command.h"

#include <errno.h>
#include <fcntl.h>
#include <muster/node.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "client/cli/run/children.h"
#include "client/cli/run/gloo_guard.h"
#include "client/cli/run/launch.h"
#include "client/cli/run/nccl_variables.h"
#include "client/cli/run/python_command.h"
#include "client/cli/run/supervisor.h"
#include "client/cli/run/terminal.h"
#include "client/cli/run/torchrun.h"
#include "client/cli/support/private_run.h"
#include "client/endpoint/scheduler_endpoint.h"
#include "client/process/rank_claim.h"
#include "common/base/parse.h"
#include "common/base/random.h"
#include "common/base/text.h"
#include "common/config/flags.h"
#include "common/config/launchers.h"

enum {
    KILL_AFTER_MS = 10000,
    STOP_AFTER_MS = 30000, /* The same as torchrun's, which leaves time for a checkpoint. */
    ID_DIGITS = 6,
    INDEX_BYTES = sizeof "-4095" - 1
};

static muster_status choose_id(struct launch *launch, muster_error *error)
{
    /* The id gets a random part. With only the host's name, two launchers on one host would replace
     * each other's nodes. */
    if (!random_hex(launch->nonce, sizeof launch->nonce - 1))
        return error_set(error, MUSTER_INTERNAL, "the system gives no random numbers");
    if (settings_has(&launch->settings, SETTING_NODE_ID))
        TEXT_COPY(launch->id, settings_text(&launch->settings, SETTING_NODE_ID));
    else
        text_append(launch->id, sizeof launch->id, "%s-%.*s", own_host_name().text, ID_DIGITS,
                    launch->nonce);
    return text_check_name("--node-id", launch->id, LIMIT_NAME_BYTES - INDEX_BYTES, error);
}

static muster_status plan_private_run(struct launch *launch, muster_error *error)
{
    struct settings *settings = &launch->settings;
    const struct setting_value *workers = &settings->values[SETTING_WORKERS];
    if (workers->number > launch->count)
        return error_set(
            error, MUSTER_INVALID_ARGUMENT,
            "%s is %s but -n is %d; the others would need --scheduler to find this job",
            workers->origin, workers->text, launch->count);
    if (settings_number(settings, SETTING_ROLE) != setting_default(SETTING_ROLE) ||
        settings_number(settings, SETTING_SERVERS) > 0)
        return error_set(error, MUSTER_INVALID_ARGUMENT, "a job with servers needs --scheduler");

    if (settings->values[SETTING_TLS_DIR].source == SOURCE_OPTION ||
        settings->values[SETTING_INSECURE].source == SOURCE_OPTION)
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "--tls-dir and --insecure go with --scheduler; a private run makes its "
                         "own certificates");

    char job[LIMIT_NAME_BYTES + 1];
    text_escape(job, sizeof job, basename(launch->program));
    muster_status status =
        settings_set(settings, SETTING_JOB, SOURCE_LAUNCHER, "the command", job, error);
    if (status == MUSTER_OK)
        status = settings_set(settings, SETTING_JOB, SOURCE_LAUNCHER, "the command", "job", error);
    return status == MUSTER_OK ? private_run_choose(&launch->directory, error) : status;
}

/* Reads --restarts, and checks it and --min-workers against the failure policy. With a shared
 * scheduler the policy may be unknown here, since the job's first node can set it. */
static muster_status plan_recovery(struct launch *launch, const char *restarts, muster_error *error)
{
    const struct settings *settings = &launch->settings;
    const bool is_known = launch->is_private || settings_has(settings, SETTING_ON_FAILURE);
    const int64_t policy = is_known ? settings_number(settings, SETTING_ON_FAILURE) : 0;
    const struct setting_value *least = &settings->values[SETTING_MIN_WORKERS];
    int64_t count;
    if (parse_integer(restarts, 0, LIMIT_RESTARTS, &count, error) != MUSTER_OK)
        return error_wrap(error, MUSTER_INVALID_ARGUMENT, "--restarts is \"%.40s\"", restarts);
    launch->restarts = (int)count;
    if (count > 0 && policy == MUSTER_ON_FAILURE_ABORT)
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "--restarts needs --on-failure wait or shrink: under abort, a rank's "
                         "death ends the job");
    if (least->source == SOURCE_OPTION && is_known && policy != MUSTER_ON_FAILURE_SHRINK)
        return error_set(error, MUSTER_INVALID_ARGUMENT, "--min-workers needs --on-failure shrink");
    if (settings_has(settings, SETTING_WORKERS) &&
        least->number > settings_number(settings, SETTING_WORKERS))
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "%s is %s, but the job has only %s workers", least->origin, least->text,
                         settings_text(settings, SETTING_WORKERS));
    return MUSTER_OK;
}

static muster_status plan(struct launch *launch, const char *count_text, const char *kill_after,
                          muster_error *error)
{
    struct settings *settings = &launch->settings;
    int64_t count;
    if (count_text == NULL)
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "-n is missing: say how many processes to start on this host");
    if (parse_integer(count_text, 1, LIMIT_LOCAL_RANKS, &count, error) != MUSTER_OK)
        return error_wrap(error, MUSTER_INVALID_ARGUMENT, "-n is \"%.40s\"", count_text);
    if (kill_after != NULL) {
        if (parse_duration(kill_after, 0, &launch->kill_after_ms, error) != MUSTER_OK)
            return error_wrap(error, MUSTER_INVALID_ARGUMENT, "--kill-after is \"%.40s\"",
                              kill_after);
        launch->stop_after_ms = launch->kill_after_ms;
    }
    launch->count = (int)count;
    launch->is_private = !settings_has(settings, SETTING_SCHEDULER);

    const bool starts_workers =
        settings_number(settings, SETTING_ROLE) == setting_default(SETTING_ROLE);
    const enum setting total = starts_workers ? SETTING_WORKERS : SETTING_SERVERS;
    muster_status status = settings_set(settings, total, SOURCE_LAUNCHER, "-n", count_text, error);
    if (status == MUSTER_OK && settings_number(settings, total) < count &&
        settings_number(settings, SETTING_ON_FAILURE) == MUSTER_ON_FAILURE_ABORT)
        return error_set(
            error, MUSTER_INVALID_ARGUMENT,
            "-n is %d, but %s is %s for the whole job; spares need --on-failure wait or shrink",
            launch->count, settings->values[total].origin, settings_text(settings, total));
    if (status == MUSTER_OK)
        status = choose_id(launch, error);
    if (status != MUSTER_OK)
        return status;
    settings_read_slurm_step(settings, launch->count);
    bool uses_tls;
    return launch->is_private ? plan_private_run(launch, error)
                              : settings_choose_tls(settings, &uses_tls, error);
}

/* Returns the signals to pass on. One that we inherited as ignored, as under nohup, stays ignored.
 */
static sigset_t signals_to_pass(void)
{
    static const int signals[] = {SIGINT,  SIGTERM, SIGHUP,  SIGQUIT,
                                  SIGUSR1, SIGUSR2, SIGTSTP, SIGCONT};
    sigset_t set;
    sigemptyset(&set);
    for (size_t i = 0; i < COUNT_OF(signals); i++) {
        struct sigaction action;
        if (sigaction(signals[i], NULL, &action) == 0 && action.sa_handler != SIG_IGN)
            sigaddset(&set, signals[i]);
    }
    return set;
}

/* Returns the supervisor's wait status. As process 1, this also reaps whatever else is orphaned. */
static int pass_signals(const sigset_t *signals, pid_t supervisor, int to, bool *was_stopped)
{
    for (;;) {
        int wait_status;
        for (pid_t pid; (pid = waitpid(-1, &wait_status, WNOHANG)) > 0;) {
            if (pid == supervisor)
                return wait_status;
        }
        const int signal = sigwaitinfo(signals, NULL);
        if (signal > 0 && signal != SIGCHLD && signal != SIGPIPE)
            file_write_all(to, &(uint8_t){(uint8_t)signal}, 1);
        *was_stopped |= launch_is_stop_signal(signal);
        if (signal == SIGTSTP)
            raise(SIGSTOP);
    }
}

/* Opens /dev/null on any closed standard descriptor. Otherwise a pipe could get that number, and be
 * mistaken for standard input or output. */
static void open_standard_descriptors(void)
{
    int fd;
    while ((fd = open("/dev/null", O_RDWR)) >= 0 && fd <= STDERR_FILENO)
        continue;
    if (fd >= 0)
        close(fd);
}

/* Blocks the signals that the front process waits for. Call it before all else, since process 1
 * loses a signal that it neither blocks nor handles. */
static sigset_t block_signals(sigset_t *original_mask)
{
    sigset_t signals = signals_to_pass();
    sigaddset(&signals, SIGCHLD);
    sigaddset(&signals, SIGPIPE);
    sigprocmask(SIG_BLOCK, &signals, original_mask);
    return signals;
}

/* Prepares the next attempt, and returns whether there is one. The scheduler sees each attempt as a
 * new launcher with the same node ids. */
static bool begin_next_attempt(struct launch *launch)
{
    struct attempt_record *attempt = launch->attempt;
    if (!attempt->may_restart || attempt->number >= launch->max_restarts ||
        !random_hex(launch->nonce, sizeof launch->nonce - 1))
        return false;
    attempt->may_restart = false;
    attempt->number++;
    TEXT_COPY(attempt->previous_id, attempt->id);
    fprintf(stderr, "muster run: starting all ranks again (restart %d of %d)\n", attempt->number,
            launch->max_restarts);
    return true;
}

static int run_front(struct launch *launch, const sigset_t *signals)
{
    open_standard_descriptors();
    signal(SIGCHLD, SIG_DFL);
    /* If a shell has exec'd us, we may have inherited its children, and must not kill them. */
    const bool has_other_children =
        waitid(P_ALL, 0, &(siginfo_t){0}, WEXITED | WNOHANG | WNOWAIT) == 0;
    children_adopt();
    const struct terminal terminal = terminal_save();

    launch->attempt = mmap(NULL, sizeof *launch->attempt, PROT_READ | PROT_WRITE,
                           MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    int wait_status;
    bool was_stopped = false;
    do {
        int line[2];
        const pid_t supervisor =
            launch->attempt != MAP_FAILED && pipe2(line, O_CLOEXEC) == 0 ? fork() : -1;
        if (supervisor < 0) {
            fprintf(stderr, "muster run: start the supervisor: %s\n", strerror(errno));
            return EXIT_FAILURE;
        }
        close(line[supervisor == 0 ? 1 : 0]);
        if (supervisor == 0)
            return supervisor_run(launch, line[0]);

        wait_status = pass_signals(signals, supervisor, line[1], &was_stopped);
        close(line[1]);
        terminal_restore(&terminal, wait_status != 0);
    } while (!WIFSIGNALED(wait_status) && !was_stopped && begin_next_attempt(launch));

    if (WIFSIGNALED(wait_status)) {
        if (!has_other_children)
            children_kill_all();
        if (launch->is_private)
            file_remove_tree(launch->directory.text);
        fprintf(stderr, "muster run: the supervisor %s\n", child_describe_end(wait_status).text);
    }
    return child_exit_status(wait_status);
}

/* A launcher that was started by a rank begins a job of its own, unless its flags name a job to
 * join. The outer job's variables are unset too, or the new ranks would inherit them. */
static muster_status leave_inherited_job(struct settings *settings, muster_error *error)
{
    if (settings->values[SETTING_SCHEDULER].source != SOURCE_VARIABLE ||
        settings->values[SETTING_NODE_ID].source == SOURCE_OPTION)
        return MUSTER_OK;
    struct settings inherited = *settings;
    settings_read_variables(&inherited, NULL);
    settings_read_launchers(&inherited, NULL);
    const enum setting part =
        settings_has(&inherited, SETTING_NODE_ID) ? SETTING_NODE_ID : SETTING_RANK;
    const struct claim_name name = rank_claim_name(&inherited, part);
    struct claim_holder holder = {0};
    const muster_status status = settings_has(&inherited, part)
                                     ? rank_claim_find_relative(&name, &holder, error)
                                     : MUSTER_OK;
    if (status != MUSTER_OK || !holder.exists)
        return status;
    rank_claim_forget_job(settings);
    for (enum setting setting = 0; setting < SETTING_COUNT; setting++) {
        if (!settings_has(settings, setting))
            unsetenv(setting_rows[setting].variable);
    }
    return MUSTER_OK;
}

/* The texts of the launcher's own flags; NULL for those that were not given. */
struct run_flags {
    const char *count;
    const char *restarts;
    const char *tag;
    const char *no_bind;
    const char *kill_after;
    const char *keep_gloo;
    struct torchrun torchrun;
};

static int plan_and_run(struct launch *launch, struct run_flags *given,
                        const struct command_line *line, char **argv, const sigset_t *signals)
{
    struct torchrun *torchrun = &given->torchrun;
    muster_error error;
    if (leave_inherited_job(&launch->settings, &error) != MUSTER_OK ||
        torchrun_translate(torchrun, launch, &given->count, &given->restarts, &error) !=
            MUSTER_OK) {
        if (!torchrun->needs_scheduler)
            return flags_refuse(line, &error);
        fprintf(stderr, "muster run: %s.\n", error.message);
        torchrun_explain_scheduler(torchrun, line, argv);
        return EXIT_USAGE;
    }

    launch->program = line->operands[0];
    launch->tags_lines = given->tag != NULL;
    launch->keeps_gloo = given->keep_gloo != NULL;
    launch->binds = given->no_bind == NULL;
    const bool uses_python = torchrun->is_module || (!torchrun->forbids_python &&
                                                     python_command_is_script(launch->program));
    /* torchrun starts one process unless told otherwise. */
    const char *count = given->count == NULL && uses_python ? "1" : given->count;
    if (plan(launch, count, given->kill_after, &error) != MUSTER_OK ||
        plan_recovery(launch, given->restarts != NULL ? given->restarts : "0", &error) != MUSTER_OK)
        return flags_refuse(line, &error);

    launch->command =
        uses_python ? python_command_new(line->operands, line->operand_count, torchrun->is_module)
                    : line->operands;
    if (launch->command == NULL) {
        fprintf(stderr, "muster run: out of memory\n");
        return EXIT_FAILURE;
    }
    unsetenv(PACKAGE_PYTHON_VARIABLE);
    const bool has_variables = nccl_variables_export(launch);
    if (!has_variables)
        fprintf(stderr, "muster run: out of memory\n");
    const int status =
        has_variables && gloo_guard_set_up(launch) ? run_front(launch, signals) : EXIT_FAILURE;
    if (uses_python)
        free(launch->command);
    return status;
}

int command_run(int argc, char **argv)
{
    struct launch launch = {
        .host_number = -1, .kill_after_ms = KILL_AFTER_MS, .stop_after_ms = STOP_AFTER_MS};
    const sigset_t signals = block_signals(&launch.original_mask);

    enum setting accepted[SETTING_COUNT];
    size_t accepted_count = 0;
    for (enum setting setting = 0; setting < SETTING_COUNT; setting++) {
        if (setting != SETTING_RANK)
            accepted[accepted_count++] = setting;
    }
    struct run_flags given = {0};
    const struct flag own[] = {
        {"processes", "N", "how many to start on this host", &given.count, .letter = 'n'},
        {"restarts", "N", "how often to restart each rank that dies (default 0)", &given.restarts},
        {"tag", NULL, "start each line with its local rank", &given.tag},
        {"no-bind", NULL, "do not bind each rank to its own cores", &given.no_bind},
        {"kill-after", "DURATION", "time to stop before SIGKILL (default 30s; 10s on a failure)",
         &given.kill_after},
        {"keep-gloo", NULL, "let PyTorch groups that name gloo use Gloo, unencrypted",
         &given.keep_gloo},
    };
    struct flag flags[COUNT_OF(own) + TORCHRUN_MOST_FLAGS];
    memcpy(flags, own, sizeof own);
    struct command_line line = {
        .command = "muster run",
        .arguments =
            "-n N [--scheduler HOST:PORT --job JOB --workers TOTAL] [OPTIONS] -- COMMAND...",
        .summary = "Starts N copies of COMMAND as this host's share of a job; a .py file runs "
                   "under Python.\n"
                   "Without a scheduler it starts a private one, with throwaway certificates. It "
                   "exits with\n"
                   "the status of the first that fails, unless the job gets over that.",
        .flags = flags,
        .flag_count = COUNT_OF(own) + torchrun_list_flags(&given.torchrun, flags + COUNT_OF(own)),
        .accepted = accepted,
        .accepted_count = accepted_count,
        .settings = &launch.settings,
        .least_operands = 1,
        .most_operands = -1};
    const int early_exit = flags_parse(&line, argc, argv);
    return early_exit >= 0 ? early_exit : plan_and_run(&launch, &given, &line, argv, &signals);
}
