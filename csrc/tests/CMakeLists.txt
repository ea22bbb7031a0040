foreach(name cpu api host)
  add_executable(${name}_test ${name}_test.cpp)
  target_link_libraries(${name}_test PRIVATE pycrust)
  add_test(NAME ${name} COMMAND ${name}_test)
endforeach()

add_executable(text_test text_test.cpp ../text/rows.cpp)
target_include_directories(text_test PRIVATE .. ../include)
add_test(NAME text COMMAND text_test)
