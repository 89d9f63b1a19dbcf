target_sources(muster PRIVATE declare.c departure.c handle.c links.c losses.c parcel.c pieces.c
               push.c round.c values.c)
target_link_libraries(muster PRIVATE muster_parameter_proto)
