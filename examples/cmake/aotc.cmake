# aotc_add_model(NAME MODEL [FLAG...])
#
# Compiles the ONNX file MODEL for the build's target processor. Link the target NAME to get the
# header NAME.h and the functions NAME_create, NAME_run and so on. The flags go to aotc.

find_program(AOTC aotc REQUIRED)
find_package(Threads REQUIRED)

function(aotc_add_model name model)
  get_filename_component(model "${model}" ABSOLUTE)
  set(folder "${CMAKE_CURRENT_BINARY_DIR}/aotc/${name}")
  file(MAKE_DIRECTORY "${folder}")
  add_custom_command(
    OUTPUT "${folder}/${name}.o" "${folder}/${name}.h"
    COMMAND "${AOTC}" "${model}" --target "${CMAKE_SYSTEM_PROCESSOR}" --prefix ${name} -o "${folder}/${name}.o" ${ARGN}
    DEPENDS "${model}" "${AOTC}"
    VERBATIM)
  add_library(${name} STATIC "${folder}/${name}.o")
  set_target_properties(${name} PROPERTIES LINKER_LANGUAGE C)
  target_include_directories(${name} INTERFACE "${folder}")
  target_link_libraries(${name} INTERFACE m Threads::Threads)
endfunction()
