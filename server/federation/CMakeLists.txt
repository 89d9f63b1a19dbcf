muster_part(rounds SOURCES rounds.c USES muster_plan)

muster_part(council
  SOURCES aggregate.c archive.c board.c changes.c checksum.c convening.c council.c desk.c ledger.c model.c
          membership.c metrics_file.c model_step.c state_sync.c motions.c report.c secrets.c
  USES muster muster_rounds muster_server_proto)
