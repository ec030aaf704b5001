# Plants one violation at a time in a copy of the sources, and expects dependencies.cmake to name
# it. Takes ROOT and SCRATCH.
cmake_minimum_required(VERSION 3.25)

file(REMOVE_RECURSE ${SCRATCH})
foreach(part IN ITEMS base snapshot replay engine debug api tools python examples)
  file(COPY ${ROOT}/${part} DESTINATION ${SCRATCH} FILES_MATCHING REGEX "\\.(h|cc|cu)$")
endforeach()

function(expect_refusal file line complaint)
  file(WRITE ${SCRATCH}/${file} "${line}\n")
  execute_process(
    COMMAND ${CMAKE_COMMAND} -DROOT=${SCRATCH} -P ${CMAKE_CURRENT_LIST_DIR}/dependencies.cmake
    RESULT_VARIABLE failed ERROR_VARIABLE errors)
  file(REMOVE ${SCRATCH}/${file})
  string(REGEX REPLACE "[ \n]+" " " errors "${errors}")
  if(NOT failed OR NOT errors MATCHES "${file} ${complaint}")
    message(SEND_ERROR "`${line}` in ${file} was not refused: ${errors}")
  endif()
endfunction()

expect_refusal(base/x.h [[#include "snapshot/state/state.h"]] "may not include")
expect_refusal(replay/verify/x.h [[#include "replay/record/recorder.h"]] "may not include")
expect_refusal(debug/runners/x.h [[#include "debug/fork.h"]] "may not include")
expect_refusal(engine/train/x.h [[#include "snapshot/run/run_folder.h"]] "may not include")
expect_refusal(debug/x.h [[#include "snapshot/file/internal/manifest.h"]] "may not include")
expect_refusal(tools/x.h [[#include "api/notices.h"]] "may not include")
expect_refusal(replay/new/x.h "" "is in a folder that has no place")
expect_refusal(debug/x.cc "#include <CLI/CLI.hpp>" "may not parse")
expect_refusal(debug/x.cc [[std::fputs("done", stderr)]] "may not parse")
expect_refusal(debug/x.cc "std::exit(1)" "may not parse")
file(REMOVE_RECURSE ${SCRATCH})
