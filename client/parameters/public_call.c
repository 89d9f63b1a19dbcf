#include "client/parameters/public_call.h"

#include "client/node/attachment.h"

muster_status handle_begin(muster_parameters *parameters, muster_error *error)
{
    if (parameters == NULL)
        return error_set(error, MUSTER_INVALID_ARGUMENT, "the handle is NULL");
    parameters->calls++;
    return attachment_check_usable(parameters->node, error);
}
