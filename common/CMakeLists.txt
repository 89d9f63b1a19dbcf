muster_part(base
  SOURCES base/agenda.c base/arena.c base/buffer.c base/descriptor.c base/error.c base/file.c
          base/index.c base/list.c base/log.c base/parse.c base/random.c base/text.c base/thread.c
  USES PkgConfig::OPENSSL Threads::Threads m)
target_include_directories(muster_base PUBLIC ${PROJECT_SOURCE_DIR} include)

muster_part(net
  SOURCES net/address.c net/backoff.c net/certificate.c net/dialer.c net/identity.c net/interface.c
          net/listener.c net/lookup.c net/loop.c net/pem.c net/socket.c net/stream.c net/tls.c
          net/tls_explain.c net/validity.c
  USES muster_base PkgConfig::LIBEVENT)

muster_part(config
  SOURCES config/flags.c config/launchers.c config/settings.c
  USES muster_net)

muster_part(trust
  SOURCES trust/credentials.c trust/host_pattern.c trust/issuer.c trust/pattern.c trust/policy.c
          trust/policy_identify.c trust/reloader.c trust/revocations.c trust/saved_lists.c
          trust/subject.c trust/subject_pattern.c trust/uri_pattern.c
  USES muster_net PkgConfig::JANSSON PkgConfig::UTF8PROC)

muster_part(rpc
  SOURCES rpc/call_request.c rpc/call_response.c rpc/channel.c rpc/connection.c rpc/entrance.c
          rpc/frame.c rpc/headers.c rpc/http2.c rpc/json_decode.c rpc/json_encode.c rpc/message.c
          rpc/request.c rpc/server.c
  USES muster_trust PkgConfig::NGHTTP2 PkgConfig::PROTOBUF_C PkgConfig::JANSSON)

# Distributions backport this function without changing nghttp2's version.
include(CheckSymbolExists)
set(CMAKE_REQUIRED_LIBRARIES PkgConfig::NGHTTP2)
check_symbol_exists(nghttp2_option_set_stream_reset_rate_limit nghttp2/nghttp2.h
                    HAVE_NGHTTP2_RESET_RATE_LIMIT)
if(HAVE_NGHTTP2_RESET_RATE_LIMIT)
  target_compile_definitions(muster_rpc PRIVATE HAVE_NGHTTP2_RESET_RATE_LIMIT)
endif()

muster_part(tensor
  SOURCES tensor/arguments.c tensor/dtype.c tensor/integer_average.c tensor/kernel.c
          tensor/kernels_portable.c
  USES muster_base)
# The loops need the vectoriser in every kind of build. No kernel reads the exception flags.
target_compile_options(muster_tensor PRIVATE -O3 -fno-trapping-math)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  target_sources(muster_tensor PRIVATE tensor/kernels_avx2.c)
  set_source_files_properties(tensor/kernels_avx2.c PROPERTIES COMPILE_OPTIONS "-mavx2;-mf16c")
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  target_sources(muster_tensor PRIVATE tensor/kernels_neon.c)
endif()

muster_part(model
  SOURCES tensor/elements.c tensor/layout.c tensor/safetensors.c
  USES muster_tensor PkgConfig::JANSSON)
set_source_files_properties(tensor/elements.c PROPERTIES COMPILE_OPTIONS -O3)

muster_part(secrecy
  SOURCES secrecy/gaussian.c secrecy/masks.c secrecy/primitives.c secrecy/shamir.c
  USES muster_base)
target_compile_options(muster_secrecy PRIVATE -O3)

muster_part(plan
  SOURCES config/plan.c config/section.c config/tensor_roles.c config/terms.c
  USES muster_model muster_secrecy)

install(DIRECTORY include/muster TYPE INCLUDE COMPONENT development)
