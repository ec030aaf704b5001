#include "replay/privacy/script_state.h"

#include "tests/support/check.h"

namespace trainback::testing {
namespace {

using Paths = std::vector<std::string>;

State state_of(const std::map<std::string, std::string>& entries) {
  State state;
  for (const auto& [path, text] : entries) {
    state.put(path, std::vector<uint8_t>(text.begin(), text.end()));
  }
  return state;
}

std::map<std::string, std::string> texts_of(const State& state) {
  std::map<std::string, std::string> texts;
  for (const auto& [path, entry] : state.entries()) texts[path] = text_of(entry.bytes);
  return texts;
}

TEST_CASE("@script goes on every rank, and the other names stay as Python wrote them") {
  const std::string kept =
      R"("a": ["dict", [[NaN, null], [36893488147419103232, ["array", "@script/tied", "numpy", {}]], ["\udc80\"]", null]]])";
  const std::string whole = R"({"@script": ["dict", [["x", ["str", "@script/x"]]]], )" + kept + "}";
  const State rest = without_script_facts(state_of({{"@structure", whole},
                                                    {"@script/x", "1"},
                                                    {"@script/tied", "2"},
                                                    {"@ranks/1/@structure", whole},
                                                    {"@ranks/1/@script/x", "3"}}));
  CHECK(texts_of(rest) ==
        std::map<std::string, std::string>{{"@structure", "{" + kept + "}"},
                                           {"@ranks/1/@structure", "{" + kept + "}"},
                                           {"@script/tied", "2"}});
}

TEST_CASE("a buffer on one rank counts, and so does a field that is not known") {
  const auto structure = [](const std::string& key, const std::string& node) {
    return fmt::format(R"({{"@data": ["dict", [["position", ["dict", [["{}", {}]]]]]]}})", key,
                       node);
  };
  const std::string text = R"(["str", "@data/position/own"])";
  const State ranks = state_of({{"@structure", structure("own", "null")},
                                {"@ranks/1/@structure", structure("own", text)},
                                {"@ranks/1/@data/position/own", "a record"}});
  CHECK(parts_with_records(ranks) == Paths{"@data/position/own"});
  const State rest = left_to_script(ranks, parts_with_records(ranks));
  CHECK(rest.entries().size() == 2);
  CHECK(parts_with_records(rest).empty());

  const State unknown = state_of({{"@structure", structure("ahead", text)}});
  CHECK_HAS(error_of([&] { left_to_script(unknown, parts_with_records(unknown)); }),
            "may hold records in @data/position/ahead");
}

TEST_CASE("in the first release's states, the tracked iterable is known by its keys") {
  const State state = state_of({{"@structure", R"({
      "model": ["object", ["dict", [["weight", ["list", "model/weight", null]]]]],
      "stream": ["object", ["dict", [["ids", ["list", "stream/ids", null]]]]],
      "@data": ["dict", [["position", ["dict", [
          ["own", ["dict", [["ids", ["list", "@data/position/own/ids", null]]]]]]]]]]})"}});
  CHECK(parts_with_records(state) == Paths{"@data/position/own", "stream"});
}

TEST_CASE("of a recorded script, only the objects and the route stay") {
  const State state = state_of({{"@structure", R"({
      "model": ["object", ["dict", [["weight", ["array", "model/weight", "torch", {}]]]]],
      "x": ["array", "x", "torch", {}], "count": ["number", "count"],
      "@record": ["dict", [["route", ["str", "@record/route"]], ["place", ["str", "@record/place"]],
                           ["objects", ["dict", [["model", null]]]]]]})"},
                                {"model/weight", "1"},
                                {"x", "2"},
                                {"count", "3"},
                                {"@record/route", "4"},
                                {"@record/place", "5"}});
  CHECK(parts_with_records(state) == Paths{"@record/place", "the script's variables"});
  const State rest = left_to_script(state, parts_with_records(state));
  CHECK(parts_with_records(rest).empty());
  auto texts = texts_of(rest);
  CHECK(texts["@structure"].find("count") == std::string::npos);
  texts.erase("@structure");
  CHECK(texts == std::map<std::string, std::string>{{"@record/route", "4"}, {"model/weight", "1"}});
}

TEST_CASE("a stranger's structure is refused by name") {
  std::string deep = "null";
  for (int depth = 0; depth < 500; ++depth) deep = fmt::format(R"(["object", {}])", deep);
  for (const std::string& json :
       Paths{"", "{", R"({"a"})", R"({"a": 1})", R"({"a": ["dict", [[1]]]})", R"({"a": "\)",
             R"({"a": )" + deep + "}"}) {
    CHECK_HAS(error_of([&] {
                parts_with_records(state_of({{"@structure", json}}));
              }),
              "@structure is not well formed");
  }
}

}  // namespace
}  // namespace trainback::testing
