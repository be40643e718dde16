cmake_minimum_required(VERSION 3.18)
project(filters C)

include(aotc.cmake)
aotc_add_model(blur ../models/blur.onnx)
aotc_add_model(edges ../models/edges.onnx)

add_executable(filters main.c)
target_link_libraries(filters PRIVATE blur edges)

enable_testing()
add_test(NAME filters COMMAND filters)
