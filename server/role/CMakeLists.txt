muster_part(role SOURCES engine.c premises.c USES muster_config muster_front muster_parameters)
