#include "engine/model/safetensors.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/memory.h"

namespace trainback {
namespace {

using Json = nlohmann::json;

constexpr uint64_t kMaxHeaderBytes = 100'000'000;
constexpr int kMaxHeaderDepth = 4;
constexpr std::string_view kMetadata = "__metadata__";

// In the order of DType.
constexpr std::array<std::string_view, 14> kTypeNames{"BOOL", "U8",  "I8",  "U16", "I16",
                                                      "U32",  "I32", "U64", "I64", "F16",
                                                      "BF16", "F32", "F64", "C64"};

Entry parse_tensor(const std::string& name, const Json& tensor, Bytes data) {
  const auto type = tensor.at("dtype").get<std::string>();
  const auto dtype = dtype_from_code(std::ranges::find(kTypeNames, type) - kTypeNames.begin());
  if (!dtype || dtype == DType::kComplex128)
    throw Error("{} has the unsupported type {}", name, type);
  const auto [begin, end] = tensor.at("data_offsets").get<std::array<uint64_t, 2>>();
  if (begin > end || end > data.size())
    throw Error("{} lies outside the file, which may be cut short", name);
  return {*dtype, tensor.at("shape").get<Shape>(), data.subspan(begin, end - begin)};
}

void require_filled(const State& tensors, Bytes data) {
  std::vector<std::pair<const std::byte*, size_t>> extents;
  for (const auto& [name, entry] : tensors.entries()) {
    extents.emplace_back(entry.bytes.data(), entry.bytes.size());
  }
  extents.emplace_back(data.data() + data.size(), 0);
  std::ranges::sort(extents);
  const std::byte* at = data.data();
  for (const auto& [start, size] : extents) {
    if (start != at) throw Error("its tensors overlap, or leave a gap");
    at += size;
  }
}

State parse(const std::shared_ptr<const std::string>& contents) {
  const Bytes bytes = bytes_of(*contents);
  const uint64_t size = bytes.size() < sizeof(uint64_t) ? 0 : load<uint64_t>(bytes.data());
  if (size == 0 || size > kMaxHeaderBytes || size > bytes.size() - sizeof(uint64_t)) {
    throw Error("it does not start with a header");
  }
  const auto limit_depth = [](int depth, Json::parse_event_t, Json&) {
    if (depth > kMaxHeaderDepth) throw Error("its header is nested too deeply");
    return true;
  };
  const Json header = Json::parse(text_of(bytes.subspan(sizeof(uint64_t), size)), limit_depth);
  if (!header.is_object()) throw Error("its header is not a JSON object");
  const Bytes data = bytes.subspan(sizeof(uint64_t) + size);
  State tensors;
  for (const auto& [name, tensor] : header.items()) {
    if (name != kMetadata) tensors.add(name, parse_tensor(name, tensor, data)).owner = contents;
  }
  require_filled(tensors, data);
  return tensors;
}

}  // namespace

State read_safetensors(const Path& path) {
  const uint64_t size = InputFile(path).size();
  require_memory(size, path.string());
  const auto contents = std::make_shared<const std::string>(read_text(path, size));
  try {
    return parse(contents);
  } catch (const Json::exception& error) {
    throw Error("{} is not a usable safetensors file: its header is malformed ({})", path.string(),
                error.what());
  } catch (const Error& error) {
    throw Error("{} is not a usable safetensors file: {}", path.string(), error.what());
  }
}

void write_safetensors(const Path& path, const State& tensors,
                       const std::map<std::string, std::string>& metadata) {
  // The widest elements go first, which leaves every tensor aligned.
  std::vector<const State::Entries::value_type*> order;
  for (const auto& named : tensors.entries()) order.push_back(&named);
  std::ranges::stable_sort(order, std::greater(),
                           [](const auto* named) { return size_of(named->second.dtype); });

  Json header{{kMetadata, metadata}};
  uint64_t offset = 0;
  for (const auto* named : order) {
    const Entry& entry = named->second;
    if (entry.dtype == DType::kComplex128) {
      throw Error("cannot export {}: safetensors has no complex128", named->first);
    }
    header[named->first] = {{"dtype", kTypeNames.at(static_cast<size_t>(entry.dtype))},
                            {"shape", entry.shape},
                            {"data_offsets", {offset, offset + entry.bytes.size()}}};
    offset += entry.bytes.size();
  }
  std::string text = header.dump(-1, ' ', false, Json::error_handler_t::replace);
  text.resize((text.size() + 7) / 8 * 8, ' ');
  Buffer start;
  append(start, uint64_t{text.size()});
  append(start, bytes_of(text));

  AtomicFile file(path);
  file.write(start);
  for (const auto* named : order) file.write(named->second.bytes);
  file.commit();
}

}  // namespace trainback
