/* Federated plans: their defaults, their limits, and the errors that name a wrong field. */
#include <stdlib.h>
#include <string.h>

#include "common/base/text.h"
#include "common/federated/tensor_roles.h"
#include "tests/support/scratch.h"

#define LEAST "{\"iterations\":5,\"clients\":10}"

static struct plan plan;
static muster_error error;

/* Parses the smallest plan with these fields added. Single quotes stand for double ones. */
static muster_status parse_with(const char *fields)
{
    static char changes[2 * LIMIT_PLAN_BYTES];
    snprintf(changes, sizeof changes, "{%s}", fields);
    for (char *quote = changes; (quote = strchr(quote, '\'')) != NULL;)
        *quote = '"';
    return plan_parse(LEAST, changes, &plan, &error);
}

static muster_status read_bytes(const void *bytes, size_t size, struct path *model)
{
    const struct scratch file = scratch_of(bytes, size);
    const muster_status status = plan_read(file.path, &plan, model, &error);
    close(file.fd);
    return status;
}

static void the_defaults(void)
{
    REQUIRE(parse_with("") == MUSTER_OK);
    const struct plan_rules rules = {5, 10, 10, 30000, 330000, 300000, 0, 0, 30000};
    CHECK(memcmp(&plan.rules, &rules, sizeof rules) == 0);
    CHECK(plan.optimizer.kind == PLAN_AVERAGE && plan.optimizer.learning_rate == 1);
    CHECK(plan.keep_models == 3 && plan.max_samples == LIMIT_SAMPLES);
    CHECK_TEXT(plan.hyperparameters, "{}");
    CHECK_TEXT(plan.text, LEAST);
    REQUIRE(parse_with("'optimizer':{'name':'adam'},'hybrid':{}") == MUSTER_OK);
    CHECK(plan.optimizer.learning_rate == 0.01 && plan.optimizer.beta1 == 0.9 &&
          plan.optimizer.beta2 == 0.99 && plan.optimizer.epsilon == 1e-3);
    CHECK_NUMBER(plan.rules.review_window_ms, 300000);
}

static void every_field_is_read(void)
{
    REQUIRE(parse_with("'name':'digits','iterations':2147483647,'clients':1e5,'update_ratio':0.5,"
                       "'start_window':1.001,'training_window':'2h','update_window':'1ms',"
                       "'hybrid':{'window':'8760h'},'max_samples':4294967296,'keep_models':64,"
                       "'optimizer':{'name':'adam','learning_rate':2,'beta1':0,'beta2':0.5,"
                       "'epsilon':1e-8},'hyperparameters':{'rate':0.1,'sizes':[1]}") == MUSTER_OK);
    const struct plan_rules rules = {INT32_MAX, LIMIT_CLIENTS,     50000, 1001, 7200000,
                                     1,         LIMIT_DURATION_MS, 0,     1};
    CHECK(memcmp(&plan.rules, &rules, sizeof rules) == 0);
    CHECK(plan.optimizer.kind == PLAN_ADAM && plan.optimizer.learning_rate == 2 &&
          plan.optimizer.beta1 == 0 && plan.optimizer.beta2 == 0.5 &&
          plan.optimizer.epsilon == 1e-8);
    CHECK(plan.keep_models == LIMIT_KEPT_MODELS && plan.max_samples == LIMIT_SAMPLES);
    CHECK_TEXT(plan.name, "digits");
    CHECK_TEXT(plan.hyperparameters, "{\"rate\":0.1,\"sizes\":[1]}");
    REQUIRE(parse_with("'optimizer':{'name':'Momentum','momentum':0.25}") == MUSTER_OK);
    CHECK(plan.optimizer.kind == PLAN_MOMENTUM && plan.optimizer.momentum == 0.25);
    REQUIRE(parse_with("'hyperparameters':{'sum':0.30000000000000004}") == MUSTER_OK);
    CHECK_TEXT(plan.hyperparameters, "{\"sum\":0.30000000000000004}");
}

static void the_threshold_is_the_ratio_rounded_up(void)
{
    static const int counts[] = {1, 3, 10, 100, 99999, LIMIT_CLIENTS};
    for (size_t i = 0; i < COUNT_OF(counts); i++) {
        for (int percent = 1; percent <= 100; percent++) {
            char fields[64];
            snprintf(fields, sizeof fields, "'clients':%d,'update_ratio':%de-2", counts[i],
                     percent);
            REQUIRE(parse_with(fields) == MUSTER_OK);
            CHECK_NUMBER(plan.rules.threshold, (counts[i] * percent + 99) / 100);
        }
    }
    CHECK(parse_with("'update_ratio':1e-300") == MUSTER_OK && plan.rules.threshold == 1);
}

/* `form` has one %s. Each of the values, which "|" divides, must be refused under that name. */
static void check_refused(const char *name, const char *form, const char *values)
{
    char rest[400];
    char words[64];
    TEXT_COPY(rest, values);
    snprintf(words, sizeof words, "plan: %s is ", name);
    for (char *at = rest, *value; (value = strsep(&at, "|")) != NULL;) {
        char fields[400];
        snprintf(fields, sizeof fields, form, value);
        CHECK_FAILS(parse_with(fields), MUSTER_INVALID_ARGUMENT, &error, words);
    }
}

#define COUNTS "0|-1|1.5|'3'|true|[1]|{}|1e300|"
#define WINDOWS "0|-1|0.0001|31536001|'0s'|'-1s'|'8761h'|'soon'|'5 parsecs'|''|true|[1]"
#define DECAYS "1|-0.1|'0.9'|false"
#define POSITIVES "0|-1|1e101|'1'|true"

static void an_impossible_value_is_refused_by_name(void)
{
    check_refused("iterations", "'iterations':%s", COUNTS "2147483648|null");
    check_refused("clients", "'clients':%s", COUNTS "100001|null");
    check_refused("max_samples", "'max_samples':%s", COUNTS "4294967297");
    check_refused("keep_models", "'keep_models':%s", COUNTS "65");
    check_refused("update_ratio", "'update_ratio':%s", "0|-0.5|1.01|80|'80%'|true");
    check_refused("start_window", "'start_window':%s", WINDOWS);
    check_refused("training_window", "'training_window':%s", WINDOWS);
    check_refused("update_window", "'update_window':%s", WINDOWS);
    check_refused("hybrid", "'hybrid':%s", "true|'5m'|[]");
    check_refused("hybrid.window", "'hybrid':{'window':%s}", WINDOWS);
    check_refused("name", "'name':%s", "7|'a\\nb'|['a']");
    check_refused("exclude", "'exclude':%s", "'a'|['']|['a',1]|{}");
    check_refused("hyperparameters", "'hyperparameters':%s", "[]|'{}'|1");
    check_refused("hyperparameters.attempt", "'hyperparameters':{'attempt':%s}", "1");
    check_refused("optimizer", "'optimizer':%s", "'adam'|[]");
    check_refused("optimizer.name", "'optimizer':{'name':%s}", "'sgd'|''|1|null");
    check_refused("optimizer.learning_rate", "'optimizer':{'name':'average','learning_rate':%s}",
                  POSITIVES);
    check_refused("optimizer.momentum", "'optimizer':{'name':'momentum','momentum':%s}", DECAYS);
    check_refused("optimizer.beta1", "'optimizer':{'name':'adam','beta1':%s}", DECAYS);
    check_refused("optimizer.beta2", "'optimizer':{'name':'adam','beta2':%s}", DECAYS);
    check_refused("optimizer.epsilon", "'optimizer':{'name':'adam','epsilon':%s}", POSITIVES);
    CHECK_FAILS(parse_with("'clients':0,'keep_models':0"), MUSTER_INVALID_ARGUMENT, &error,
                "clients is 0: expected a whole number from 1 to 100000");
}

#define PRIVATE "'differential_privacy':{'epsilon':1,'delta':1e-5,'l2_clip':1"

static void secure_aggregation_chooses_its_threshold_and_words(void)
{
    const struct masking *masking = &plan.terms.masking;
    REQUIRE(parse_with("'secure_aggregation':{},'clients':255") == MUSTER_OK);
    CHECK(masking->threshold == 255 && masking->clip == 8 && masking->word_bytes == 8);
    REQUIRE(parse_with("'secure_aggregation':{},'update_ratio':0.1,'max_samples':51") == MUSTER_OK);
    CHECK(masking->threshold == 6 && plan.rules.threshold == 6 && masking->word_bytes == 4);
    REQUIRE(
        parse_with("'secure_aggregation':{'threshold':7},'update_ratio':0.8,'max_samples':52") ==
        MUSTER_OK);
    CHECK(plan.rules.secure_threshold == 7 && plan.rules.threshold == 8 &&
          masking->word_bytes == 8);
    CHECK_FAILS(parse_with("'secure_aggregation':{'bits':32},'max_samples':52"),
                MUSTER_INVALID_ARGUMENT, &error,
                "10 clients x 52 max_samples x 4194304 levels is 2.181e+09, and 32 bits hold "
                "2147483647");
    CHECK_FAILS(parse_with("'secure_aggregation':{'levels':1e9}"), MUSTER_INVALID_ARGUMENT, &error,
                "the sum could overflow");
    CHECK_FAILS(parse_with("'secure_aggregation':{'threshold':5}"), MUSTER_INVALID_ARGUMENT, &error,
                "threshold is 5: expected 6 to 10, which is more than half of the 10 clients");
}

static void impossible_terms_are_refused_by_name(void)
{
    check_refused("clients", "'secure_aggregation':{},'clients':%s", "1|256");
    check_refused("secure_aggregation", "'secure_aggregation':%s", "true|7|[]");
    check_refused("secure_aggregation.threshold", "'secure_aggregation':{'threshold':%s}",
                  COUNTS "11");
    check_refused("secure_aggregation.clip", "'secure_aggregation':{'clip':%s}", POSITIVES);
    check_refused("secure_aggregation.levels", "'secure_aggregation':{'levels':%s}", COUNTS "1e16");
    check_refused("secure_aggregation.bits", "'secure_aggregation':{'bits':%s}", COUNTS "16");
    check_refused("secure_aggregation.window", "'secure_aggregation':{'window':%s}", WINDOWS);
    check_refused("secure_aggregation.metrics", "'secure_aggregation':{'metrics':%s}",
                  "'loss'|['']|[1]|['a','a']");
    check_refused("secure_aggregation.metrics", PRIVATE "},'secure_aggregation':{'metrics':%s}",
                  "['loss']");
    check_refused("differential_privacy.epsilon",
                  "'differential_privacy':{'delta':0.1,'l2_clip':1,'epsilon':%s}",
                  POSITIVES "|null");
    check_refused("differential_privacy.delta",
                  "'differential_privacy':{'epsilon':1,'l2_clip':1,'delta':%s}", DECAYS "|0|null");
    check_refused("differential_privacy.l2_clip",
                  "'differential_privacy':{'epsilon':1,'delta':0.1,'l2_clip':%s}",
                  POSITIVES "|null");
    check_refused("differential_privacy.noise", PRIVATE ",'noise':%s}", "'server'|1|''");
    check_refused("differential_privacy.max_epsilon", PRIVATE ",'max_epsilon':%s}",
                  POSITIVES "|0.9");
}

static void check_typos(const char *prefix, const char *form, const char *names)
{
    char rest[400];
    TEXT_COPY(rest, names);
    for (char *at = rest, *name; (name = strsep(&at, " ")) != NULL;) {
        char fields[128];
        char words[128];
        snprintf(fields, sizeof fields, form, name + 1);
        snprintf(words, sizeof words, "there is no field \"%s%s\"", prefix, name + 1);
        CHECK_FAILS(parse_with(fields), MUSTER_INVALID_ARGUMENT, &error, words);
        CHECK_CONTAINS(error.message, name);
    }
}

static void a_typo_is_named_beside_the_right_spelling(void)
{
    check_typos("", "'%s':1",
                "name model iterations clients update_ratio start_window training_window "
                "update_window hyperparameters optimizer exclude hybrid max_samples keep_models");
    check_typos("optimizer.", "'optimizer':{'name':'adam','%s':0.5}",
                "name learning_rate beta1 beta2 epsilon");
    check_typos("optimizer.", "'optimizer':{'name':'momentum','%s':0.5}", "momentum");
    check_typos("optimizer.", "'optimizer':{'%s':'adam'}", "name");
    check_typos("secure_aggregation.", "'secure_aggregation':{'%s':1}",
                "threshold clip levels bits metrics window");
    check_typos("differential_privacy.", "'differential_privacy':{'%s':1}",
                "epsilon delta l2_clip noise max_epsilon");
    check_typos("hybrid.", "'hybrid':{'%s':1}", "window");
    CHECK_FAILS(parse_with("'optimizer':{'name':'adam','momentum':0.5}"), MUSTER_INVALID_ARGUMENT,
                &error, "no field \"optimizer.momentum\"");
    CHECK_FAILS(plan_parse("{\"iteration\":1,\"clients\":1}", "", &plan, &error),
                MUSTER_INVALID_ARGUMENT, &error, "no field \"iteration\"");
}

static void changes_are_a_merge_patch(void)
{
    const char *text = "{\"iterations\":5,\"clients\":10,\"hybrid\":{},"
                       "\"hyperparameters\":{\"a\":1,\"b\":{\"c\":2},\"d\":3}}";
    REQUIRE(plan_parse(text,
                       "{\"clients\":2,\"hybrid\":null,"
                       "\"hyperparameters\":{\"a\":{\"x\":null},\"b\":{\"e\":4},\"d\":null}}",
                       &plan, &error) == MUSTER_OK);
    CHECK_TEXT(plan.text, "{\"iterations\":5,\"clients\":2,"
                          "\"hyperparameters\":{\"a\":{},\"b\":{\"c\":2,\"e\":4}}}");
    CHECK_NUMBER(plan.rules.review_window_ms, 0);
    CHECK_FAILS(parse_with("'model':'m'"), MUSTER_INVALID_ARGUMENT, &error, "\"model\" cannot be");
    CHECK_FAILS(parse_with("clients"), MUSTER_INVALID_ARGUMENT, &error, "changes: line 1");
}

static void files_as_editors_save_them(void)
{
    static const char windows[] = "\xEF\xBB\xBF{\r\n\t\"model\": \"m.safetensors\",\r\n"
                                  "\t\"iterations\": 5,\r\n\t\"clients\": 10\r\n}\r\n\r\n";
    static const char wide[] = "\xFF\xFE{\0}\0";
    static const char *const cases[][2] = {
        {"", "line 1"},
        {"[" LEAST "]", "expected a JSON object"},
        {"{\r\n\"clients\": 1,\r\n}", "line 3, column 1"},
        {"{\"clients\":1,\"clients\":2}", "duplicate object key"},
        {"{\"model\":\"\"}", "model is \"\": expected the path"},
        {"{\"model\":7}", "model is 7"},
        {"{\"iterations\":1}", "clients is missing"},
    };
    struct path model;
    REQUIRE(read_bytes(windows, sizeof windows - 1, &model) == MUSTER_OK);
    CHECK_TEXT(plan.text, LEAST);
    CHECK_TEXT(model.text, "/proc/self/fd/m.safetensors");
    const char *absolute = "{\"model\":\"/m\",\"iterations\":1,\"clients\":1}";
    CHECK(read_bytes(absolute, strlen(absolute), &model) == MUSTER_OK);
    CHECK_TEXT(model.text, "/m");
    CHECK(read_bytes(LEAST, strlen(LEAST), &model) == MUSTER_OK && model.text[0] == '\0');
    CHECK_FAILS(read_bytes(wide, sizeof wide - 1, &model), MUSTER_INVALID_ARGUMENT, &error,
                "save it as UTF-8");
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        CHECK_FAILS(read_bytes(cases[i][0], strlen(cases[i][0]), &model), MUSTER_INVALID_ARGUMENT,
                    &error, cases[i][1]);
        CHECK_CONTAINS(error.message, "plan /proc/self/fd/");
    }
}

static muster_status parse_with_zeroes(const char *form, int count)
{
    static char fields[LIMIT_PLAN_BYTES + 64];
    snprintf(fields, sizeof fields, form, count, 0);
    return parse_with(fields);
}

static void the_limits_of_size(void)
{
    const char *form = "'hyperparameters':{'a':'%0*d'}";
    REQUIRE(parse_with_zeroes(form, 1) == MUSTER_OK);
    const int room = LIMIT_PLAN_BYTES - (int)strlen(plan.text) + 1;
    REQUIRE(parse_with_zeroes(form, room) == MUSTER_OK);
    CHECK_NUMBER(strlen(plan.text), LIMIT_PLAN_BYTES);
    CHECK_FAILS(parse_with_zeroes(form, room + 1), MUSTER_INVALID_ARGUMENT, &error,
                "larger than the limit of 65536 bytes");
    CHECK(parse_with_zeroes("'name':'%0*d'", LIMIT_NAME_BYTES) == MUSTER_OK);
    CHECK_NUMBER(strlen(plan.name), LIMIT_NAME_BYTES);
    CHECK_FAILS(parse_with_zeroes("'name':'%0*d'", LIMIT_NAME_BYTES + 1), MUSTER_INVALID_ARGUMENT,
                &error, "name is");
}

/* Returns a letter for each tensor: x if it is excluded, and b if it is a buffer. */
static const char *exclude(struct layout *layout, const char *fields)
{
    static char marks[8];
    REQUIRE(parse_with(fields) == MUSTER_OK);
    if (tensor_roles_mark(&plan, layout, &error) != MUSTER_OK)
        return error.message;
    for (size_t i = 0; i < layout->count; i++)
        marks[i] = *(layout->specs[i]->is_excluded ? "x" : layout->specs[i]->is_buffer ? "b" : "-");
    marks[layout->count] = '\0';
    return marks;
}

static void tensors_are_left_out_by_pattern(void)
{
    static const char *const names[] = {"bn", "bn.mean", "bn.count", "mask"};
    struct layout layout;
    REQUIRE(layout_init(&layout, COUNT_OF(names), "", NULL) == MUSTER_OK);
    for (size_t i = 0; i < COUNT_OF(names); i++)
        REQUIRE(layout_add(&layout, names[i], i < 3 ? "F32" : "BOOL", NULL, 0, NULL) == MUSTER_OK);
    CHECK_TEXT(exclude(&layout, "'exclude':['bn.*']"), "-xxx");
    CHECK_TEXT(exclude(&layout, "'exclude':['bn','bn.count']"), "x-xx");
    CHECK_TEXT(exclude(&layout, ""), "---x");
    CHECK_CONTAINS(exclude(&layout, "'exclude':['bn.']"), "exclude has \"bn.\", but the model");
    CHECK_TEXT(exclude(&layout, "'exclude':['*.mean']"), "-x-x");
    CHECK_TEXT(exclude(&layout, "'exclude':['b*n'],'buffers':['**n*n*']"), "xxbx");
    CHECK_CONTAINS(exclude(&layout, "'buffers':['b?']"), "buffers has \"b?\"");
    CHECK_CONTAINS(exclude(&layout, "'exclude':['bn*']"), "no tensor left to average");
    layout_fini(&layout);
}

static void statistics_and_counters_are_buffers(void)
{
    static const char *const names[] = {"running_var", "a.running_mean", "a.num_batches_tracked",
                                        "my_running_var", "steps"};
    struct layout layout;
    REQUIRE(layout_init(&layout, COUNT_OF(names), "", NULL) == MUSTER_OK);
    for (size_t i = 0; i < COUNT_OF(names); i++)
        REQUIRE(layout_add(&layout, names[i], i < 4 ? "F32" : "I32", NULL, 0, NULL) == MUSTER_OK);
    CHECK_TEXT(exclude(&layout, ""), "bbb-b");
    CHECK_TEXT(exclude(&layout, "'differential_privacy':{'epsilon':1,'delta':0.1,'l2_clip':1}"),
               "bbx-x");
    layout_fini(&layout);
}

static muster_status check_depth(size_t depth)
{
    char fields[3 * LIMIT_PLAN_DEPTH] = "'hyperparameters':{'a':";
    for (size_t i = 0; i < 2 * (depth - 2); i++)
        text_append(fields, sizeof fields, i < depth - 2 ? "[" : "]");
    text_append(fields, sizeof fields, "}");
    REQUIRE(parse_with(fields) == MUSTER_OK);
    return plan_check_depth(&plan, &error);
}

static void the_limit_of_depth(void)
{
    CHECK(check_depth(LIMIT_PLAN_DEPTH) == MUSTER_OK);
    CHECK_FAILS(check_depth(LIMIT_PLAN_DEPTH + 1), MUSTER_INVALID_ARGUMENT, &error,
                "nested 101 levels deep");
}

UNIT_MAIN(CASE(the_defaults), CASE(every_field_is_read),
          CASE(the_threshold_is_the_ratio_rounded_up), CASE(an_impossible_value_is_refused_by_name),
          CASE(a_typo_is_named_beside_the_right_spelling), CASE(changes_are_a_merge_patch),
          CASE(files_as_editors_save_them), CASE(the_limits_of_size),
          CASE(secure_aggregation_chooses_its_threshold_and_words),
          CASE(impossible_terms_are_refused_by_name), CASE(tensors_are_left_out_by_pattern),
          CASE(statistics_and_counters_are_buffers), CASE(the_limit_of_depth))
