/* Every bound on a size, a queue or a wait. docs/limits.md describes them for users. */
#pragma once

#define KIB 1024L
#define MIB (1024 * KIB)

enum {
    /* Text, in bytes without the terminator. */

    /* Names of jobs, runs, nodes and localities, group keys and request ids. */
    LIMIT_NAME_BYTES = 128,
    LIMIT_HOST_BYTES = 253,
    LIMIT_ADDRESS_BYTES = LIMIT_HOST_BYTES + 16,
    LIMIT_PATH_BYTES = 1023,
    LIMIT_PEM_FILE_BYTES = 1 * MIB,
    LIMIT_POLICY_BYTES = 1 * MIB,
    LIMIT_POLICY_RULES = 1024,
    LIMIT_MATCHED_NAMES = 32, /* Names of one certificate that one rule may match. */
    LIMIT_PATTERN_BYTES = 512,
    LIMIT_SUBJECT_PATTERN_BYTES = 4096, /* An escaped letter takes up to 16 bytes. */
    LIMIT_SUBJECT_ATTRIBUTES = 32,
    LIMIT_ISSUERS = 10,
    LIMIT_CPU_MASK_BYTES = 128,

    /* Connections. */

    LIMIT_DIAL_ADDRESSES = 8,
    /* To connect to each address of a name, and to look the name up. */
    LIMIT_CONNECT_MS = 10000,
    LIMIT_SHORT_CONNECT_MS = 2000, /* To connect while there is another address or path to try. */
    /* To retry a path whose short attempt timed out, once no other is left. */
    LIMIT_SECOND_CONNECT_MS = 6000,
    LIMIT_HANDSHAKE_MS = 20000,
    /* For a client to wait in a daemon's accept queue and finish its handshake. */
    LIMIT_CLIENT_HANDSHAKE_MS = 60000,
    LIMIT_LINGER_MS = 500,

    /* RPC. */

    LIMIT_REQUEST_BYTES = 1 * MIB,
    LIMIT_REPLY_BYTES = 4 * MIB,
    LIMIT_MESSAGE_DEPTH = 16,
    LIMIT_HEADER_BYTES = 16 * KIB,
    /* Metadata that we send with a request, a response or its trailers. */
    LIMIT_METADATA_FIELDS = 4,
    LIMIT_METADATA_BYTES = 2 * KIB,
    LIMIT_STREAMS = 256, /* Streams on one connection. */
    /* Calls on all connections. Past it, LIMIT_UNHELD_CALLS_SHARE applies. */
    LIMIT_CALLS = 131072,
    /* Calls that no handler holds, on one connection, while the server is past LIMIT_CALLS. */
    LIMIT_UNHELD_CALLS_SHARE = 8,
    LIMIT_STANDARD_STREAMS = 16384, /* Health watches and reflection streams, in total. */
    /* The health and reflection streams of one identity. */
    LIMIT_STANDARD_STREAMS_OF_CALLER = 1024,
    LIMIT_CONNECTIONS = 65536,
    LIMIT_STRANGERS = 16384, /* Connections that have not shown who they are. */
    LIMIT_HANDSHAKES = 256,  /* TLS handshakes that have begun and not finished. */
    /* Connections without TLS that are kept to be told, in HTTP/2, to use it. */
    LIMIT_UNSAFE_CONNECTIONS = 16,
    LIMIT_UNSENT_BYTES = 8 * MIB, /* Responses queued for one caller who does not read. */
    /* Responses queued for all callers. Past it, each may queue only LIMIT_UNSENT_SHARE_BYTES. */
    LIMIT_ALL_UNSENT_BYTES = 256 * MIB,
    LIMIT_UNSENT_SHARE_BYTES = 64 * KIB,
    LIMIT_UNSENT_FRAMES = 4096,
    LIMIT_UNPARSED_BYTES = 64 * MIB, /* Half-received requests, over all callers. */
    /* How much of a refused request is still read, so that curl sees the reason. */
    LIMIT_DISCARDED_BYTES = 64 * MIB,
    LIMIT_REQUEST_MS = 30000, /* For a caller to send one request. */
    /* For a caller to read any of the responses that wait for it. */
    LIMIT_STALL_MS = 60000,
    LIMIT_IDLE_MS = 300000, /* How long a connection may go without a call or a ping. */

    /* A daemon's log takes LIMIT_LOGGED_LINES warnings of each sort in each period. */

    LIMIT_LOGGED_LINES = 20,
    LIMIT_REFUSALS_MS = 10000,
    LIMIT_REMINDERS_MS = 3600 * 1000,

    /* The ops port. */

    LIMIT_OPS_CONNECTIONS = 64,
    LIMIT_OPS_REQUEST_BYTES = 8 * KIB,
    LIMIT_OPS_MS = 10000, /* The whole life of one connection. */

    /* The relay. If descriptors are scarce, it takes at most a quarter of them. */

    LIMIT_RELAY_LINKS = 8192,
    LIMIT_RELAY_STRANGERS = 4096,
    LIMIT_RELAY_SILENCE_MS = 60000, /* How long a host may acknowledge nothing. */

    /* The scheduler. */

    LIMIT_LIVE_JOBS = 4096,
    LIMIT_ROLE_NODES = 100000,
    LIMIT_LIVE_NODES = 400000, /* The sizes of all live jobs together. */
    LIMIT_ENDED_RUNS = 4096,
    LIMIT_ENDED_RUN_MS = 24 * 3600 * 1000,
    LIMIT_RETIRED_NODES = 1024, /* Former nodes that a run remembers, to tell them why. */
    LIMIT_RUN_SPARES = 4096,
    LIMIT_CLOSINGS = 64, /* Ranks closed between two rewrites of a role's records. */
    LIMIT_RUN_EVENTS = 1024,
    LIMIT_RUN_GROUPS = 16384,
    LIMIT_NODE_GROUPS = 1024,                /* Group generations that one node is a member of. */
    LIMIT_NODE_WAITERS = 64,                 /* Blocked calls of one node. */
    LIMIT_NODE_CALLS = 128,                  /* Collectives that one heartbeat reports. */
    LIMIT_CALL_PEERS = 8,                    /* Ranks that one reported collective waits for. */
    LIMIT_NODE_DEVICES = LIMIT_NODE_WAITERS, /* Devices of one node in one group. */
    LIMIT_RUN_INSTANCES = 65536,
    LIMIT_GROUP_BYTES = 1024 * MIB, /* Groups, generations and instances, over all runs. */
    /* Blocked calls of all nodes. Past it, each node may have only LIMIT_WAITERS_SHARE. */
    LIMIT_WAITERS = 262144,
    LIMIT_WAITERS_SHARE = 2,
    LIMIT_DIMENSIONS = 16,
    LIMIT_PAGE_ITEMS = 256,
    LIMIT_NODE_TIMEOUT_MIN_MS = 200,
    LIMIT_STREAM_GRACE_MS = 2000,
    LIMIT_RECONNECT_MS = 2000,    /* For callers to reconnect after the scheduler has stalled. */
    LIMIT_ABORT_BLAME_MS = 10000, /* How long an abort explains the exits of other members. */
    /* Launchers. Their processes together are bounded by LIMIT_LIVE_NODES. */
    LIMIT_LAUNCHERS = 16384,
    LIMIT_LAUNCHER_SILENCE_MS = 20000,
    LIMIT_RESERVATION_MS = 30000, /* How long a job that could go on waits for a slow process. */
    LIMIT_SUSPENSION_MS = 5000,   /* How long one report of a stopped process stays in force. */
    LIMIT_LINK_STRIKES = 3,       /* Generations in a row that one pair's link may fail. */

    /* A job's services. */

    LIMIT_KEY_BYTES = 1 * KIB, /* A key, a route's name, or a route's address. */
    LIMIT_VALUE_BYTES = 512 * KIB,
    /* Entries in a run's table of values, and in its table of routes. LIMIT_TABLE_BYTES also
     * applies to each. */
    LIMIT_TABLE_ENTRIES = 262144,
    LIMIT_TABLE_BYTES = 64 * MIB,
    LIMIT_PAGE_KEYS = 1024,
    LIMIT_LOG_LINE_BYTES = 4 * KIB,
    LIMIT_RUN_LOG_BYTES = 4 * MIB,
    LIMIT_EVENT_DATA_BYTES = 1 * KIB,
    /* Values, routes, logs, events and former nodes, over all live runs. */
    LIMIT_LIVE_KEPT_BYTES = 1024 * MIB,
    /* Events and former nodes that a run still keeps past LIMIT_LIVE_KEPT_BYTES. */
    LIMIT_HISTORY_SHARE = 32,
    LIMIT_ENDED_KEPT_BYTES = 256 * MIB, /* All that ended runs keep. */
    /* The latest requests of one caller that are recognised if retried. */
    LIMIT_RECEIPTS = 256,
    LIMIT_DISK_RESERVE_BYTES = 16 * MIB,
    /* The largest value of a parameter server that may use the disk reserve. */
    LIMIT_RECOVERY_VALUE_BYTES = 128,

    /* A node. */

    LIMIT_UNREAD_EVENTS = 1024,
    LIMIT_FAIL_REPORT_MS = 1000, /* For muster_node_fail to reach the scheduler. */
    /* Reports that a node queues while the scheduler is unreachable. */
    LIMIT_QUEUED_REPORTS = 4096,

    /* The data plane. */

    LIMIT_PEER_HANDSHAKES = 256, /* Unfinished or parked handshakes on one node's port. */
    LIMIT_PEER_MESSAGE_BYTES = 4 * KIB,
    /* Bytes for each member, in a member list that a peer passes on. */
    LIMIT_MEMBER_BYTES = 1 * KIB,
    LIMIT_PARK_MS = 5000,
    LIMIT_DIAL_ATTEMPTS = 4,
    LIMIT_DETOUR_MS = 60000, /* For a peer to dial back, or to come to the relay. */
    LIMIT_PATH_HINT_MS = 600000,
    /* How long a link's peer may not answer, unless the node timeout is longer. */
    LIMIT_LINK_SILENCE_MS = 3000,
    LIMIT_VERDICT_MS = LIMIT_STREAM_GRACE_MS + 1000, /* To learn why a peer hung up. */
    LIMIT_REPORT_MS = 500,                           /* To tell the scheduler of a failure. */
    LIMIT_STRIPES = 8,                               /* Connections of one link. */
    /* Connections that all of a node's links have beyond their first. The node also keeps to one
     * for every LIMIT_FILES_PER_STRIPE files that it may open. */
    LIMIT_NODE_STRIPES = 256,
    LIMIT_FILES_PER_STRIPE = 8,
    LIMIT_LINK_THREADS = LIMIT_STRIPES - 1,
    LIMIT_PIPELINE_DEPTH = 16, /* Segments of one call that are under way together. */

    LIMIT_QUEUED_CALLS = 1024,  /* Requests of one communicator that have not been waited for. */
    LIMIT_RECALLED_CALLS = 256, /* How far back a rank can say what it called. */
    LIMIT_REDUCTIONS = 64,      /* Reductions that a program defines on one communicator. */
    LIMIT_ELEMENT_BYTES = 64 * MIB,
    /* Tagged messages that are buffered in order to reach a later one. */
    LIMIT_UNEXPECTED_BYTES = 64 * MIB,

    /* Models, and parameter tables. */

    LIMIT_TENSORS = 4096,
    LIMIT_TENSOR_NAME_BYTES = 200,
    LIMIT_MODEL_HEADER_BYTES = 4 * MIB, /* The header of a safetensors file. */
    LIMIT_MODEL_METADATA_BYTES = 256 * KIB,
    LIMIT_SERVERS = 64, /* Servers of one job. This is also how many shards a table has. */

    /* Federated learning. */

    LIMIT_PLAN_BYTES = 64 * KIB,
    LIMIT_PLAN_DEPTH = 100, /* Clients' JSON parsers have limits of their own. */
    LIMIT_NOISE_DRAWS = 4,  /* Times that one client may draw noise in one attempt. */
    LIMIT_PRIVACY_RECORD_BYTES = 1 * MIB,
    LIMIT_CLIENTS = 100000, /* Clients in one iteration. */
    LIMIT_METRICS = 16,     /* Metric names in one update, and in one iteration. */
    LIMIT_METRIC_NAME_BYTES = 63,
    LIMIT_KEPT_MODELS = 64,
    LIMIT_HISTORY = 512,           /* Iterations that a status holds. */
    LIMIT_INLINE_ELEMENTS = 32768, /* Elements of a model that is sent as numbers in a message. */
    LIMIT_CHUNK_BYTES = 128 * KIB, /* The size of the chunks of a model that we send. */
    LIMIT_HOLD_MS = 30000,         /* How long a server keeps a call waiting. */
    LIMIT_TRANSFER_STALL_MS = 60000,
    /* One caller's simultaneous transfers to or from one server. */
    LIMIT_TRANSFERS_OF_CALLER = 4,
    /* After this silence, a client tries again or tries another server. */
    LIMIT_SERVER_SILENCE_MS = 20000,
    LIMIT_TURN_PROPOSALS = 256, /* Proposals that one server contributes to one Turn. */

    /* GPU memory. */

    LIMIT_STAGED_CHUNK_BYTES = 1024 * MIB,
    LIMIT_NCCL_CALLS = 1024, /* Calls queued on streams. A further call waits for the oldest. */
    /* Each of the connections that NCCL makes through the plug-in is a stream. */
    LIMIT_LINK_STREAMS = 4096, /* From one rank to another. */
    LIMIT_STREAM_REQUESTS = 32,
    LIMIT_NCCL_MESSAGE_BYTES = 1024 * MIB,

    /* Secure aggregation. */

    LIMIT_MASKED_CLIENTS = 255, /* Clients in one iteration, since one byte numbers the shares. */
    LIMIT_TERMS_BYTES = 4 * KIB,
    LIMIT_NOTE_CERTIFICATE_BYTES = 8 * KIB,
    LIMIT_NOTE_SIGNATURE_BYTES = 1 * KIB,

    /* The parameter server. */

    LIMIT_PARAMETER_WORKERS = 512,
    LIMIT_SHARD_REVISIONS = 64, /* Restarts and changes of size that a shard remembers. */
    LIMIT_RECEIPTS_OF_SHARD = 2 * LIMIT_PARAMETER_WORKERS,
    LIMIT_ROW_WIDTH = 65536,
    LIMIT_ROW_BYTES = 1024 * MIB,            /* Ids and values, in one call. */
    LIMIT_PAIRING_MS = 5000,                 /* For a worker and a server to form their link. */
    LIMIT_PAIRINGS = LIMIT_NODE_WAITERS / 2, /* Pairings that one server has under way. */
    LIMIT_PARAMETER_HEAD_BYTES = 4 * MIB,    /* A request, without its payload. */
    LIMIT_FRAME_BYTES = 16 * MIB,            /* One message of a payload. */
    /* How long a server holds a request before it answers "pending". */
    LIMIT_PARAMETER_HOLD_MS = 1000,
    /* How long a server keeps a shard that it gave away. */
    LIMIT_SPARE_SHARD_MS = 10000,

    /* The launcher. */

    LIMIT_LOCAL_RANKS = 4096,
    LIMIT_RESTARTS = 1000000,
    LIMIT_SCHEDULER_RESTARTS = 100,
    LIMIT_EXIT_REPORT_MS = 2000, /* To tell the scheduler of the last processes' ends. */
    LIMIT_LINE_BYTES = 1 * MIB,
};

/* These keep every count of a model's bytes, and every sum of samples, exact in an f64. */
#define LIMIT_MODEL_BYTES (1LL << 40)
#define LIMIT_SAMPLES (1LL << 32)

/* A parameter server's steps, and one table's rows in one shard. */
#define LIMIT_STEPS (1ULL << 62)
#define LIMIT_SHARD_ROWS (1ULL << 31)

/* A year: longer than anyone means, and far from overflowing a deadline. */
#define LIMIT_DURATION_MS (365LL * 24 * 3600 * 1000)
