#include "common/trust/rule.h"

const char *const rule_field_names[] = {"dns", "uri", "subject", "kind", "job", "comment", NULL};
