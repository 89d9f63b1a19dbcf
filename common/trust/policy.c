#include "common/trust/policy.h"

#include <jansson.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/file.h"
#include "common/base/parse.h"
#include "common/base/text.h"
#include "common/trust/host_pattern.h"
#include "common/trust/pattern.h"
#include "common/trust/rule.h"
#include "common/trust/subject_pattern.h"
#include "common/trust/uri_pattern.h"

enum {
    POLICY_VERSION = 1
};

/* Indexed by identity_kind. The kind "none" gives a stranger. */
static const char *const kind_names[] = {"scheduler", "server", "admin", "node",
                                         "client",    "none",   NULL};

static bool has_pattern(const struct rule *rule)
{
    return rule->pattern != NULL || rule->subject.count > 0;
}

static muster_status read_pattern(enum rule_field field, const char *text, struct rule *rule,
                                  muster_error *error)
{
    if (has_pattern(rule))
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "the rule already has \"%s\"; give each pattern a rule of its own",
                         rule_field_names[rule->matched]);
    rule->matched = field;
    const muster_status status = text_check_name(
        "it", text, field == FIELD_SUBJECT ? LIMIT_SUBJECT_PATTERN_BYTES : LIMIT_PATTERN_BYTES,
        error);
    if (status != MUSTER_OK)
        return status;
    if (strcmp(text, "*") == 0)
        return (rule->pattern = strdup(PATTERN_ANY)) != NULL ? MUSTER_OK : error_no_memory(error);
    return field == FIELD_DNS   ? host_pattern_parse(text, &rule->pattern, error)
           : field == FIELD_URI ? uri_pattern_parse(text, &rule->pattern, error)
                                : subject_parse_pattern(text, &rule->subject, error);
}

static muster_status read_job(const char *text, struct rule *rule, muster_error *error)
{
    if (strcmp(text, "*") == 0)
        return MUSTER_OK;
    if (strchr(text, '*') != NULL)
        return error_set(error, MUSTER_INVALID_ARGUMENT, "expected one job's name, or * for any");
    TEXT_COPY(rule->job, text);
    return text_check_name("it", text, LIMIT_NAME_BYTES, error);
}

static muster_status read_field(const char *key, const json_t *value, struct rule *rule,
                                muster_error *error)
{
    int field;
    if (parse_choice(key, rule_field_names, &field, error) != MUSTER_OK)
        return error_wrap(error, MUSTER_INVALID_ARGUMENT, "unknown field \"%.40s\"", key);
    if (field == FIELD_COMMENT)
        return MUSTER_OK;
    if (!json_is_string(value))
        return error_set(error, MUSTER_INVALID_ARGUMENT, "\"%s\" must be a string", key);

    char text[2 * LIMIT_SUBJECT_PATTERN_BYTES];
    int kind = IDENTITY_STRANGER;
    text_trim(text, sizeof text, json_string_value(value));
    const muster_status status =
        text[0] == '\0'       ? error_set(error, MUSTER_INVALID_ARGUMENT, "it must not be empty")
        : field == FIELD_KIND ? parse_choice(text, kind_names, &kind, error)
        : field == FIELD_JOB  ? read_job(text, rule, error)
                              : read_pattern((enum rule_field)field, text, rule, error);
    if (status != MUSTER_OK)
        return error_wrap(error, MUSTER_INVALID_ARGUMENT, "\"%s\" is \"%.80s\"", key, text);
    if (field == FIELD_KIND)
        rule->kind = (enum identity_kind)kind;
    return MUSTER_OK;
}

/* Refuses a rule that would not do what its writer thinks. */
static muster_status check_sense(const struct rule *rule, muster_error *error)
{
    const bool grants = rule->kind != IDENTITY_STRANGER;
    const char *flaw = NULL;
    if (rule->matched == FIELD_URI && grants && uri_is_ours(rule->pattern))
        flaw = "a muster:// name states its own rights, so only \"none\" applies to it";
    else if (!grants && rule->job[0] != '\0')
        flaw = "\"none\" shuts out of every job, so it takes no \"job\"";
    return flaw != NULL ? error_set(error, MUSTER_INVALID_ARGUMENT, "%s", flaw) : MUSTER_OK;
}

static muster_status read_rule(json_t *object, struct rule *rule, muster_error *error)
{
    const char *key;
    const json_t *value;
    rule->kind = IDENTITY_UNCHECKED;
    json_object_foreach (object, key, value) {
        if (read_field(key, value, rule, error) != MUSTER_OK)
            return MUSTER_INVALID_ARGUMENT;
    }
    if (!has_pattern(rule) || rule->kind == IDENTITY_UNCHECKED)
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "expected an object with \"kind\", and one of \"dns\", \"uri\" and "
                         "\"subject\"");
    return check_sense(rule, error);
}

/* Whether the rule `wide` matches every name that `narrow` does. Only a star matches a star, so it
 * is enough to match `narrow`'s pattern as if it were a name. */
static bool covers(const struct rule *wide, const struct rule *narrow)
{
    if (wide->matched != narrow->matched)
        return false;
    if (wide->pattern == NULL)
        return subject_matches(&wide->subject, &narrow->subject);
    if (narrow->pattern == NULL)
        return true;
    if (strcmp(narrow->pattern, PATTERN_ANY) == 0)
        return false;
    return wide->matched == FIELD_URI
               ? !uri_is_ours(narrow->pattern) && uri_pattern_covers(wide->pattern, narrow->pattern)
               : wide->matched == FIELD_DNS && host_pattern_covers(wide->pattern, narrow->pattern);
}

/* Refuses a rule that an earlier one hides. A "none" rule that was added at the end, below the rule
 * that admits its name, would do nothing. */
static muster_status check_reached(const struct policy *policy, const struct rule *rule,
                                   muster_error *error)
{
    const struct rule *first = policy->rules;
    while (rule->kind == IDENTITY_STRANGER && first < rule && !covers(first, rule))
        first++;
    if (rule->kind != IDENTITY_STRANGER || first == rule || first->kind == IDENTITY_STRANGER)
        return MUSTER_OK;
    return error_set(error, MUSTER_INVALID_ARGUMENT,
                     "rule %td lets that name in, and the first rule that matches decides; move "
                     "this one above it",
                     first - policy->rules + 1);
}

static muster_status check_outline(json_t *root, muster_error *error)
{
    const char *key;
    const json_t *value;
    json_object_foreach (root, key, value) {
        if (strcmp(key, "version") == 0 && json_integer_value(value) != POLICY_VERSION)
            return error_set(error, MUSTER_INVALID_ARGUMENT,
                             "this release reads only \"version\": %d", POLICY_VERSION);
        if (strcmp(key, "version") != 0 && strcmp(key, "rules") != 0 && strcmp(key, "comment") != 0)
            return error_set(error, MUSTER_INVALID_ARGUMENT,
                             "unknown field \"%.40s\": expected version, rules or comment", key);
    }
    const json_t *rules = json_object_get(root, "rules");
    if (!json_is_array(rules))
        return error_set(error, MUSTER_INVALID_ARGUMENT, "expected {\"rules\": [...]}");
    if (json_array_size(rules) > LIMIT_POLICY_RULES)
        return error_set(error, MUSTER_INVALID_ARGUMENT, "it has %zu rules; the limit is %d",
                         json_array_size(rules), LIMIT_POLICY_RULES);
    return MUSTER_OK;
}

static muster_status read_rules(const json_t *rules, struct policy **out, muster_error *error)
{
    const size_t count = json_array_size(rules);
    struct policy *policy = calloc(1, sizeof *policy + count * sizeof(struct rule));
    if (policy == NULL)
        return error_no_memory(error);
    policy->count = count;
    for (size_t i = 0; i < count; i++) {
        if (read_rule(json_array_get(rules, i), &policy->rules[i], error) != MUSTER_OK ||
            check_reached(policy, &policy->rules[i], error) != MUSTER_OK) {
            policy_free(policy);
            return error_wrap(error, MUSTER_INVALID_ARGUMENT, "rule %zu", i + 1);
        }
    }
    *out = policy;
    return MUSTER_OK;
}

muster_status policy_parse(const uint8_t *text, size_t size, struct policy **out,
                           muster_error *error)
{
    if (memchr(text, '\0', size) != NULL)
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "it is not UTF-8 text; if it is UTF-16, convert it");
    const size_t mark = text_bom_size(text, size);
    json_error_t problem;
    json_t *root =
        json_loadb((const char *)text + mark, size - mark, JSON_REJECT_DUPLICATES, &problem);
    if (root == NULL)
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "cannot parse the JSON at line %d, column %d: %s", problem.line,
                         problem.column, problem.text);
    muster_status status = check_outline(root, error);
    if (status == MUSTER_OK)
        status = read_rules(json_object_get(root, "rules"), out, error);
    json_decref(root);
    return status;
}

muster_status policy_load(const char *path, struct policy **out, muster_error *error)
{
    struct buffer contents = {0};
    muster_status status = file_read(path, LIMIT_POLICY_BYTES, &contents, error);
    if (status == MUSTER_OK &&
        (status = policy_parse(buffer_data(&contents), buffer_size(&contents), out, error)) !=
            MUSTER_OK)
        error_prepend(error, "the policy in %s", path);
    buffer_fini(&contents);
    return status;
}

void policy_free(struct policy *policy)
{
    for (size_t i = 0; i < policy_rule_count(policy); i++) {
        free(policy->rules[i].pattern);
        subject_fini(&policy->rules[i].subject);
    }
    free(policy);
}

size_t policy_rule_count(const struct policy *policy)
{
    return policy != NULL ? policy->count : 0;
}
