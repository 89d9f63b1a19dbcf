#include "common/base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "common/base/text_write.h"

enum {
    DRAFT_BYTES = 1024
};

void error_fill(muster_error *error, struct error_fields fields, const char *format, ...)
{
    if (error == NULL)
        return;

    char draft[DRAFT_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(draft, sizeof draft, format, arguments);
    va_end(arguments);
    if (fields.os_errno != 0) {
        char description[128];
        text_append(draft, sizeof draft, ": %s",
                    strerror_r(fields.os_errno, description, sizeof description));
    }
    error->status = fields.status;
    error->reason = fields.reason;
    error->rank = fields.rank;
    error->os_errno = fields.os_errno;
    text_escape(error->message, sizeof error->message, draft);
}

void error_prepend(muster_error *error, const char *format, ...)
{
    if (error == NULL)
        return;

    char draft[DRAFT_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(draft, sizeof draft, format, arguments);
    va_end(arguments);
    text_append(draft, sizeof draft, ": %s", error->message);
    text_escape(error->message, sizeof error->message, draft);
}

void error_append(muster_error *error, const char *format, ...)
{
    if (error == NULL)
        return;

    char draft[DRAFT_BYTES];
    text_copy(draft, sizeof draft, error->message);
    const size_t length = strlen(draft);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(draft + length, sizeof draft - length, format, arguments);
    va_end(arguments);
    text_escape(error->message, sizeof error->message, draft);
}

const char *error_status_name(muster_status status)
{
    static const char *const names[] = {"OK",
                                        "CANCELLED",
                                        "UNKNOWN",
                                        "INVALID_ARGUMENT",
                                        "DEADLINE_EXCEEDED",
                                        "NOT_FOUND",
                                        "ALREADY_EXISTS",
                                        "PERMISSION_DENIED",
                                        "RESOURCE_EXHAUSTED",
                                        "FAILED_PRECONDITION",
                                        "ABORTED",
                                        "OUT_OF_RANGE",
                                        "UNIMPLEMENTED",
                                        "INTERNAL",
                                        "UNAVAILABLE",
                                        "DATA_LOSS",
                                        "UNAUTHENTICATED"};
    return names[status >= 0 && (size_t)status < COUNT_OF(names) ? status : MUSTER_UNKNOWN];
}
