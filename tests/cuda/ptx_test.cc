#include "tests/support/program.h"

namespace trainback::testing {
namespace {

Finished check_ptx(const std::string& text) {
  const Scratch scratch;
  overwrite(scratch / "a.ptx", text);
  return Program({CHECK_PTX_PROGRAM, scratch / "a.ptx"}).wait();
}

const std::string kGood = "\t.reg .f32 %f<4>;\n\tfma.rn.f32 %f1, %f2, %f3, %f1; // mul.f32\n";

TEST_CASE("the PTX check refuses each kind of inexact instruction, and a file with nothing in it") {
  CHECK(check_ptx(kGood).exit_code == 0);
  CHECK(check_ptx("\tret;\n").exit_code == 1);
  const std::vector<std::pair<std::string, std::string>> bad{
      {"mul.f32", "contractible"},
      {"add.f32", "contractible"},
      {"add.rn.ftz.f32", "flushing"},
      {"setp.lt.ftz.f32", "flushing"},
      {"div.full.f32", "approximate"},
      {"ex2.approx.f32", "approximate"},
      {"atom.global.add.f32", "atomic"},
      {"red.shared.add.f32", "atomic"},
      {"fma.rz.f32", "not known to be exact"},
      {"mul.rn.f64", "not known to be exact"},
      {"cvt.rna.tf32.f32", "not known to be exact"},
      {"mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32", "not known to be exact"},
      {".extern", "code that is not in this file"}};
  for (const auto& [instruction, why] : bad) {
    for (const char* before : {"\t", "\t@!%p1 ", "$L__BB0_1: ", "{ ret; "}) {
      const Finished checked = check_ptx(kGood + before + instruction + " \t%f1, %f2, %f3;\n");
      CHECK(checked.exit_code == 1);
      CHECK_HAS(checked.out, fmt::format("a.ptx:3: {}: {}", instruction, why));
    }
  }
}

}  // namespace
}  // namespace trainback::testing
