#include "common/protocol/federation/federation_methods.h"

#define METHOD(name, route, reply, ...)                                                            \
    const struct rpc_method method_##name = {"/muster.v1.Federation/" route,                       \
                                             &muster__v1__##name##_request__descriptor,            \
                                             &muster__v1__##reply##__descriptor, __VA_ARGS__}

METHOD(start, "Start", model_part, false, true);
METHOD(update, "Update", answer, false, false);
METHOD(get_model, "GetModel", model_part, false, true);
METHOD(upload, "Upload", answer, true, true);
METHOD(post_note, "PostNote", answer, false, false);
METHOD(get_notes, "GetNotes", notes_part, false, true);
METHOD(pull_aggregate, "PullAggregate", model_part, false, true);
METHOD(push_weights, "PushWeights", answer, false, false);
METHOD(push_metrics, "PushMetrics", answer, false, false);
METHOD(get_status, "GetStatus", federation_status, false, false);
METHOD(enable, "Enable", answer, false, false);
METHOD(disable, "Disable", answer, false, false);
METHOD(new_instance, "NewInstance", answer, false, false);
