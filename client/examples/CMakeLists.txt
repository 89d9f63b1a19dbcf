# Example programs, which use only the public headers.
muster_find(ZLIB zlib)

add_executable(muster-example-hello hello.c)
target_link_libraries(muster-example-hello PRIVATE muster::muster)

add_executable(muster-example-federated federated.c)
target_link_libraries(muster-example-federated PRIVATE muster::muster)

add_executable(muster-example-train
  fashion_mnist/arguments.c fashion_mnist/dataset.c fashion_mnist/network.c fashion_mnist/train.c)
target_link_libraries(muster-example-train PRIVATE muster::muster PkgConfig::ZLIB m)
target_compile_options(muster-example-train PRIVATE -O3)

install(TARGETS muster-example-federated muster-example-hello muster-example-train
        COMPONENT examples)
install(DIRECTORY ./ DESTINATION ${CMAKE_INSTALL_DATADIR}/muster/examples COMPONENT examples
        PATTERN CMakeLists.txt EXCLUDE)
