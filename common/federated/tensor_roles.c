#include "common/federated/tensor_roles.h"

#include <jansson.h>
#include <string.h>

#include "common/tensor/elements.h"

/* Matches a name against a pattern. Only * is special, since names such as "layers[0].weight" must
 * match themselves. */
static bool matches(const char *pattern, const char *name)
{
    const char *after_star = NULL;
    const char *retry = name;
    while (*name != '\0') {
        if (*pattern == '*') {
            after_star = ++pattern;
            retry = name;
        } else if (*pattern == *name) {
            pattern++;
            name++;
        } else if (after_star != NULL) {
            pattern = after_star;
            name = ++retry;
        } else {
            return false;
        }
    }
    return pattern[strspn(pattern, "*")] == '\0';
}

static bool has_last_part(const struct tensor_spec *spec, const char *part)
{
    const char *dot = strrchr(spec->name, '.');
    return strcmp(dot != NULL ? dot + 1 : spec->name, part) == 0;
}

/* Marks the roles that follow from the tensors' types and names. Under differential privacy a
 * counter is excluded: its change would use up the whole of `l2_clip`, and the noise would drown
 * it. */
static void mark_defaults(const struct plan *plan, struct layout *layout)
{
    bool has_floats = false;
    for (size_t i = 0; i < layout->count; i++)
        has_floats |= dtype_is_floating(layout->specs[i]->dtype);
    for (size_t i = 0; i < layout->count; i++) {
        struct tensor_spec *spec = layout->specs[i];
        const bool is_counter =
            !dtype_is_floating(spec->dtype) || has_last_part(spec, "num_batches_tracked");
        spec->is_buffer =
            is_counter || has_last_part(spec, "running_mean") || has_last_part(spec, "running_var");
        spec->is_excluded =
            spec->is_boolean || (is_counter && has_floats && terms_are_private(&plan->terms));
    }
}

/* Marks the tensors that the patterns match. Returns the first pattern that matches nothing, or
 * NULL. */
static const char *mark_patterns(const json_t *patterns, bool excludes, struct layout *layout)
{
    const char *unmatched = NULL;
    for (size_t k = 0; k < json_array_size(patterns); k++) {
        const char *pattern = json_string_value(json_array_get(patterns, k));
        bool has_matched = false;
        for (size_t i = 0; i < layout->count; i++) {
            struct tensor_spec *spec = layout->specs[i];
            if (!matches(pattern, spec->name))
                continue;
            has_matched = true;
            spec->is_excluded |= excludes;
            spec->is_buffer = true;
        }
        if (!has_matched && unmatched == NULL)
            unmatched = pattern;
    }
    return unmatched;
}

muster_status tensor_roles_mark(const struct plan *plan, struct layout *layout, muster_error *error)
{
    json_t *object = json_loads(plan->text, 0, NULL);
    if (object == NULL)
        return error_no_memory(error);
    mark_defaults(plan, layout);
    const char *no_buffer = mark_patterns(json_object_get(object, "buffers"), false, layout);
    const char *no_exclusion = mark_patterns(json_object_get(object, "exclude"), true, layout);
    bool has_any = false;
    for (size_t i = 0; i < layout->count; i++) {
        layout->specs[i]->is_buffer &= !layout->specs[i]->is_excluded;
        has_any |= !layout->specs[i]->is_excluded;
    }
    muster_status status = MUSTER_OK;
    if (no_exclusion != NULL || no_buffer != NULL)
        status = error_set(error, MUSTER_INVALID_ARGUMENT,
                           "plan: %s has \"%.200s\", but the model has no such tensor",
                           no_exclusion != NULL ? "exclude" : "buffers",
                           no_exclusion != NULL ? no_exclusion : no_buffer);
    else if (!has_any)
        status = error_set(error, MUSTER_INVALID_ARGUMENT,
                           "plan: the model has no tensor left to average");
    json_decref(object);
    return status;
}

bool tensor_roles_is_variance(const struct tensor_spec *spec)
{
    return spec->is_buffer && (matches("*var", spec->name) || matches("*variance*", spec->name));
}
