#include "common/trust/policy.h"

#include <jansson.h>
#include <openssl/x509v3.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/file.h"
#include "common/base/parse.h"
#include "common/base/text.h"
#include "common/trust/pattern.h"

enum {
    POLICY_VERSION = 1
};

enum field {
    FIELD_DNS,
    FIELD_URI,
    FIELD_SUBJECT,
    FIELD_KIND,
    FIELD_JOB,
    FIELD_COMMENT,
};

static const char *const field_names[] = {"dns", "uri", "subject", "kind", "job", "comment", NULL};

/* By identity_kind: "none" makes a stranger. */
static const char *const kind_names[] = {"scheduler", "server", "admin", "node",
                                         "client",    "none",   NULL};

struct rule {
    enum field matched;
    char pattern[LIMIT_PATTERN_BYTES + 1];
    enum identity_kind kind;
    char job[LIMIT_NAME_BYTES + 1];
};

struct policy {
    size_t count;
    struct rule rules[];
};

static muster_status read_pattern(enum field field, const char *text, struct rule *rule,
                                  muster_error *error)
{
    if (rule->pattern[0] != '\0')
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "the rule already has \"%s\"; give each pattern a rule of its own",
                         field_names[rule->matched]);
    rule->matched = field;
    TEXT_COPY(rule->pattern, text);
    const muster_status status = text_check_name("it", text, LIMIT_PATTERN_BYTES, error);
    return status == MUSTER_OK && field == FIELD_SUBJECT ? pattern_check_subject(text, error)
                                                         : status;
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
    if (parse_choice(key, field_names, &field, error) != MUSTER_OK)
        return error_wrap(error, MUSTER_INVALID_ARGUMENT, "unknown field \"%.40s\"", key);
    if (field == FIELD_COMMENT)
        return MUSTER_OK;
    if (!json_is_string(value))
        return error_set(error, MUSTER_INVALID_ARGUMENT, "\"%s\" must be a string", key);

    char text[2 * LIMIT_PATTERN_BYTES];
    int kind = IDENTITY_STRANGER;
    text_trim(text, sizeof text, json_string_value(value));
    const muster_status status =
        text[0] == '\0'       ? error_set(error, MUSTER_INVALID_ARGUMENT, "it must not be empty")
        : field == FIELD_KIND ? parse_choice(text, kind_names, &kind, error)
        : field == FIELD_JOB  ? read_job(text, rule, error)
                              : read_pattern((enum field)field, text, rule, error);
    if (status != MUSTER_OK)
        return error_wrap(error, MUSTER_INVALID_ARGUMENT, "\"%s\" is \"%.80s\"", key, text);
    if (field == FIELD_KIND)
        rule->kind = (enum identity_kind)kind;
    return MUSTER_OK;
}

static bool is_ours(const char *uri)
{
    return strncasecmp(uri, "muster://", strlen("muster://")) == 0;
}

/* Refuses a rule that would not do what its writer thinks. */
static muster_status check_sense(const struct rule *rule, muster_error *error)
{
    const bool grants = rule->kind != IDENTITY_STRANGER;
    const char *flaw = NULL;
    if (rule->matched == FIELD_DNS && strchr(rule->pattern, '/') != NULL)
        flaw = "no DNS name has a slash; for a URI, use \"uri\"";
    else if (rule->matched == FIELD_URI && grants && is_ours(rule->pattern))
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
    if (rule->pattern[0] == '\0' || rule->kind == IDENTITY_UNCHECKED)
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "expected an object with \"kind\", and one of \"dns\", \"uri\" and "
                         "\"subject\"");
    return check_sense(rule, error);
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
        if (read_rule(json_array_get(rules, i), &policy->rules[i], error) != MUSTER_OK) {
            free(policy);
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
    free(policy);
}

size_t policy_rule_count(const struct policy *policy)
{
    return policy != NULL ? policy->count : 0;
}

/* A rule that shuts out a muster:// name does so whatever job that is confined to. */
static bool matches_name(const struct rule *rule, struct certificate_name name)
{
    if (rule->matched == FIELD_DNS)
        return pattern_matches_dns(rule->pattern, name.text);
    if (is_ours(name.text) && strchr(rule->pattern, '?') == NULL)
        name.text[strcspn(name.text, "?")] = '\0';
    return pattern_matches_uri(rule->pattern, name.text);
}

/* Gives the first of the names that the rule matches, in the order of strcmp, after `previous`. */
static bool match_next(const struct rule *rule, const GENERAL_NAMES *names, const char *previous,
                       struct certificate_name *out)
{
    struct certificate_name name;
    out->text[0] = '\0';
    for (int i = 0; i < sk_GENERAL_NAME_num(names); i++) {
        const GENERAL_NAME *general = sk_GENERAL_NAME_value(names, i);
        if (general->type == (rule->matched == FIELD_DNS ? GEN_DNS : GEN_URI) &&
            certificate_format_name(general, &name) && strcmp(name.text, previous) > 0 &&
            (out->text[0] == '\0' || strcmp(name.text, out->text) < 0) && matches_name(rule, name))
            *out = name;
    }
    return out->text[0] != '\0';
}

struct matches {
    char text[LIMIT_MATCHED_NAMES * sizeof(struct certificate_name)];
    size_t count;
};

/* Joins all the names that match. Hosts that share one of their names then stay apart, and a
 * renewal that lists them in another order changes nothing. It counts to one past the limit. */
static bool match(const struct rule *rule, X509 *certificate, const GENERAL_NAMES *names,
                  struct matches *out)
{
    struct certificate_name name;
    out->text[0] = '\0';
    out->count = 0;
    if (rule->matched == FIELD_SUBJECT) {
        const X509_NAME *subject = X509_get_subject_name(certificate);
        return pattern_matches_subject(rule->pattern, subject) &&
               certificate_format_subject(subject, &name) && TEXT_COPY(out->text, name.text);
    }
    for (struct certificate_name previous = {""};
         out->count <= LIMIT_MATCHED_NAMES && match_next(rule, names, previous.text, &name);
         previous = name)
        text_append(out->text, sizeof out->text, "%s%s", out->count++ > 0 ? "," : "", name.text);
    return out->count > 0;
}

/* The prefix keeps it apart from every name that `muster certs` gives. One that is too long ends in
 * a digest instead, since two that were cut to the same would be one identity. */
static bool name_after(enum field field, const char *matched, struct identity *identity)
{
    enum {
        DIGEST_DIGITS = 32
    };
    char *name = identity->name;
    name[0] = '\0';
    if (text_append(name, sizeof identity->name, "%s:%s", field_names[field], matched))
        return true;
    uint8_t digest[EVP_MAX_MD_SIZE];
    if (!EVP_Digest(matched, strlen(matched), digest, NULL, EVP_sha256(), NULL))
        return false;
    name[LIMIT_NAME_BYTES - DIGEST_DIGITS - 1] = '~';
    text_hex(name + LIMIT_NAME_BYTES - DIGEST_DIGITS, digest, DIGEST_DIGITS / 2);
    return true;
}

struct identity policy_identify(const struct policy *policy, X509 *certificate)
{
    struct identity identity = identity_of_certificate(certificate);
    if (policy_rule_count(policy) == 0)
        return identity;

    GENERAL_NAMES *names = X509_get_ext_d2i(certificate, NID_subject_alt_name, NULL, NULL);
    const struct rule *rule = policy->rules;
    const bool is_stated = identity_is_stated(certificate);
    struct matches matched;
    while (rule < policy->rules + policy->count &&
           ((is_stated && rule->kind != IDENTITY_STRANGER) ||
            !match(rule, certificate, names, &matched)))
        rule++;
    GENERAL_NAMES_free(names);
    if (rule == policy->rules + policy->count)
        return identity;

    if (rule->kind == IDENTITY_STRANGER) {
        identity.kind = IDENTITY_STRANGER;
        identity.job[0] = identity.name[0] = '\0';
        text_append(identity.name, sizeof identity.name, "\"%.90s\", which rule %td shuts out",
                    matched.text, rule - policy->rules + 1);
    } else if (matched.count > LIMIT_MATCHED_NAMES) {
        identity.name[0] = '\0';
        text_append(identity.name, sizeof identity.name,
                    "\"%.50s\", of whose names rule %td matches over the limit of %d", matched.text,
                    rule - policy->rules + 1, LIMIT_MATCHED_NAMES);
    } else if (name_after(rule->matched, matched.text, &identity)) {
        identity.kind = rule->kind;
        TEXT_COPY(identity.job, rule->job);
    }
    return identity;
}
