#include "server/federation/rpc/routes.h"

#include "common/pki/identity.h"
#include "common/protocol/federation/federation_methods.h"
#include "server/federation/rpc/control.h"
#include "server/federation/rpc/download.h"
#include "server/federation/rpc/notes.h"
#include "server/federation/rpc/service_state.h"
#include "server/federation/rpc/upload.h"
#include "server/ops/grpc_services.h"

#define CLIENTS RPC_KIND(IDENTITY_CLIENT)
#define ADMINS RPC_KIND(IDENTITY_ADMIN)
#define TRUSTED (ADMINS | RPC_KIND(IDENTITY_NODE))
#define ANYONE (CLIENTS | TRUSTED | RPC_KIND(IDENTITY_SERVER) | RPC_KIND(IDENTITY_SCHEDULER))

GRPC_SERVICES_HANDLERS(struct fl_service)

const struct rpc_route fl_service_routes[] = {
    {&method_start, CLIENTS, handle_start},
    {&method_update, CLIENTS, handle_update},
    {&method_get_model, CLIENTS | TRUSTED, handle_get_model},
    {&method_upload, CLIENTS | TRUSTED, handle_upload},
    {&method_post_note, CLIENTS, handle_post_note},
    {&method_get_notes, CLIENTS, handle_get_notes},
    {&method_pull_aggregate, TRUSTED, handle_pull_aggregate},
    {&method_push_weights, TRUSTED, handle_push_weights},
    {&method_push_metrics, TRUSTED, handle_push_metrics},
    {&method_get_status, ADMINS, handle_get_status},
    {&method_enable, ADMINS, handle_enable},
    {&method_disable, ADMINS, handle_disable},
    {&method_new_instance, ADMINS, handle_new_instance},
    GRPC_SERVICES_ROUTES(ANYONE),
};

const size_t fl_service_route_count = COUNT_OF(fl_service_routes);
