# Fails if a file includes one that docs/architecture.md puts above it. Takes ROOT.
cmake_minimum_required(VERSION 3.25)

# A file may include its own folder and the folders before it, so there can be no circle. Every
# subfolder of a part must be listed. Deeper folders count as the subfolder that they are in.
set(order
  schema
  base
  snapshot/state snapshot/file snapshot/journal snapshot/run
  replay/client replay/probes replay/privacy replay/verify replay/record replay/program
  engine/kernels engine/rng engine/ops engine/config engine/graph engine/layers engine/parallel engine/data
  engine/model engine/train engine/selftest engine/cuda
  debug/isolation debug/search debug/runners debug debug/report
  api/trainback api
  tools/text tools/commands tools/completion tools/demo tools
  python/src
  examples)

# These parts may use only some of what comes before them. The engine knows no run's files.
set(only_engine "base|snapshot/state|replay/client|engine")
set(only_tools "base|snapshot|replay|engine|debug|tools")
set(only_python "base|snapshot|replay|engine|debug|python")
set(only_examples "examples")

# The library under the commands leaves the terminal and the process to its caller.
set(banned_in_debug
  "<CLI/|CLI::|<iostream>|std::(cout|cerr|clog)|fmt::print|[^_a-z](stdout|stderr)[^_a-z]"
  "[^_a-z](printf|puts|putchar|perror|exit|quick_exit|abort)\\("
  "write\\(STD(OUT|ERR)_FILENO")
list(JOIN banned_in_debug "|" banned_in_debug)

function(find_rank path result)
  string(REGEX MATCH "^[^/]+(/[^/]+)?/" folder ${path})
  string(REGEX REPLACE "/$" "" folder "${folder}")
  list(FIND order "${folder}" rank)
  if(rank EQUAL -1)
    message(SEND_ERROR "${path} is in a folder that has no place in the order")
  endif()
  set(${result} ${rank} PARENT_SCOPE)
endfunction()

function(check_includes part file)
  find_rank(${file} own)
  file(STRINGS ${ROOT}/${file} includes REGEX "^#include \"")
  list(TRANSFORM includes REPLACE "^#include \"([^\"]*)\".*" "\\1")
  foreach(included IN LISTS includes)
    find_rank(${included} other)
    set(is_private FALSE)
    if(included MATCHES "^schema/|/internal/" AND NOT part STREQUAL snapshot)
      set(is_private TRUE)
    endif()
    if(other GREATER own OR is_private OR
       (DEFINED only_${part} AND NOT included MATCHES "^(${only_${part}})/"))
      message(SEND_ERROR "${file} may not include ${included}")
    endif()
  endforeach()
endfunction()

list(TRANSFORM order REPLACE "/.*" "" OUTPUT_VARIABLE parts)
list(REMOVE_DUPLICATES parts)
list(REMOVE_ITEM parts schema)
foreach(part IN LISTS parts)
  file(GLOB_RECURSE files RELATIVE ${ROOT} ${ROOT}/${part}/*.h ${ROOT}/${part}/*.cc ${ROOT}/${part}/*.cu)
  if(NOT files)
    message(SEND_ERROR "${part}/ holds no sources")
  endif()
  foreach(file IN LISTS files)
    check_includes(${part} ${file})
    if(part STREQUAL debug)
      file(STRINGS ${ROOT}/${file} banned REGEX "${banned_in_debug}")
      if(banned)
        message(SEND_ERROR "${file} may not parse arguments, print or exit: ${banned}")
      endif()
    endif()
  endforeach()
endforeach()
