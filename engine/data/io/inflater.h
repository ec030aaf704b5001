// A deflate stream within a file, which can be entered at the points of a RestartIndex.
#pragma once

#include <memory>
#include <string>

#include "engine/data/io/restart_index.h"

struct z_stream_s;

namespace trainback {

struct Deflated {
  enum class Wrapper : uint8_t { kGzip, kZlib, kZip };

  Wrapper wrapper = Wrapper::kGzip;
  uint64_t begin = 0;
  uint64_t end = 0;
  uint32_t crc = 0;  // For zip, which keeps it apart from the stream.
};

class Inflater {
 public:
  Inflater(const InputFile& file, const Deflated& stream, const RestartIndex* index);
  Inflater(const Inflater&) = delete;
  ~Inflater();

  uint64_t position() const { return output_; }

  // Goes to the nearest place at or before `offset` that needs no inflating.
  void approach(uint64_t offset);

  // Gives less than was asked for only at the end, or at damage.
  size_t read(std::span<std::byte> into);

  // What stopped it, if that was not the proper end.
  const std::string& damage() const { return damage_; }

 private:
  void start_member(uint64_t input);
  void resume(const RestartPoint& point);
  void finish_member();
  void note_restart_point();
  void stop(std::string damage);
  uint64_t unread() const;
  const std::string& name();

  const InputFile& file_;
  Deflated stream_;
  const RestartIndex* index_;
  std::unique_ptr<z_stream_s> zlib_;
  Buffer block_;
  uint64_t input_ = 0;  // Where the next block comes from.
  uint64_t output_ = 0;
  uint64_t member_start_ = 0;  // In the output.
  uint64_t noted_slot_ = 0;
  std::optional<uint32_t> check_;  // Where zlib has not seen the header, and so keeps none.
  bool ended_ = false;
  std::string damage_;
  std::string name_;
};

}  // namespace trainback
