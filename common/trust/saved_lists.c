#include "common/trust/saved_lists.h"

#include <string.h>
#include <unistd.h>

#include "common/base/file.h"
#include "common/base/text.h"
#include "common/pki/pem.h"

muster_status saved_lists_read(const char *path, struct credentials *credentials,
                               muster_error *error)
{
    if (path[0] == '\0' || access(path, F_OK) != 0)
        return MUSTER_OK;
    STACK_OF(X509_CRL) *lists = NULL;
    muster_status status = pem_read_revocation_lists(path, &lists, error);
    if (status == MUSTER_OK)
        status =
            revocations_keep(&credentials->revocations, lists, credentials->authorities, error);
    else
        error_append(error, "; it is a copy of ca.crl, so delete it if that is up to date");
    sk_X509_CRL_pop_free(lists, X509_CRL_free);
    return status;
}

muster_status saved_lists_write(const char *path, const struct credentials *credentials,
                                muster_error *error)
{
    if (path[0] == '\0')
        return MUSTER_OK;
    struct buffer text = {0};
    struct buffer saved = {0};
    muster_status status = revocations_print(&credentials->revocations, &text, error);
    const size_t size = buffer_size(&text);
    const bool is_saved = file_read(path, size, &saved, NULL) == MUSTER_OK &&
                          buffer_size(&saved) == size &&
                          memcmp(buffer_data(&saved), buffer_data(&text), size) == 0;
    if (status == MUSTER_OK && size > 0 && !is_saved) {
        struct replacement file = {.mode = 0600, .bytes = buffer_data(&text), .size = size};
        TEXT_COPY(file.path.text, path);
        status = file_replace(&file, 1, error);
    }
    buffer_fini(&text);
    buffer_fini(&saved);
    return status == MUSTER_OK ? status : error_wrap(error, status, "save the revocation lists");
}
