/* Every bound on a size, a queue or a wait. docs/limits.md describes them for users. */
#pragma once

#define KIB 1024L
#define MIB (1024 * KIB)

enum {
    /* Text, in bytes without the terminator. */
    LIMIT_NAME_BYTES = 128, /* Jobs, runs, nodes, localities, group keys, request ids. */
    LIMIT_HOST_BYTES = 253,
    LIMIT_ADDRESS_BYTES = LIMIT_HOST_BYTES + 16,
    LIMIT_PATH_BYTES = 1023,
    LIMIT_PEM_FILE_BYTES = 1 * MIB,
    LIMIT_POLICY_BYTES = 1 * MIB,
    LIMIT_POLICY_RULES = 1024,
    LIMIT_MATCHED_NAMES = 32, /* Of one certificate, by one rule. */
    LIMIT_PATTERN_BYTES = 512,
    LIMIT_SUBJECT_PATTERN_BYTES = 4096, /* An escaped letter takes up to 16. */
    LIMIT_SUBJECT_ATTRIBUTES = 32,
    LIMIT_ISSUERS = 10,
    LIMIT_CPU_MASK_BYTES = 128,

    /* Connections. */
    LIMIT_DIAL_ADDRESSES = 8,
    LIMIT_CONNECT_MS = 10000,       /* For each address of a name, and for looking the name up. */
    LIMIT_HASTY_CONNECT_MS = 2000,  /* While there is another address or path to try. */
    LIMIT_SECOND_CONNECT_MS = 6000, /* For a path that timed out so, once none is left. */
    LIMIT_HANDSHAKE_MS = 20000,
    LIMIT_TURN_MS = 60000, /* To get one's turn to shake hands with a daemon, and do so. */
    LIMIT_LINGER_MS = 500,

    /* RPC. */
    LIMIT_REQUEST_BYTES = 1 * MIB,
    LIMIT_REPLY_BYTES = 4 * MIB,
    LIMIT_MESSAGE_DEPTH = 16,
    LIMIT_HEADER_BYTES = 16 * KIB,
    LIMIT_METADATA_FIELDS = 4, /* That we send with a request, a response or its trailers. */
    LIMIT_METADATA_BYTES = 2 * KIB,
    LIMIT_STREAMS = 256,            /* On one connection. */
    LIMIT_CALLS = 131072,           /* Beyond this for all, a connection may have only the next */
    LIMIT_UNHELD_CALLS_SHARE = 8,   /* that no handler holds. */
    LIMIT_STANDARD_STREAMS = 16384, /* Health watches and reflection streams, */
    LIMIT_STANDARD_STREAMS_OF_CALLER = 1024, /* and those of one identity. */
    LIMIT_CONNECTIONS = 65536,
    LIMIT_STRANGERS = 16384,            /* Connections that have not shown who they are, */
    LIMIT_HANDSHAKES = 256,             /* those of them whose handshake has begun, */
    LIMIT_UNSAFE_CONNECTIONS = 16,      /* and those that are told in HTTP/2 to use TLS. */
    LIMIT_UNSENT_BYTES = 8 * MIB,       /* Queued for one caller who does not read. */
    LIMIT_ALL_UNSENT_BYTES = 256 * MIB, /* Beyond this for all, each gets only the next. */
    LIMIT_UNSENT_SHARE_BYTES = 64 * KIB,
    LIMIT_UNSENT_FRAMES = 4096,
    LIMIT_UNPARSED_BYTES = 64 * MIB,  /* Half-received requests, over all callers. */
    LIMIT_DISCARDED_BYTES = 64 * MIB, /* Of a refused request, read so that curl sees why. */
    LIMIT_REQUEST_MS = 30000,         /* To send one request. */
    LIMIT_STALL_MS = 60000,           /* To read any of what waits. */
    LIMIT_IDLE_MS = 300000,           /* Without a call or a ping. */

    /* A daemon's log: so many warnings of each sort, in so long. */
    LIMIT_LOGGED_LINES = 20,
    LIMIT_REFUSALS_MS = 10000,
    LIMIT_REMINDERS_MS = 3600 * 1000,

    /* The ops port. */
    LIMIT_OPS_CONNECTIONS = 64,
    LIMIT_OPS_REQUEST_BYTES = 8 * KIB,
    LIMIT_OPS_MS = 10000, /* For a whole connection. */

    /* The relay. With few descriptors, it takes a quarter of them. */
    LIMIT_RELAY_LINKS = 8192,
    LIMIT_RELAY_STRANGERS = 4096,
    LIMIT_RELAY_SILENCE_MS = 60000, /* Of a host that acknowledges nothing. */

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
    LIMIT_NODE_GROUPS = 1024,                /* Generations that one node is a member of. */
    LIMIT_NODE_WAITERS = 64,                 /* Blocked calls of one node. */
    LIMIT_NODE_CALLS = 128,                  /* Collectives that one heartbeat reports. */
    LIMIT_CALL_PEERS = 8,                    /* Ranks that one reported collective waits for. */
    LIMIT_NODE_DEVICES = LIMIT_NODE_WAITERS, /* In one group. */
    LIMIT_RUN_INSTANCES = 65536,
    LIMIT_GROUP_BYTES = 1024 * MIB, /* Groups, generations and instances, over all runs. */
    LIMIT_WAITERS = 262144,         /* Beyond this for all nodes, each gets only the next. */
    LIMIT_WAITERS_SHARE = 2,
    LIMIT_DIMENSIONS = 16,
    LIMIT_PAGE_ITEMS = 256,
    LIMIT_NODE_TIMEOUT_MIN_MS = 200,
    LIMIT_STREAM_GRACE_MS = 2000,
    LIMIT_RECONNECT_MS = 2000,    /* For callers to come back, after a stall of the scheduler's. */
    LIMIT_ABORT_BLAME_MS = 10000, /* For which an abort explains the exits of other members. */
    LIMIT_LAUNCHERS = 16384,      /* Their processes together have the limit of the live nodes. */
    LIMIT_LAUNCHER_SILENCE_MS = 20000,
    LIMIT_HELD_SEAT_MS = 30000, /* For which a job that could go on waits for a slow process. */
    LIMIT_SUSPENSION_MS = 5000, /* For which one report of a stopped process holds. */
    LIMIT_LINK_STRIKES = 3,     /* Generations in a row that one pair's link may fail. */

    /* A job's services. */
    LIMIT_KEY_BYTES = 1 * KIB, /* Also a route's name, and its address. */
    LIMIT_VALUE_BYTES = 512 * KIB,
    LIMIT_TABLE_ENTRIES = 262144, /* These two hold for a run's values, and for its routes. */
    LIMIT_TABLE_BYTES = 64 * MIB,
    LIMIT_PAGE_KEYS = 1024,
    LIMIT_LOG_LINE_BYTES = 4 * KIB,
    LIMIT_RUN_LOG_BYTES = 4 * MIB,
    LIMIT_EVENT_DATA_BYTES = 1 * KIB,
    /* Values, routes, logs, events and former nodes, over all live runs. */
    LIMIT_LIVE_KEPT_BYTES = 1024 * MIB,
    LIMIT_HISTORY_SHARE = 32,           /* Events and former nodes that a run keeps beyond that. */
    LIMIT_ENDED_KEPT_BYTES = 256 * MIB, /* All that ended runs keep. */
    LIMIT_RECEIPTS = 256,               /* Requests of one caller that are known when retried. */
    LIMIT_DISK_RESERVE_BYTES = 16 * MIB,
    LIMIT_RECOVERY_VALUE_BYTES = 128, /* A parameter server's value that may use that reserve. */

    /* A node. */
    LIMIT_UNREAD_EVENTS = 1024,
    LIMIT_FAIL_REPORT_MS = 1000, /* For muster_node_fail to reach the scheduler. */
    LIMIT_UNTOLD_NOTES = 4096,   /* Kept for a scheduler that is away. */

    /* The data plane. */
    LIMIT_PEER_HANDSHAKES = 256, /* Unfinished or parked, on one node's port. */
    LIMIT_PEER_MESSAGE_BYTES = 4 * KIB,
    LIMIT_MEMBER_BYTES = 1 * KIB, /* For each, in a list that a peer passes on. */
    LIMIT_PARK_MS = 5000,
    LIMIT_DIAL_ATTEMPTS = 4,
    LIMIT_DETOUR_MS = 60000, /* For a peer to dial back, or to come to the relay. */
    LIMIT_PATH_HINT_MS = 600000,
    LIMIT_LINK_SILENCE_MS = 3000,                    /* Or the node timeout, if that is longer. */
    LIMIT_VERDICT_MS = LIMIT_STREAM_GRACE_MS + 1000, /* To learn why a peer hung up. */
    LIMIT_REPORT_MS = 500,                           /* To tell the scheduler of a failure. */

    LIMIT_QUEUED_CALLS = 1024,  /* Requests of one communicator that have not been waited for. */
    LIMIT_RECALLED_CALLS = 256, /* How far back a rank can say what it called. */
    LIMIT_REDUCTIONS = 64,      /* A caller's own, on one communicator. */
    LIMIT_ELEMENT_BYTES = 64 * MIB,
    LIMIT_EARLY_BYTES = 64 * MIB, /* Tagged messages set aside on the way to a later one. */

    /* Models, and parameter tables. */
    LIMIT_TENSORS = 4096,
    LIMIT_TENSOR_NAME_BYTES = 200,
    LIMIT_MODEL_HEADER_BYTES = 4 * MIB, /* Of a safetensors file. */
    LIMIT_MODEL_METADATA_BYTES = 256 * KIB,
    LIMIT_SERVERS = 64, /* Of one job; also how many shards a table has. */

    /* Federated learning. */
    LIMIT_PLAN_BYTES = 64 * KIB,
    LIMIT_PLAN_DEPTH = 100, /* Clients' JSON parsers have limits of their own. */
    LIMIT_NOISE_DRAWS = 4,  /* Of one client in one attempt. */
    LIMIT_PRIVACY_RECORD_BYTES = 1 * MIB,
    LIMIT_CLIENTS = 100000, /* In one iteration. */
    LIMIT_METRICS = 16,     /* Names in one update, and in one iteration. */
    LIMIT_METRIC_NAME_BYTES = 63,
    LIMIT_KEPT_MODELS = 64,
    LIMIT_HISTORY = 512,           /* Iterations that a status holds. */
    LIMIT_INLINE_ELEMENTS = 32768, /* Of a model that travels as numbers. */
    LIMIT_CHUNK_BYTES = 128 * KIB, /* That we send. */
    LIMIT_HOLD_MS = 30000,         /* For which a server keeps a call waiting. */
    LIMIT_TRANSFER_STALL_MS = 60000,
    LIMIT_TRANSFERS_OF_CALLER = 4,   /* At once, to or from one server. */
    LIMIT_SERVER_SILENCE_MS = 20000, /* After which a client tries again, or another server. */
    LIMIT_TURN_PROPOSALS = 256,      /* Requests that one server brings to one turn of them all. */

    /* GPU memory. */
    LIMIT_STAGED_CHUNK_BYTES = 1024 * MIB,
    LIMIT_NCCL_CALLS = 1024, /* That are queued on streams. Another waits for the first. */

    /* Secure aggregation. */
    LIMIT_MASKED_CLIENTS = 255, /* In one iteration: the shares that a byte can tell apart. */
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
    LIMIT_PAIRINGS = LIMIT_NODE_WAITERS / 2, /* That one server has under way. */
    LIMIT_PARAMETER_HEAD_BYTES = 4 * MIB,    /* A request, without its payload. */
    LIMIT_FRAME_BYTES = 16 * MIB,            /* One message of a payload. */
    LIMIT_PARAMETER_HOLD_MS = 1000,          /* Before a server says that a wait goes on. */
    LIMIT_SPARE_SHARD_MS = 10000,            /* For which it keeps a shard that it gave away. */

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

/* Of a parameter server's steps; and of one table's rows in one shard. */
#define LIMIT_STEPS (1ULL << 62)
#define LIMIT_SHARD_ROWS (1ULL << 31)

/* A year: longer than anyone means, and far from overflowing a deadline. */
#define LIMIT_DURATION_MS (365LL * 24 * 3600 * 1000)
