#include "arguments.h"

#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>

static const char usage[] =
    "Usage: muster run -n N -- %s [OPTIONS]\n"
    "Trains a small classifier on Fashion-MNIST, with each batch shared among the ranks.\n\n"
    "  --data DIR    the IDX files (default /usr/share/datasets/fashion-mnist)\n"
    "  --epochs N    passes over the data (default 3)\n"
    "  --steps N     stop after this many batches\n"
    "  --batch N     pictures in a batch, over all ranks (default 128)\n"
    "  --seed N      for the first weights and the order of the pictures (default 1)\n"
    "  --save FILE   write the weights there, as bare float32\n";

static long number(const char *flag, const char *text, long least, long most)
{
    char *end;
    const long value = strtol(text, &end, 10);
    if (end == text || *end != '\0' || value < least || value > most) {
        fprintf(stderr, "--%s must be a whole number from %ld to %ld\n", flag, least, most);
        exit(2);
    }
    return value;
}

struct arguments arguments_parse(int argc, char **argv)
{
    static const struct option options[] = {
        {"data", required_argument, NULL, 'd'},  {"epochs", required_argument, NULL, 'e'},
        {"steps", required_argument, NULL, 't'}, {"batch", required_argument, NULL, 'b'},
        {"seed", required_argument, NULL, 'r'},  {"save", required_argument, NULL, 's'},
        {"help", no_argument, NULL, 'h'},        {0}};
    struct arguments arguments = {
        .data = "/usr/share/datasets/fashion-mnist", .epochs = 3, .batch = 128, .seed = 1};
    int code;
    while ((code = getopt_long(argc, argv, "h", options, NULL)) != -1 && code != 'h' &&
           code != '?') {
        if (code == 'd')
            arguments.data = optarg;
        else if (code == 's')
            arguments.save = optarg;
        else if (code == 'e')
            arguments.epochs = number("epochs", optarg, 1, 10000);
        else if (code == 't')
            arguments.steps = number("steps", optarg, 1, 1000000000);
        else if (code == 'b')
            arguments.batch = number("batch", optarg, 1, 60000);
        else
            arguments.seed = number("seed", optarg, 0, 1000000000);
    }
    if (code != -1 || optind < argc) {
        fprintf(code == 'h' ? stdout : stderr, usage, argv[0]);
        exit(code == 'h' ? 0 : 2);
    }
    return arguments;
}
