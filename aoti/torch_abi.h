// The functions of PyTorch's stable C interface that we call. Declaring them here spares the build PyTorch.
#pragma once

#include <cstdint>

struct AtenTensorOpaque;
using AtenHandle = AtenTensorOpaque*;

extern "C" {

// Each returns 0 for success, and otherwise has printed why it failed.
int32_t aoti_torch_get_data_ptr(AtenHandle tensor, void** data);
int32_t aoti_torch_get_dim(AtenHandle tensor, int64_t* rank);
int32_t aoti_torch_get_sizes(AtenHandle tensor, int64_t** sizes);
int32_t aoti_torch_get_strides(AtenHandle tensor, int64_t** strides);
int32_t aoti_torch_get_dtype(AtenHandle tensor, int32_t* type);
int32_t aoti_torch_get_device_type(AtenHandle tensor, int32_t* type);
int32_t aoti_torch_get_device_index(AtenHandle tensor, int32_t* index);
int32_t aoti_torch_empty_strided(int64_t rank, const int64_t* sizes, const int64_t* strides, int32_t type,
                                 int32_t device_type, int32_t device_index, AtenHandle* made);
int32_t aoti_torch_create_tensor_from_blob(void* data, int64_t rank, const int64_t* sizes,
                                           const int64_t* strides, int64_t offset, int32_t type,
                                           int32_t device_type, int32_t device_index, AtenHandle* made);
// NOLINTNEXTLINE(bugprone-reserved-identifier): PyTorch's name
int32_t aoti_torch__reinterpret_tensor(AtenHandle tensor, int64_t rank, const int64_t* sizes,
                                       const int64_t* strides, int64_t further, AtenHandle* view);
// NOLINTNEXTLINE(readability-identifier-naming): likewise
int32_t aoti_torch_copy_(AtenHandle to, AtenHandle from, int32_t non_blocking);
int32_t aoti_torch_delete_tensor_object(AtenHandle tensor);
// A PyTorch for the CPU lacks it.
[[gnu::weak]] int32_t aoti_torch_get_current_cuda_stream(int32_t device_index, void** stream);

int32_t aoti_torch_dtype_uint8();
int32_t aoti_torch_dtype_float16();
int32_t aoti_torch_dtype_bfloat16();
int32_t aoti_torch_dtype_float32();
int32_t aoti_torch_device_type_cuda();
}
