// CSV files, as people and their programs save them.
#include "engine/data/file_survey.h"
#include "tests/support/formats.h"

namespace trainback::testing {
namespace {

using namespace std::string_literals;

// Of Latin-1 text.
std::string utf16(std::string_view text, bool big_endian = false) {
  std::string wide;
  for (const char letter : text) wide += big_endian ? "\0"s + letter : letter + "\0"s;
  return wide;
}

struct Tables : Scratch {
  const std::string star = "fields = { x = '*', y = 'y' }\n";

  // The texts become the files 0.csv, 1.csv and so on.
  Numbers read(const std::vector<std::string>& texts, const std::string& keys,
               const std::string& field = "x", const std::string& stages = "") {
    for (size_t i = 0; i < texts.size(); ++i)
      overwrite(path() / fmt::format("{}.csv", i), texts[i]);
    return read_all(path(), keys_for(texts.size(), keys), field, stages);
  }

  static std::string keys_for(size_t files, const std::string& keys) {
    return fmt::format("format = 'csv'\nfiles = '{{0..{}}}.csv'\n{}", files - 1, keys);
  }

  std::string refusal(const std::string& text, const std::string& keys,
                      const std::string& stages = "") {
    return error_of([&] { read({text}, keys, "x", stages); });
  }

  // The message of the first bad record, where the file before is sound.
  std::string after(const std::string& sound, const std::string& text, const std::string& keys) {
    overwrite(path() / "0.csv", sound);
    overwrite(path() / "1.csv", text);
    return Feed(path(), keys_for(2, keys), "{op='batch', size=1}", "x").first_failure().message;
  }

  // "INDEX at OFFSET: MESSAGE" for each bad record, and then the count of all.
  std::string survey(const std::string& text) {
    overwrite(path() / "a.csv", text);
    const FileSurvey found = survey_file(path() / "a.csv");
    std::string lines;
    for (const Failure& bad : found.bad)
      lines +=
          fmt::format("{} at {}: {}\n", bad.records[0].index, bad.records[0].offset, bad.message);
    return fmt::format("{}{} records, {} bad", lines, found.count, found.bad.size());
  }
};

TEST_CASE_FIXTURE(Tables, "a table gives the same numbers however it was saved") {
  const std::string plain = "sepal_length,b,c\n1.5,-2,x\n300,0.25,y\n";
  for (const std::string& text : std::vector<std::string>{
           plain,
           "\xEF\xBB\xBFSEPAL LENGTH,B,C\r\n1.5,-2,x\r\n300,0.25,y",
           "sepal_length,b,c\r1.5,-2,x\r300,0.25,y\r",
           "sepal_length;b;c\n1,5;-2;x\n300;0,25;y\n",
           "sep=;\nsepal_length;b;c\n1.5;-2;x\n300;0.25;y\n",
           "sep=:\r\nsepal_length:b:c\r\n1,5:-2:x\r\n300:0,25:y\r\n",
           "sepal_length\tb\tc\n1.5\t-2\tx, z\n+3e2\t.25\ty\n",
           "Flowers,,\nof May\n\nsepal_length,b,c\n1.5,-2,x\n,,\n\n300,0.25,y\n\n\n",
           "\"sepal_length\", \"b\",c,\n \"1.5\" , -2 ,\"x\n\"\"z\"\",\",\n300,0.25,y,\n",
           ",c,b,sepal_length\n0,x,-2,1.5\n1,y,0.25,300\n",
           "sepal_length,b,caf\xE9\n1.5,-2,\x80\n300,0.25,5\" tall\n",
       }) {
    CAPTURE(text);
    CHECK(read({text}, "fields = { x = ['Sepal length', 'b'] }") == Numbers{1.5, -2, 300, 0.25});
  }
  CHECK(read({"1;2,5;3\n4;5,5;6\n"}, "fields = { x = '*', y = '2' }") == Numbers{1, 2.5, 4, 5.5});
  CHECK(read({"x;b\n1,234;2\n"}, "decimal = ','") == Numbers{1.234});
}

TEST_CASE_FIXTURE(Tables, "a table that is ambiguous or broken says why") {
  CHECK_HAS(survey("a;b\n1;2\n1,234;2\n"), "1 at 8: column \"a\" may have decimals or thousands");
  CHECK_HAS(survey("a,b\n1,2\n3\n4,5\n"), "1 at 8: the row that starts with \"3\" does not fit");
  CHECK_HAS(survey("n,b\nAnn,2\nBob,3\nTotal,5\n,\n"),
            "2 at 16: the last row looks like the table's totals");
  CHECK(survey("n,b\nTotal,2\nBob,3\n") == "2 records, 0 bad");
  const std::string fields = "fields = { x = ['a', 'b'] }";
  CHECK_HAS(refusal("a,b\n,2\n", fields), "got an empty cell (fill it in");
  for (const std::string& choice : {fields, std::string("fields = { x = 'a' }")}) {
    CAPTURE(choice);
    CHECK_HAS(refusal("a,b\n\"1,234.5\",2.5\n", choice), "thousands separators");
    CHECK_HAS(refusal("a;b\n1\u00A0234,5;2\n", choice), "thousands separators");
    CHECK_HAS(refusal("a,b\n\u22121,2\n", choice), "minus is a typographic one");
    CHECK_HAS(refusal("a,b\n\2261,2\n", choice), "not UTF-8");
  }
  CHECK_HAS(refusal("a,b\na,b\n", fields + "\nheader = true"), "the header comes again");
  CHECK(read({"\uFEFFa,é\n1,2\n", "a,\351\n3,4\n"},
             "fields = { x = ['a', 'é'] }\nencoding = 'windows-1252'") == Numbers{1, 2, 3, 4});
  CHECK_HAS(refusal("a,name,y\n1,Ann,0\n", star), R"(and ignore = ["name"] the column)");
  CHECK_HAS(after("x,b\n1,2\n", "x,b\n,2\n", ""),
            "x has no value: expected a number, got an empty cell");
  CHECK_HAS(after("x\n1\n", "x\n1\n\"\"\n2\n", ""), "x has no value");
  CHECK(read({"x\n1\n\n2\n\n"}, "") == Numbers{1, 2});
  CHECK_HAS(refusal("a,c\n1,2\n", fields), R"(expected "b", got only "a", "c")");
  CHECK_HAS(refusal("a b\n1 2\n", fields), R"(set delimiter = " ")");
  CHECK(read({"a b\n1 2\n"}, fields + "\ndelimiter = ' '") == Numbers{1, 2});
  CHECK_HAS(refusal("1,2\n1,2\n", fields), "header = true");
}

TEST_CASE_FIXTURE(Tables, "an encoding is named and not guessed") {
  const std::string lookup = "{op='lookup', field='x', values=['tea', 'café']},";
  const std::string windows = "x,b\ncaf\xE9,1\n";
  CHECK_HAS(refusal(windows, "", lookup), R"(not UTF-8; for CSV, name the file's encoding)");
  CHECK_HAS(refusal("caf\xE9,b\n1,2\n", "fields = { x = 'café' }"), "not UTF-8");
  CHECK_HAS(refusal("x\ncafe\xCC\x81\n", "", lookup), "normalize the text to NFC");
  CHECK(read({"x\ncaf\xE9\ntea"}, "encoding = 'windows-1252'", "x", lookup) == Numbers{1, 0});
  const std::string wide = "\xFF\xFE" + utf16("x\tb\r\ncaf\xE9\t1\r\ntea\t2\r\n");
  CHECK_HAS(refusal(wide, ""), R"(encoding = "utf-16")");
  for (const std::string& text : {wide, gzipped(wide), "\xFE\xFF" + utf16("x\ncaf\xE9\ntea", true)})
    CHECK(read({text}, "encoding = 'utf-16'", "x", lookup) == Numbers{1, 0});
  CHECK_HAS(refusal(utf16("x\n1\n"), ""), R"(encoding = "utf-16le")");
  CHECK(read({utf16("x\n1\n")}, "encoding = 'utf-16le'") == Numbers{1});
  // The second byte of this character is that of |.
  CHECK(read({"n|x\n\x83\x7C|7\n"}, "encoding = 'shift_jis'") == Numbers{7});
  CHECK_HAS(refusal("x\n1\n", "encoding = 'ansi'"), "is not among the encodings");
  CHECK_HAS(after("x\n1\n", "x\n1\n\x81\n", "encoding = 'windows-1252'"),
            "cannot be read from its byte 4 on: expected text in windows-1252");
}

TEST_CASE_FIXTURE(Tables, "a long file in UTF-16 is entered at any record") {
  std::string text = "x,note\n";
  for (int row = 0; row < 3000; ++row)
    text += fmt::format("{},{}\r\n", row, std::string(row % 90, '\xE9'));
  overwrite(path() / "0.csv", "\xFF\xFE" + utf16(text));
  const auto open = [&] {
    return Feed(path(), keys_for(1, "encoding = 'utf-16'"),
                "{op='shuffle', buffer=900}, {op='batch', size=500}", "x");
  };
  Feed unbroken = open();
  for (int step = 0; step < 3; ++step) unbroken.pipeline.advance();
  Feed resumed = open();
  resumed.pipeline.restore(unbroken.save());
  CHECK(resumed.rest_of_epoch() == unbroken.rest_of_epoch());
  Numbers all = resumed.rest_of_epoch();
  std::ranges::sort(all);
  CHECK((all.size() == 3000 && all.back() == 2999 && std::ranges::adjacent_find(all) == all.end()));
}

TEST_CASE_FIXTURE(Tables, "* is the same columns in every file, source and table") {
  const std::string first = "age,income,y\n3,50,1\n";
  const std::string swapped = "y,Income,AGE\n0,60,4\n";
  CHECK(read({"", first, swapped}, star) == Numbers{3, 50, 4, 60});
  CHECK(read({"a,a,y\n1,2,0\n", "a,a,y\n3,4,0\n"}, star) == Numbers{1, 2, 3, 4});
  const auto refusal_of_second = [&](const std::string& text) {
    return error_of([&] { read({first, text}, star + "on_bad_record = 'skip'"); });
  };
  CHECK_HAS(refusal_of_second("age,wage,y\n4,60,0\n"),
            R"(1.csv: a column that "*" takes in 0.csv is missing: expected "income")");
  CHECK_HAS(refusal_of_second("age,income,z,y\n4,60,1,0\n"), R"(ignore = ["z"] leaves it out)");
  CHECK_HAS(refusal_of_second("\xFF\xFE" + utf16(first)), "1.csv: the file has another encoding");
  CHECK(read({first, "age,income,z,y\n4,60,1,0\n"}, star + "ignore = 'z'") ==
        Numbers{3, 50, 4, 60});

  read({first, swapped}, star);
  const std::string source = "{{format='csv', files='{}.csv', fields={{x='*', y='y'}}}}";
  Numbers mixed = read_all(
      path(), fmt::format(fmt::runtime("sources = [" + source + "," + source + "]"), 0, 1), "x");
  CHECK((mixed == Numbers{3, 50, 4, 60} || mixed == Numbers{4, 60, 3, 50}));

  const RunFile file = RunFile::parse(
      "validation = { files = '1.csv' }\n[data]\npipeline = [{op='batch', size=1}]\n" +
          keys_for(1, star),
      "a");
  Compute compute({1});
  Pipeline validation(file.settings().table("data"), file.settings().table("validation"), path(), 0,
                      Purpose::kValidation, compute);
  validation.start(validation.probe(std::vector{"x"s}));
  CHECK(load<double>(validation.load().columns[0].data.get()) == 4);
}

TEST_CASE_FIXTURE(Tables, "* takes a column that may name the rows only when told to") {
  CHECK(read({",Unnamed: 0,acid,y\n0,0,5,1\n"}, star) == Numbers{5});
  CHECK(read({"a,,b,y\n4,,5,1\n"}, star) == Numbers{4, 5});
  CHECK_HAS(refusal("a,,b,y\n4,7,5,1\n", star), R"(the column after "a" has values but no name)");
  CHECK_HAS(refusal("a,,b,y\n4,7,5,1\n", star + "ignore = 'b'"), R"(ignore = [""])");
  CHECK(read({"a,,b,y\n4,7,5,1\n"}, star + "ignore = ['']") == Numbers{4, 5});
  CHECK(read({",0,1\n0,5,6\n1,7,8\n"}, "fields = { x = '*' }") == Numbers{5, 6, 7, 8});
  for (const std::string name : {"Id", "index", "PassengerId", "user_id", "Row ID"}) {
    const std::string text = name + ",a,y\n9,5,1\n";
    CHECK_HAS(refusal(text, star), fmt::format(R"(write ignore = ["{}"])", name));
    CHECK(read({text}, star + fmt::format("ignore = ['{}']", name)) == Numbers{5});
    CHECK(read({text}, star + fmt::format("keep = ['{}']", name)) == Numbers{9, 5});
    CHECK_HAS(refusal(text, star + "ignore = ['a']"), fmt::format(R"(keep = ["{}"])", name));
  }
  std::string counted = "t,a,y\n";
  for (int row = 1; row <= 8; ++row) counted += fmt::format("{},5,1\n", row);
  CHECK_HAS(refusal(counted, star), R"(ignore = ["t"])");
  CHECK_HAS(refusal(counted, star + "ignore = ['tt']"), R"(none of its files has a column "tt")");
  std::string after_index = ",a,t,y\n";
  for (int row = 0; row < 8; ++row) after_index += fmt::format("{},5,{},1\n", row, row + 1);
  CHECK_HAS(refusal(after_index, star), R"(ignore = ["t"])");
}

TEST_CASE_FIXTURE(Tables, "a header without a cell for the row names is refused as such") {
  const std::string text = "a,b,y\n7,4,5,1\n3,6,2,0\n";
  CHECK_HAS(refusal(text, star), "the header is one name short");
  CHECK_HAS(refusal(text, star + "header = true"), "the header is one name short");
  CHECK(read({"," + text}, star) == Numbers{4, 5, 6, 2});
}

TEST_CASE_FIXTURE(Tables, "a stray quote costs its own row, and no other") {
  for (const std::string text : {"x,n\n1,a\n2,\"b\n3,c\n4,d\n", "x,n\n1,a\n2,\"b\n3,c\n4,\"d\"\n",
                                 "x,n\n1,a\n2,\"b\r\n3,c\r\n4,d\"\r\n"}) {
    CAPTURE(text);
    CHECK_HAS(survey(text), "1 at 8: the row that starts with \"2\" has a stray quote");
    CHECK_HAS(survey(text), "4 records, 1 bad");
    CHECK(read({text}, "on_bad_record = 'skip'") == Numbers{1, 3, 4});
    CHECK(read({text}, "quotes = false") == Numbers{1, 2, 3, 4});
  }
  CHECK(read({"x,n\n2,\"b\n3,c\"\n"}, "quotes = true") == Numbers{2});
  CHECK(read({"n,x\n\"Hello, you\nand all\",1\n\"a\n\nb, c\nd\" ,2\n"}, "") == Numbers{1, 2});
}

TEST_CASE_FIXTURE(Tables, "True and False are numbers, and a lookup still finds them") {
  const std::string text = "x,b\nTrue,FALSE\nfalse,true\n";
  CHECK(read({text}, "") == Numbers{1, 0});
  CHECK(read({text}, "fields = { x = '*' }") == Numbers{1, 0, 0, 1});
  CHECK(read({text}, "", "x", "{op='lookup', field='x', values=['True', '?', 'False']},") ==
        Numbers{0, 2});
  CHECK(read({"x\n02\n1.50\n"}, "", "x", "{op='lookup', field='x', values=['1.50', '02']},") ==
        Numbers{1, 0});
  CHECK_HAS(refusal("x\n01\n", "", "{op='lookup', field='x', values=['01', '001']},"),
            "x is unknown");
}

}  // namespace
}  // namespace trainback::testing
