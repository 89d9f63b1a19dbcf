/* PostNote and GetNotes, which carry every round of secure aggregation except the masked update.
 * common/protocol/federation/masking.h explains the rounds. */
#pragma once

#include "common/rpc/server.h"

rpc_handler handle_post_note;
rpc_handler handle_get_notes;
