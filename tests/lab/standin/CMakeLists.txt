# A stand-in for llama.cpp and ik_llama.cpp: their options and targets, and a moment's compiling.
# commit.json, written by tests/lab/upstream.py, names the dialect and this commit's faults.
cmake_minimum_required(VERSION 3.19)

# Identifying the compiler and trying it out would take longer than all the rest.
set(CMAKE_C_COMPILER_ID_RUN TRUE)
set(CMAKE_C_COMPILER_FORCED TRUE)
project(standin C)

file(READ commit.json COMMIT_JSON)
string(JSON dialect GET "${COMMIT_JSON}" dialect)
string(JSON no_compile GET "${COMMIT_JSON}" faults no_compile)
string(JSON compile_seconds GET "${COMMIT_JSON}" faults compile_seconds)

# Only what the real engine declares, so that anything else draws CMake's unused-variable warning.
set(on_by_default
    BUILD_SHARED_LIBS GGML_NATIVE GGML_CCACHE GGML_OPENMP GGML_AVX GGML_AVX2 GGML_FMA GGML_F16C
    LLAMA_ALL_WARNINGS LLAMA_BUILD_TESTS LLAMA_BUILD_EXAMPLES LLAMA_BUILD_SERVER)
set(off_by_default
    GGML_STATIC GGML_LTO GGML_AVX512 GGML_AVX512_VBMI GGML_AVX512_VNNI GGML_AVX512_BF16
    GGML_CUDA GGML_CUDA_FA_ALL_QUANTS GGML_VULKAN GGML_SYCL GGML_RPC)
if(dialect STREQUAL "llama.cpp")
    list(APPEND on_by_default
        GGML_SSE42 GGML_BMI2 GGML_LLAMAFILE GGML_CPU_REPACK
        LLAMA_BUILD_TOOLS LLAMA_BUILD_APP LLAMA_BUILD_IS_DEV LLAMA_USE_PREBUILT_UI LLAMA_OPENSSL)
    list(APPEND off_by_default
        GGML_AVX_VNNI GGML_AMX_TILE GGML_AMX_INT8 GGML_AMX_BF16 GGML_BLAS GGML_HIP LLAMA_BUILD_UI LLAMA_CURL)
    set(texts GGML_CPU_ARM_ARCH GGML_BLAS_VENDOR GGML_CUDA_FA_QUANTS LLAMA_BUILD_NUMBER LLAMA_BUILD_COMMIT)
    set(holds_the_programs LLAMA_BUILD_TOOLS)
else()
    list(APPEND on_by_default GGML_IQK_MUL_MAT GGML_IQK_FLASH_ATTENTION GGML_IQK_FA_ALL_QUANTS)
    list(APPEND off_by_default GGML_AVXVNNI GGML_SVE GGML_HIPBLAS LLAMA_CURL LLAMA_SERVER_SSL)
    set(texts GGML_ARCH_FLAGS)
    set(holds_the_programs LLAMA_BUILD_EXAMPLES)
endif()

foreach(name IN LISTS on_by_default)
    option(${name} "" ON)
endforeach()
foreach(name IN LISTS off_by_default)
    option(${name} "" OFF)
endforeach()
foreach(name IN LISTS on_by_default off_by_default)
    if(${name})
        string(APPEND ENABLED " ${name}")
    endif()
endforeach()
foreach(name IN LISTS texts)
    string(APPEND TEXTS "\"${name}\": \"${${name}}\", ")
endforeach()

# The real engines are C++ and may be CUDA. Reading those settings marks them as used, at no cost.
get_cmake_property(given CACHE_VARIABLES)
foreach(name IN LISTS given)
    if(name MATCHES "^CMAKE_CXX_" OR (GGML_CUDA AND name MATCHES "^(CMAKE_CUDA|CUDAToolkit)_"))
        set(used "${${name}}")
    endif()
endforeach()

set(git_options WORKING_DIRECTORY ${CMAKE_SOURCE_DIR} OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
execute_process(COMMAND git rev-list --count HEAD OUTPUT_VARIABLE GIT_COUNT ${git_options})
execute_process(COMMAND git rev-parse --short HEAD OUTPUT_VARIABLE GIT_COMMIT ${git_options})

if(NOT ${holds_the_programs})
    return()
endif()

add_custom_target(llama-quantize ALL
    COMMAND install -D -m 755 ${CMAKE_SOURCE_DIR}/quantize.py ${CMAKE_BINARY_DIR}/bin/llama-quantize)
add_custom_target(llama-imatrix
    COMMAND install -D -m 755 ${CMAKE_SOURCE_DIR}/imatrix.py ${CMAKE_BINARY_DIR}/bin/llama-imatrix)

if(LLAMA_BUILD_SERVER)
    file(COPY server DESTINATION .)
    configure_file(configured.py.in server/configured.py @ONLY)
    file(GLOB modules RELATIVE ${CMAKE_BINARY_DIR}/server ${CMAKE_BINARY_DIR}/server/*.py)

    add_executable(llama-server launcher.c)
    set_target_properties(llama-server PROPERTIES RUNTIME_OUTPUT_DIRECTORY bin UNITY_BUILD ON)
    target_compile_definitions(llama-server PRIVATE NO_COMPILE=$<BOOL:${no_compile}>)
    add_custom_command(TARGET llama-server PRE_LINK COMMAND sleep ${compile_seconds})
    add_custom_command(TARGET llama-server POST_BUILD WORKING_DIRECTORY ${CMAKE_BINARY_DIR}/server
        COMMAND ${CMAKE_COMMAND} -E tar cf ../server.zip --format=zip ${modules}
        COMMAND cat ../server.zip >> $<TARGET_FILE:llama-server>)
endif()
