#include "common/config/flags.h"

#include <assert.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/text.h"

enum {
    MOST_FLAGS = 128,
    FIRST_LONG_CODE = 256
};

int flags_refuse(const struct command_line *line, const muster_error *error)
{
    fprintf(stderr, "%s: %s\nSee `%s --help`.\n", line->command, error->message, line->command);
    return EXIT_USAGE;
}

static void print_flag(char letter, const char *name, const char *argument, const char *help)
{
    char left[96] = "";
    if (letter != '\0')
        text_append(left, sizeof left, "-%c, ", letter);
    text_append(left, sizeof left, "--%s %s", name, argument != NULL ? argument : "");
    printf("  %-32s%s%s\n", left, strlen(left) > 30 ? "\n                                  " : "",
           help);
}

static void print_setting(const struct setting_row *row)
{
    static const char *const arguments[] = {
        [TYPE_NAME] = "NAME",         [TYPE_PATH] = "PATH", [TYPE_HOST] = "HOST",
        [TYPE_ADDRESS] = "HOST:PORT", [TYPE_BOOLEAN] = "",  [TYPE_INTEGER] = "N",
        [TYPE_DURATION] = "DURATION", [TYPE_CHOICE] = "",   [TYPE_INTERFACES] = "LIST"};
    char argument[64];
    char help[160];
    TEXT_COPY(argument, arguments[row->type]);
    for (size_t i = 0; row->choices != NULL && row->choices[i] != NULL; i++)
        text_append(argument, sizeof argument, "%s%s", i > 0 ? "|" : "", row->choices[i]);
    TEXT_COPY(help, row->help);
    if (row->fallback != NULL)
        text_append(help, sizeof help, " (default %s)", row->fallback);
    print_flag('\0', row->flag, argument, help);
}

static void print_help(const struct command_line *line)
{
    printf("Usage: %s %s\n\n%s\n%s", line->command, line->arguments, line->summary,
           line->flag_count > 0 ? "\n" : "");
    for (size_t i = 0; i < line->flag_count; i++) {
        const struct flag *flag = &line->flags[i];
        if (flag->heading != NULL)
            printf("\n%s\n", flag->heading);
        if (flag->help != NULL)
            print_flag(flag->letter, flag->name, flag->argument, flag->help);
    }
    if (line->accepted_count > 0)
        printf("\nSettings, also read from variables (%s for --%s):\n",
               setting_rows[line->accepted[0]].variable, setting_rows[line->accepted[0]].flag);
    for (size_t i = 0; i < line->accepted_count; i++)
        print_setting(&setting_rows[line->accepted[i]]);
}

static void list_options(const struct command_line *line, struct option *options, char *letters,
                         size_t capacity)
{
    assert(line->flag_count + line->accepted_count + 2 <= MOST_FLAGS);
    text_copy(letters, capacity, line->most_operands < 0 ? "+:h" : ":h");
    int count = 0;
    for (size_t i = 0; i < line->flag_count; i++, count++) {
        const struct flag *flag = &line->flags[i];
        options[count] = (struct option){
            .name = flag->name, .has_arg = flag->argument != NULL, .val = FIRST_LONG_CODE + count};
        if (flag->letter != '\0')
            text_append(letters, capacity, "%c%s", flag->letter, flag->argument != NULL ? ":" : "");
    }
    for (size_t i = 0; i < line->accepted_count; i++, count++) {
        const struct setting_row *row = &setting_rows[line->accepted[i]];
        options[count] = (struct option){.name = row->flag,
                                         .has_arg = row->type != TYPE_BOOLEAN,
                                         .val = FIRST_LONG_CODE + count};
    }
    options[count] = (struct option){"help", no_argument, NULL, 'h'};
}

/* getopt_long also takes any unique prefix, which the next new flag could make ambiguous. */
static bool is_spelled_out(const char *word, const char *name)
{
    return strcspn(word + 2, "=") == strlen(name);
}

static muster_status take(struct command_line *line, size_t index, const char *value,
                          muster_error *error)
{
    const bool is_setting = index >= line->flag_count;
    const char *name = is_setting ? setting_rows[line->accepted[index - line->flag_count]].flag
                                  : line->flags[index].name;
    if (value != NULL && value[0] == '\0')
        return error_set(error, MUSTER_INVALID_ARGUMENT, "--%s is empty", name);
    if (is_setting) {
        char origin[40] = "--";
        text_append(origin, sizeof origin, "%s", name);
        return settings_set(line->settings, line->accepted[index - line->flag_count], SOURCE_OPTION,
                            origin, value != NULL ? value : "1", error);
    }
    const struct flag *flag = &line->flags[index];
    if (flag->count != NULL && *flag->count == FLAG_REPEATS)
        return error_set(error, MUSTER_INVALID_ARGUMENT, "--%s may be given %d times at most", name,
                         FLAG_REPEATS);
    flag->value[flag->count != NULL ? (*flag->count)++ : 0] = value != NULL ? value : name;
    return MUSTER_OK;
}

static muster_status take_code(struct command_line *line, const struct option *options, int code,
                               char **argv, muster_error *error)
{
    const char *word = argv[optind - 1];
    if (code == ':')
        return error_set(error, MUSTER_INVALID_ARGUMENT, "%s needs a value", word);
    if (code == '?' && optopt >= FIRST_LONG_CODE)
        return error_set(error, MUSTER_INVALID_ARGUMENT, "--%s takes no value",
                         options[optopt - FIRST_LONG_CODE].name);
    if (code == '?' && optopt != 0)
        return error_set(error, MUSTER_INVALID_ARGUMENT, "unknown option -%c", optopt);
    for (size_t i = 0; i < line->flag_count; i++) {
        if (line->flags[i].letter == code)
            return take(line, i, optarg, error);
    }
    word = word == optarg ? argv[optind - 2] : word;
    if (code < FIRST_LONG_CODE || !is_spelled_out(word, options[code - FIRST_LONG_CODE].name))
        return error_set(error, MUSTER_INVALID_ARGUMENT, "unknown option %s", word);
    return take(line, (size_t)(code - FIRST_LONG_CODE), optarg, error);
}

static muster_status finish(struct command_line *line, muster_error *error)
{
    if (line->operand_count < line->least_operands)
        return error_set(error, MUSTER_INVALID_ARGUMENT, "expected %s", line->arguments);
    if (line->most_operands >= 0 && line->operand_count > line->most_operands)
        return error_set(error, MUSTER_INVALID_ARGUMENT, "unexpected argument \"%s\"",
                         line->operands[line->most_operands]);

    muster_status status = MUSTER_OK;
    for (size_t i = 0; status == MUSTER_OK && i < line->accepted_count; i++) {
        const char *variable = setting_rows[line->accepted[i]].variable;
        status = settings_set(line->settings, line->accepted[i], SOURCE_VARIABLE, variable,
                              getenv(variable), error);
    }
    return status;
}

int flags_parse(struct command_line *line, int argc, char **argv)
{
    struct option options[MOST_FLAGS] = {0};
    char letters[2 * MOST_FLAGS];
    list_options(line, options, letters, sizeof letters);
    if (line->settings != NULL)
        settings_init(line->settings);

    muster_error error;
    int code;
    while ((code = getopt_long(argc, argv, letters, options, NULL)) != -1) {
        if (code == 'h') {
            print_help(line);
            return EXIT_SUCCESS;
        }
        if (take_code(line, options, code, argv, &error) != MUSTER_OK)
            return flags_refuse(line, &error);
    }
    line->operands = argv + optind;
    line->operand_count = argc - optind;
    return finish(line, &error) == MUSTER_OK ? -1 : flags_refuse(line, &error);
}

int flags_dispatch(const char *command, const struct subcommand *subcommands, size_t count,
                   int argc, char **argv)
{
    const char *word = argc > 1 ? argv[1] : "";
    for (size_t i = 0; i < count; i++) {
        if (strcmp(word, subcommands[i].name) == 0)
            return subcommands[i].run(argc - 1, argv + 1);
    }
    if (strcmp(word, "--version") == 0) {
        printf("%s %s\n", command, MUSTER_VERSION_TEXT);
        return EXIT_SUCCESS;
    }
    const bool wants_help =
        strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0 || strcmp(word, "help") == 0;
    FILE *to = wants_help ? stdout : stderr;
    if (!wants_help && argc > 1) {
        char shown[80];
        text_escape(shown, sizeof shown, word);
        fprintf(to, "%s: unknown command \"%s\"\n", command, shown);
    }
    fprintf(to, "Usage: %s COMMAND [ARGUMENTS]\n\n", command);
    for (size_t i = 0; i < count; i++)
        fprintf(to, "  %-17s%s\n", subcommands[i].name, subcommands[i].summary);
    fprintf(to, "\n`%s COMMAND --help` says more.\n", command);
    return wants_help ? EXIT_SUCCESS : EXIT_USAGE;
}
