// An NVTX tool, loaded through $NVTX_INJECTION64_PATH as Nsight is. For each range that ends, it appends to
// the file $NVTX_RECORD a line with the names of the thread's open ranges, outermost first, between tabs.

#define NVTX_NO_IMPL
#include <nvtx3/nvToolsExt.h>

#include <cstdlib>
#include <fstream>
#include <string>
#include <vector>

namespace {

thread_local std::vector<std::string> open_ranges;

int push(const char* name) {
  open_ranges.push_back(open_ranges.empty() ? name : open_ranges.back() + '\t' + name);
  return static_cast<int>(open_ranges.size()) - 1;
}

int pop() {
  if (open_ranges.empty()) std::abort();
  // One write to a file in append mode, so that the lines of several processes do not mix.
  std::ofstream(std::getenv("NVTX_RECORD"), std::ios::app) << open_ranges.back() + '\n';
  open_ranges.pop_back();
  return static_cast<int>(open_ranges.size());
}

}  // namespace

extern "C" int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t export_table) {
  const auto* callbacks = static_cast<const NvtxExportTableCallbacks*>(export_table(NVTX_ETID_CALLBACKS));
  NvtxFunctionTable table = nullptr;
  unsigned size = 0;
  if (callbacks->GetModuleFunctionTable(NVTX_CB_MODULE_CORE, &table, &size) == 0) return 0;
  *table[NVTX_CBID_CORE_RangePushA] = reinterpret_cast<NvtxFunctionPointer>(push);
  *table[NVTX_CBID_CORE_RangePop] = reinterpret_cast<NvtxFunctionPointer>(pop);
  return 1;
}
