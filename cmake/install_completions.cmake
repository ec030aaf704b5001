# Installs what `trainback completion` prints, where each shell looks for it.
cmake_policy(VERSION 3.25)

cmake_path(ABSOLUTE_PATH data_folder BASE_DIRECTORY ${CMAKE_INSTALL_PREFIX})
function(install_completion shell folder name)
  execute_process(COMMAND ${command} completion ${shell} OUTPUT_FILE ${staged}/${shell}
                  COMMAND_ERROR_IS_FATAL ANY)
  file(INSTALL ${staged}/${shell} DESTINATION ${data_folder}/${folder} RENAME ${name})
  set(CMAKE_INSTALL_MANIFEST_FILES ${CMAKE_INSTALL_MANIFEST_FILES} PARENT_SCOPE)
endfunction()

install_completion(bash bash-completion/completions trainback)
install_completion(zsh zsh/vendor-completions _trainback)
install_completion(fish fish/vendor_completions.d trainback.fish)
