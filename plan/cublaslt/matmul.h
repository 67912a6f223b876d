#pragma once

#include <cublasLt.h>

#include <memory>
#include <vector>

#include "plan/cublaslt/product.h"

namespace convtune::cublaslt {

// A Product in cuBLASLt's terms. Its methods are safe from several threads.
class Matmul {
 public:
  Matmul(const Product& product, const Device& device);

  // Best first.
  std::vector<cublasLtMatmulAlgo_t> algorithms() const;
  // Throws BuildError if the algorithm cannot compute this product.
  int64_t workspace_bytes(const cublasLtMatmulAlgo_t& algorithm) const;
  void run(const cublasLtMatmulAlgo_t& algorithm, const KernelArgs& args, int64_t workspace_bytes,
           Stream stream) const;

 private:
  cublasLtHandle_t handle_;
  std::shared_ptr<cublasLtMatmulDescOpaque_t> operation_;
  std::shared_ptr<cublasLtMatrixLayoutOpaque_t> weights_, input_, output_;
};

}  // namespace convtune::cublaslt
