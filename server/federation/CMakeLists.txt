muster_part(rounds SOURCES rounds.c USES muster_plan)

muster_part(council
  SOURCES aggregate.c archive.c board.c changes.c convening.c council.c desk.c ledger.c model.c
          motions.c report.c secrets.c
  USES muster muster_rounds muster_server_proto)
