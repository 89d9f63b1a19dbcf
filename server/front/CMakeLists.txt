muster_part(front
  SOURCES control.c download.c front.c intake.c metrics.c notes.c routes.c upload.c visit.c
  USES muster_council muster_standard)
