# The relay, which forwards the links of nodes that cannot dial each other.
muster_folder(USES common/protocol/relay server/ops)
