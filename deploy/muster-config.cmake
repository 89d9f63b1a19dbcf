# find_package(muster) gives the target muster::muster.
include(${CMAKE_CURRENT_LIST_DIR}/muster-targets.cmake)
