# aotc_add_model(NAME MODEL [FLAG...])
#
# Compiles the ONNX file MODEL for the build's platform. Link the target NAME to get the header
# NAME.h and the functions NAME_create, NAME_run and so on. The flags go to aotc.
#
# The platform is that of the toolchain, unless the variable AOTC_TARGET names another.

# Sets the variable RESULT to what --target takes.
function(aotc_target result)
  set(processor "${CMAKE_SYSTEM_PROCESSOR}")
  if(CMAKE_SYSTEM_NAME MATCHES "^(Darwin|iOS)$" AND CMAKE_OSX_ARCHITECTURES)
    set(processor "${CMAKE_OSX_ARCHITECTURES}")
  elseif(CMAKE_SYSTEM_NAME STREQUAL "iOS")
    set(processor arm64)
  elseif(CMAKE_C_COMPILER_ARCHITECTURE_ID MATCHES "^(x64|X86|ARM64)$")
    # With Visual Studio, the system's processor is the host's.
    set(processor "${CMAKE_C_COMPILER_ARCHITECTURE_ID}")
  endif()
  string(TOLOWER "${processor}" processor)
  string(REGEX REPLACE "^(amd64|x64)$" x86_64 processor "${processor}")
  string(REGEX REPLACE "^arm64$" aarch64 processor "${processor}")

  if(AOTC_TARGET)
    set(target "${AOTC_TARGET}")
  elseif(processor MATCHES ";")
    message(FATAL_ERROR "aotc compiles for one architecture at a time; build each, and join them with lipo")
  elseif(CMAKE_SYSTEM_NAME STREQUAL "Linux")
    set(target ${processor}-unknown-linux-gnu)
  elseif(CMAKE_SYSTEM_NAME STREQUAL "Android")
    set(target ${processor}-linux-android)
  elseif(CMAKE_SYSTEM_NAME STREQUAL "Windows" AND (MINGW OR CMAKE_C_COMPILER_ID STREQUAL "GNU"))
    set(target ${processor}-pc-windows-gnu)
  elseif(CMAKE_SYSTEM_NAME STREQUAL "Windows")
    set(target ${processor}-pc-windows-msvc)
  elseif(CMAKE_SYSTEM_NAME STREQUAL "Darwin")
    set(target ${processor}-apple-darwin)
  elseif(CMAKE_SYSTEM_NAME STREQUAL "iOS" AND CMAKE_OSX_SYSROOT MATCHES "[Ss]imulator")
    set(target ${processor}-apple-ios-sim)
  elseif(CMAKE_SYSTEM_NAME STREQUAL "iOS")
    set(target ${processor}-apple-ios)
  elseif(CMAKE_SYSTEM_NAME MATCHES "^Generic")
    set(target ${processor}-unknown-none)
  else()
    message(FATAL_ERROR "aotc has no target for ${CMAKE_SYSTEM_NAME}")
  endif()
  set(${result} "${target}" PARENT_SCOPE)
endfunction()

function(aotc_add_model name model)
  find_program(AOTC aotc REQUIRED NO_CMAKE_FIND_ROOT_PATH)
  aotc_target(target)
  get_filename_component(model "${model}" ABSOLUTE)
  set(folder "${CMAKE_CURRENT_BINARY_DIR}/aotc/${name}")
  set(object "${folder}/${name}.o")
  if(target MATCHES "windows")
    set(object "${folder}/${name}.obj")
  endif()
  file(MAKE_DIRECTORY "${folder}")
  add_custom_command(
    OUTPUT "${object}" "${folder}/${name}.h"
    COMMAND "${AOTC}" "${model}" --target "${target}" --prefix ${name} -o "${object}" ${ARGN}
    DEPENDS "${model}" "${AOTC}"
    VERBATIM)
  add_library(${name} STATIC "${object}")
  set_target_properties(${name} PROPERTIES LINKER_LANGUAGE C)
  if(XCODE)
    # Xcode builds no library that has only objects.
    file(CONFIGURE OUTPUT "${folder}/empty.c" CONTENT "typedef int aotc_empty;\n")
    target_sources(${name} PRIVATE "${folder}/empty.c")
  endif()
  target_include_directories(${name} INTERFACE "${folder}")
  if(target MATCHES "linux")
    find_package(Threads REQUIRED)
    target_link_libraries(${name} INTERFACE m Threads::Threads)
  endif()
endfunction()
