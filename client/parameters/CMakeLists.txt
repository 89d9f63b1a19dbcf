target_sources(muster PRIVATE declare.c handle.c links.c parcel.c pieces.c push.c round.c values.c)
target_link_libraries(muster PRIVATE muster_parameter_proto)
