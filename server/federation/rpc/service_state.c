#include "server/federation/rpc/service_state.h"

#include <string.h>

#include "common/rpc/server.h"

bool fl_service_is_in_safe_mode(const struct fl_service *service, struct answer *out)
{
    if (service->view.safe_mode[0] != '\0')
        *out = answer_of(VERDICT_SAFE_MODE, SAFE_MODE_RETRY_MS, "%s", service->view.safe_mode);
    return service->view.safe_mode[0] != '\0';
}

bool fl_service_check_job(const struct fl_service *service, struct rpc_call *rpc)
{
    const char *own = service->options.job;
    const char *job = rpc_call_identity(rpc)->job;
    if (job[0] == '\0' || strcmp(job, own) == 0)
        return true;
    muster_error error;
    error_set(&error, MUSTER_PERMISSION_DENIED,
              "the certificate is confined to job \"%s\", and this server has %s", job,
              own[0] != '\0' ? "another" : "no --job");
    rpc_call_finish(rpc, &error);
    return false;
}
