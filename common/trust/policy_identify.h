/* Applies a policy's rules to a certificate. */
#pragma once

#include "common/pki/identity.h"

struct policy;

/* The first rule that matches decides. A certificate that has a muster:// name keeps it, unless
 * that rule's kind is "none". */
struct identity policy_identify(const struct policy *policy, X509 *certificate);
