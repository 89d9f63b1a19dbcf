/* The policy file, which gives rights to certificates that have no muster:// name:
 *     {"rules": [{"dns": "*.ml.example", "kind": "node", "job": "*"}]}
 * docs/security.md describes it. */
#pragma once

#include "common/base/error.h"
#include "common/pki/identity.h"
#include "common/trust/policy_identify.h"

struct policy;

muster_status policy_parse(const uint8_t *text, size_t size, struct policy **out,
                           muster_error *error);
muster_status policy_load(const char *path, struct policy **out, muster_error *error);

/* Accepts NULL. */
void policy_free(struct policy *policy);

/* NULL counts as a policy without rules. */
size_t policy_rule_count(const struct policy *policy);
