/* Fuzzes the parsing of Muster's and other launchers' environment variables, and of flags. Each
 * line is one variable, or one argument if it starts with a dash. */
#include <unistd.h>

#include "common/base/parse.h"
#include "common/config/flags.h"
#include "common/config/launchers.h"
#include "common/net/address.h"
#include "tests/fuzz/fuzz.h"

enum {
    MOST_LINES = 32
};

static void check_values(const char *text)
{
    struct address address;
    struct address again;
    int64_t number;
    if (address_parse(text, ADDRESS_LISTEN, &address, NULL) == MUSTER_OK && address.port >= 0)
        REQUIRE(address_parse(address_format(&address).text, ADDRESS_LISTEN, &again, NULL) ==
                    MUSTER_OK &&
                strcmp(address.host, again.host) == 0 && address.port == again.port);
    REQUIRE(parse_duration(text, 0, &number, NULL) != MUSTER_OK ||
            (number >= 0 && number <= LIMIT_DURATION_MS));
    REQUIRE(parse_size(text, &number, NULL) != MUSTER_OK || number >= 0);
}

static void read_flags(int count, char **arguments, struct settings *settings)
{
    enum setting accepted[SETTING_COUNT];
    size_t accepted_count = 0;
    for (enum setting setting = 0; setting < SETTING_COUNT; setting++) {
        if (setting_rows[setting].flag != NULL)
            accepted[accepted_count++] = setting;
    }
    optind = 0; /* Reset getopt, which would otherwise resume within the previous input. */
    const char *hosts[FLAG_REPEATS];
    size_t host_count = 0;
    const struct flag flag = {"host", "NAME", "", hosts, &host_count, 'n'};
    flags_parse(&(struct command_line){.command = "fuzz",
                                       .arguments = "",
                                       .summary = "",
                                       .flags = &flag,
                                       .flag_count = 1,
                                       .accepted = accepted,
                                       .accepted_count = accepted_count,
                                       .settings = settings,
                                       .most_operands = 2},
                count, arguments);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static struct settings settings;
    char *text = fuzz_text(data, size);
    char *variables[MOST_LINES + 1] = {NULL};
    char *arguments[MOST_LINES + 2] = {"fuzz"};
    int variable_count = 0;
    int argument_count = 1;
    char *rest = text;
    for (int i = 0; i < MOST_LINES && rest != NULL; i++) {
        char *line = strsep(&rest, "\n");
        /* glibc's getenv reads two bytes of every entry, so none may be empty. */
        if (line[0] == '\0')
            continue;
        *(line[0] == '-' ? &arguments[argument_count++] : &variables[variable_count++]) = line;
        check_values(strchr(line, '=') != NULL ? strchr(line, '=') + 1 : line);
    }
    char **real = environ;
    environ = variables;
    muster_error error;
    bool uses_tls;
    settings_init(&settings);
    if (settings_read_variables(&settings, &error) != MUSTER_OK ||
        settings_read_launchers(&settings, &error) != MUSTER_OK ||
        settings_choose_tls(&settings, &uses_tls, &error) != MUSTER_OK)
        fuzz_check_error(&error);
    if (argument_count > 1)
        read_flags(argument_count, arguments, &settings);
    environ = real;
    free(text);
    return 0;
}
