muster_part(front
  SOURCES control.c download.c front.c intake.c job_nodes.c metrics.c notes.c reviewers.c routes.c
          upload.c visit.c
  USES muster_council muster_proto muster_standard)
