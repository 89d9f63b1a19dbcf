# A gRPC and JSON server and client on nghttp2, which know none of Muster's services.
muster_folder(
  USES common/trust
  LIBRARIES PkgConfig::NGHTTP2 PkgConfig::PROTOBUF_C PkgConfig::JANSSON)

# Distributions backport this function without changing nghttp2's version.
include(CheckSymbolExists)
set(CMAKE_REQUIRED_LIBRARIES PkgConfig::NGHTTP2)
check_symbol_exists(nghttp2_option_set_stream_reset_rate_limit nghttp2/nghttp2.h
                    HAVE_NGHTTP2_RESET_RATE_LIMIT)
if(HAVE_NGHTTP2_RESET_RATE_LIMIT)
  target_compile_definitions(muster_common_rpc PRIVATE HAVE_NGHTTP2_RESET_RATE_LIMIT)
endif()
