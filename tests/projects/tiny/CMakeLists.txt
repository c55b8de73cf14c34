cmake_minimum_required(VERSION 3.26)
project(tiny LANGUAGES C CXX CUDA)
set(CMAKE_CUDA_RUNTIME_LIBRARY Shared)
find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(OpenMP REQUIRED COMPONENTS CXX)

# As XNNPACK does. It must not displace gpuwheel's launcher.
find_program(CCACHE_BINARY ccache)
if(CCACHE_BINARY)
  set(CMAKE_CXX_COMPILER_LAUNCHER "${CCACHE_BINARY}" CACHE STRING "" FORCE)
endif()

add_library(kernels SHARED kernel.cu host.cpp)
target_link_libraries(kernels PRIVATE OpenMP::OpenMP_CXX)
python_add_library(_core MODULE WITH_SOABI module.c)
target_link_libraries(_core PRIVATE kernels)
install(TARGETS kernels DESTINATION tiny/lib)
install(TARGETS _core DESTINATION tiny)
