#include "debug/report/page.h"

#include <algorithm>
#include <cmath>

#include "base/text.h"
#include "debug/report/chart.h"
#include "debug/report/explanation.h"
#include "debug/report/page_style.h"
#include "debug/report/picture.h"
#include "debug/sharing.h"
#include "replay/privacy/masking.h"

namespace trainback::debug {
namespace {

constexpr size_t kMostCharts = 24;
constexpr size_t kRecordsOnPage = 6;
constexpr size_t kValuesListed = 16;

// Escapes text for HTML. Everything that comes from a run's files must go through this.
std::string escaped(std::string_view text) {
  std::string safe;
  for (size_t start = 0; start <= text.size();) {
    const size_t end = std::min(text.find('\n', start), text.size());
    if (start > 0) safe += '\n';
    for (const char letter : printable(text.substr(start, end - start))) {
      const bool special = std::string_view("<>&\"'").find(letter) != std::string_view::npos;
      safe += special ? fmt::format("&#{};", int{letter}) : std::string(1, letter);
    }
    start = end + 1;
  }
  return safe;
}

std::string element(std::string_view tag, std::string_view text, std::string_view style = "") {
  return fmt::format("<{0}{2}>{1}</{0}>", tag, escaped(text),
                     style.empty() ? "" : fmt::format(" class=\"{}\"", style));
}

std::string section(std::string_view id, std::string_view heading, std::string_view html) {
  return fmt::format("<section id=\"{}\"><h2>{}</h2>{}</section>\n", id, heading, html);
}

std::string fact(std::string_view name, std::string_view value) {
  return value.empty() ? "" : element("dt", name) + element("dd", value);
}

std::string base64(Bytes bytes) {
  constexpr std::string_view kDigits =
      "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  std::string text;
  for (size_t at = 0; at < bytes.size(); at += 3) {
    const size_t count = std::min<size_t>(3, bytes.size() - at);
    uint32_t group = 0;
    for (size_t i = 0; i < count; ++i)
      group |= std::to_integer<uint32_t>(bytes[at + i]) << (16 - 8 * i);
    for (size_t i = 0; i < 4; ++i) text += i <= count ? kDigits[group >> (18 - 6 * i) & 63] : '=';
  }
  return text;
}

std::string headline(const Recording& run, const Failure* failure) {
  if (failure != nullptr) return fmt::format("Step {} failed in {}", failure->step, failure->where);
  return fmt::format("The run reached state {}", run.end());
}

std::string header(const Recording& run, const Failure* failure, const PageContents& contents) {
  std::string badges = failure != nullptr ? element("span", name_of(failure->kind), "badge bad")
                                          : element("span", "no failure", "badge");
  if (contents.replayed && contents.replayed->reproduced == Reproduced::kIdentical) {
    badges += element("span", "reproduced bit for bit", "badge");
  }
  return fmt::format(
      "<header><p>{}{}</p>{}{}</header>\n", badges,
      element("span", run.bundle() != nullptr ? path_to_show(run).string() : "", "faint"),
      element("h1", headline(run, failure)),
      failure != nullptr ? element("p", failure->message) : "");
}

Timeline timeline_of(const Recording& run, const Curves& curves) {
  Timeline timeline{run.first(), run.end(), run.saved_steps()};
  for (const auto& [name, curve] : curves) {
    if (!curve.empty()) timeline.first = std::min(timeline.first, curve.begin()->first);
  }
  timeline.last = std::max(timeline.last, timeline.first + 1);
  if (run.failure()) {
    timeline.failure = run.end();
    if (run.failure()->onset >= timeline.first) timeline.onset = run.failure()->onset;
  }
  if (run.folder() != nullptr && run.first() > 0) timeline.fork = run.first();
  return timeline;
}

std::string charts(const Recording& run, const Curves& curves) {
  const Timeline timeline = timeline_of(run, curves);
  std::string main;
  for (const std::string name : {"loss", "gradient_norm"}) {
    if (!curves.contains(name)) continue;
    main += draw_chart(curves.at(name), timeline, name == "loss" ? "Loss" : "Gradient norm");
  }
  std::string others;
  size_t count = 0;
  for (const auto& [name, curve] : curves) {
    if (name == "loss" || name == kGradientNorm || count++ >= kMostCharts) continue;
    others += draw_chart(curve, timeline, escaped(name));
  }
  main += draw_axis(timeline) + "<p class=\"legend\"><b>&#9679;</b>snapshot";
  if (timeline.fork) main += fmt::format("<b>&#8942;</b>forked at state {}", *timeline.fork);
  if (timeline.onset && timeline.onset < timeline.failure) {
    main += fmt::format("<b class=\"bad\">&#9617;</b>since step {}", *timeline.onset);
  }
  if (timeline.failure) {
    main += fmt::format("<b class=\"bad\">|</b>failure at step {}", *timeline.failure);
  }
  main += "</p>";
  if (others.empty()) return main;
  return fmt::format("{}<details><summary>Other metrics</summary>{}{}</details>", main, others,
                     draw_axis(timeline));
}

std::string operands(const Explanation& explanation) {
  std::string html = "<div class=\"scroll\"><table>";
  const Table table = operands_of(explanation);
  for (const auto& row : table) {
    const bool is_heading = &row == &table.front();
    html += !is_heading && row.back() != "0" ? "<tr class=\"bad\">" : "<tr>";
    for (const std::string& cell : row) html += element(is_heading ? "th" : "td", cell);
    html += "</tr>";
  }
  return html + "</table></div>";
}

std::string explanation(const Failure& failure, const std::optional<Outcome>& replayed) {
  std::string html = "<dl>" + fact("where", failure.where) + fact("expected", failure.expected) +
                     fact("actual", failure.actual);
  for (size_t i = 0; i < std::min(kRecordsOnPage, failure.records.size()); ++i) {
    html += fact("record", describe(failure.records[i]));
  }
  if (failure.records.size() > kRecordsOnPage) {
    html += fact("", fmt::format("and {} more", failure.records.size() - kRecordsOnPage));
  }
  html += "</dl>";
  if (!replayed) return html;
  for (const std::string& sentence : cause_in_words(*replayed)) html += element("p", sentence);
  if (replayed->probe_results.explanation) html += operands(*replayed->probe_results.explanation);
  std::string frames;
  for (const std::string& frame : replayed->probe_results.backtrace) frames += frame + "\n";
  return frames.empty() ? html : html + element("pre", frames);
}

std::string values_in_words(const Entry& entry) {
  const TensorSummary summary = summarize("", entry);
  std::string text;
  if (summary.finite + summary.nonfinite <= static_cast<int64_t>(kValuesListed)) {
    for (const double value : values_of(entry))
      text += (text.empty() ? "" : " ") + number_text(value);
    return text;
  }
  if (summary.finite == 0) {
    int64_t nans = 0;
    visit_values(entry, [&](std::span<const double> values) {
      nans += std::ranges::count_if(values, [](double value) { return std::isnan(value); });
    });
    return fmt::format("{}, all {}", describe(entry.dtype, entry.shape),
                       nans == summary.nonfinite ? "NaN"
                       : nans == 0               ? "infinite"
                                                 : "NaN or infinite");
  }
  text = fmt::format("{}, from {} to {}", describe(entry.dtype, entry.shape),
                     number_text(summary.min), number_text(summary.max));
  return summary.nonfinite > 0 ? fmt::format("{}, {} not finite", text, summary.nonfinite) : text;
}

std::string preview(const RecordPreview& shown) {
  std::string figures;
  std::string lines = element("p", describe(shown.record));
  for (const PreviewField& field : shown.fields) {
    lines += fmt::format("<p>{} {}</p>", element("span", field.name, "faint"),
                         element("code", values_in_words(field.values)));
    const std::optional<Picture> picture = draw_picture(field);
    if (!picture) continue;
    figures +=
        fmt::format(R"(<figure><img alt="{}" src="data:image/png;base64,{}">{}</figure>)",
                    escaped(field.name), base64(picture->png),
                    picture->has_flaws ? element("figcaption", "Red: missing or not finite") : "");
  }
  return figures + lines;
}

std::string circumstances(const Recording& run) {
  std::string html = "<dl>" + fact("recorded by", run.info().client);
  Environment environment = masked(run.info().environment);
  environment.folder.reset();
  for (const auto& [name, value] : to_facts(environment, masked(run.info().fork)))
    html += fact(name, value);
  html += "</dl>";
  const std::string run_file = run_file_to_show(run.info().run_file);
  if (run_file.empty()) return html;
  return html + "<details><summary>The run file</summary>" + element("pre", run_file) +
         "</details>";
}

}  // namespace

std::string write_page(const Recording& run, const PageContents& contents) {
  const Failure* failure = contents.failure ? &*contents.failure : nullptr;
  const auto& replayed = contents.replayed;
  // A replay that was given the data has the message again, and the ranges of the batch's values.
  const bool came_back = replayed && replayed->failure && replayed->reproduced != Reproduced::kNo &&
                         !withholds_records(run);
  if (came_back) failure = &*replayed->failure;

  std::string body = header(run, failure, contents);
  std::string remarks;
  for (const std::string& remark : contents.remarks) remarks += element("p", remark, "faint");
  body += section("timeline", "Timeline", charts(run, contents.curves) + remarks);
  if (failure != nullptr) {
    const std::string why = section("explanation", "What went wrong",
                                    explanation(*failure, came_back ? replayed : std::nullopt));
    const std::string record =
        contents.preview ? section("record", "The record", preview(*contents.preview)) : "";
    const bool wide = came_back && replayed->probe_results.explanation;
    body += wide ? why + record : "<div class=\"row\">" + why + record + "</div>";
  }
  std::string commands;
  for (const std::string& command : contents.commands)
    commands += element("pre", command, "command");
  body += section("commands", failure != nullptr ? "Reproduce it" : "Replay it", commands);
  body += section("environment", "Environment", circumstances(run));
  return fmt::format(
      "<!doctype html>\n<html lang=\"en\"><head><meta charset=\"utf-8\">\n"
      "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src "
      "'unsafe-inline'; img-src data:\">\n"
      "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n"
      "{}\n<style>{}</style></head>\n<body><main>\n{}</main></body></html>\n",
      element("title", "trainback: " + headline(run, failure)), kPageStyle, body);
}

}  // namespace trainback::debug
