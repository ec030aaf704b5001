// Reads a JPEG or a PNG as uint8[height, width, channels], whatever its own colours and depth. The
// values are Pillow's. libjpeg-turbo's integer methods give a valid file the same bits on any CPU.
#include <fmt/core.h>
#include <spng.h>

#include <algorithm>
#include <array>
#include <csetjmp>
#include <cstdio>
// These two need FILE, and this order.
#include <jpeglib.h>
// clang-format keeps blocks apart.
#include <jerror.h>

#include "engine/data/file_kind.h"
#include "engine/data/stage.h"

namespace trainback {
namespace {

constexpr uint64_t kMaxPixels = uint64_t{1} << 28;
constexpr uint64_t kMaxPixelsInByte = 16384;  // Twice what either format can reach.
constexpr int kMaxScans = 500;

[[noreturn]] void refuse_image(const Field& field, std::string expected, std::string actual) {
  refuse_record(fmt::format("cannot decode {}", field.name), std::move(expected),
                std::move(actual));
}

// With four bytes for each pixel.
uint8_t* make_room(Field& field, uint64_t height, uint64_t width) {
  const uint64_t most = std::min(kMaxPixels, kMaxPixelsInByte * field.bytes.size());
  if (height * width > most) {
    refuse_image(field, fmt::format("at most {} pixels in {} bytes", most, field.bytes.size()),
                 fmt::format("{} x {}, which is too large", height, width));
  }
  field.shape = {static_cast<int64_t>(height), static_cast<int64_t>(width), 4};
  return field.rewrite<uint8_t>(height * width * 4).data();
}

uint8_t* decode_png(Field& field) {
  const std::unique_ptr<spng_ctx, void (*)(spng_ctx*)> png(spng_ctx_new(0), spng_ctx_free);
  if (!png) throw std::bad_alloc();
  const auto check = [&](int code) {
    if (code == SPNG_EMEM) throw std::bad_alloc();  // No fault of the record.
    if (code != 0) refuse_image(field, "a whole PNG", spng_strerror(code));
  };
  check(spng_set_chunk_limits(png.get(), size_t{64} << 20, size_t{128} << 20));
  check(spng_set_png_buffer(png.get(), field.bytes.data(), field.bytes.size()));
  spng_ihdr header{};
  check(spng_get_ihdr(png.get(), &header));
  uint8_t* pixels = make_room(field, header.height, header.width);
  check(spng_decode_image(png.get(), pixels, field.bytes.size(), SPNG_FMT_RGBA8, SPNG_DECODE_TRNS));
  // The pixels' last CRC is checked only by reading on. Whatever else is wrong there does no harm.
  if (const int code = spng_decode_chunks(png.get()); code == SPNG_ECHUNK_CRC) check(code);
  return pixels;
}

// libjpeg reports an error by never returning, and only warns of missing data.
class JpegDecoder {
 public:
  JpegDecoder() {
    jpeg_.err = jpeg_std_error(&errors_);
    jpeg_.client_data = this;
    errors_.error_exit = give_up;
    errors_.emit_message = [](j_common_ptr jpeg, int level) {
      const int code = jpeg->err->msg_code;
      const bool harmless = code == JWRN_EXTRANEOUS_DATA || code == JWRN_JFIF_MAJOR ||
                            code == JWRN_ADOBE_XFORM || code == JWRN_NOT_SEQUENTIAL;
      if (level < 0 && !harmless) give_up(jpeg);
    };
    progress_.progress_monitor = [](j_common_ptr jpeg) {
      if (reinterpret_cast<j_decompress_ptr>(jpeg)->input_scan_number > kMaxScans)
        ERREXIT1(jpeg, JERR_BAD_SCAN_SCRIPT, kMaxScans);
    };
  }
  JpegDecoder(const JpegDecoder&) = delete;
  ~JpegDecoder() { jpeg_destroy_decompress(&jpeg_); }

  uint8_t* decode(Field& field) {
    if (setjmp(escape_) != 0) {
      if (errors_.msg_code == JERR_OUT_OF_MEMORY) throw std::bad_alloc();
      refuse_image(field, "a whole JPEG", message_.data());
    }
    jpeg_create_decompress(&jpeg_);
    jpeg_.progress = &progress_;
    jpeg_mem_src(&jpeg_, reinterpret_cast<const unsigned char*>(field.bytes.data()),
                 field.bytes.size());
    jpeg_read_header(&jpeg_, TRUE);
    const bool inks = jpeg_.out_color_space == JCS_CMYK;
    if (!inks) jpeg_.out_color_space = JCS_EXT_RGBA;
    jpeg_.dct_method = JDCT_ISLOW;
    uint8_t* pixels = make_room(field, jpeg_.image_height, jpeg_.image_width);
    jpeg_start_decompress(&jpeg_);
    while (jpeg_.output_scanline < jpeg_.output_height) {
      JSAMPROW row = pixels + size_t{4} * jpeg_.output_scanline * jpeg_.output_width;
      jpeg_read_scanlines(&jpeg_, &row, 1);
    }
    if (inks) mix_inks({pixels, field.bytes.size()});
    return pixels;
  }

 private:
  static void give_up(j_common_ptr jpeg) {
    auto* self = static_cast<JpegDecoder*>(jpeg->client_data);
    jpeg->err->format_message(jpeg, self->message_.data());
    std::longjmp(self->escape_, 1);
  }

  // Adobe's CMYK is stored inverted.
  static void mix_inks(std::span<uint8_t> pixels) {
    for (size_t at = 0; at < pixels.size(); at += 4) {
      for (size_t c = 0; c < 3; ++c) pixels[at + c] = (pixels[at + c] * pixels[at + 3] + 127) / 255;
      pixels[at + 3] = 255;
    }
  }

  jpeg_decompress_struct jpeg_{};
  jpeg_error_mgr errors_{};
  jpeg_progress_mgr progress_{};
  std::jmp_buf escape_{};
  std::array<char, JMSG_LENGTH_MAX> message_{};
};

// In place. Gray is ITU-R 601 luma, in 16-bit fixed point.
void keep_channels(Field& field, uint8_t* pixels, int64_t channels) {
  const int64_t count = field.shape[0] * field.shape[1];
  for (int64_t i = 0; i < count && channels < 4; ++i) {
    const uint8_t* rgb = pixels + 4 * i;
    if (channels == 1) {
      pixels[i] = (19595 * rgb[0] + 38470 * rgb[1] + 7471 * rgb[2] + 32768) >> 16;
    } else {
      std::memmove(pixels + 3 * i, rgb, 4);
    }
  }
  field.shape[2] = channels;
  field.bytes = field.bytes.first(count * channels);
}

}  // namespace

Transform make_decode_image(const Settings& settings) {
  settings.allow({"channels"});
  const int64_t channels = settings.integer("channels", {1, 4}, 3);
  if (channels == 2) settings.fail("channels", "expected 1 for gray, 3 for RGB or 4 for RGBA");
  return [channels](Field& field, StageContext&) {
    field.require_one_string();
    require_jpeg_or_png(field);
    const bool png = text_of(field.bytes).starts_with("\x89PNG");
    keep_channels(field, png ? decode_png(field) : JpegDecoder().decode(field), channels);
  };
}

}  // namespace trainback
