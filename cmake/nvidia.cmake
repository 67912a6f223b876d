# NVIDIA's libraries are loaded at run time, so the build needs their headers only. It also notes the
# folders of the matching libraries, where the program looks when the system's search path lacks them.
set(CONVTUNE_CUDA_ROOTS "" CACHE STRING "Folders with CUDA 13 and cuDNN 9 (include/ and lib/), tried first")
set(roots ${CONVTUNE_CUDA_ROOTS})
# When pip builds a wheel, its site-packages are on the prefix path. PyTorch's packages alone lack crt/.
foreach(prefix IN LISTS CMAKE_PREFIX_PATH)
  if(EXISTS ${prefix}/nvidia/cu13/include/crt)
    list(APPEND roots ${prefix}/nvidia/cudnn ${prefix}/nvidia/cu13)
  endif()
endforeach()
list(APPEND roots $ENV{CUDA_HOME} $ENV{CUDA_PATH} /usr/local/cuda)

add_library(convtune_nvidia_headers INTERFACE)
set(CONVTUNE_NVIDIA_LIBRARY_DIRS "")
# cuDNN comes first, so that an older copy inside the toolkit cannot shadow its headers.
foreach(header cudnn.h cuda.h crt/host_defines.h nvrtc.h cupti.h cublasLt.h nvtx3/nvToolsExt.h)
  string(MAKE_C_IDENTIFIER "NVIDIA_${header}" found)
  find_path(${found} ${header} HINTS ${roots} PATH_SUFFIXES include extras/CUPTI/include)
  if(NOT ${found})
    message(FATAL_ERROR "Cannot find ${header}. Run scripts/quickstart, which fetches NVIDIA's packages, "
                        "or set CONVTUNE_CUDA_ROOTS to a CUDA 13 toolkit and cuDNN 9.")
  endif()
  target_include_directories(convtune_nvidia_headers SYSTEM INTERFACE ${${found}})
  cmake_path(GET ${found} PARENT_PATH prefix)
  list(APPEND CONVTUNE_NVIDIA_LIBRARY_DIRS ${prefix}/lib64 ${prefix}/lib)
endforeach()
list(REMOVE_DUPLICATES CONVTUNE_NVIDIA_LIBRARY_DIRS)
