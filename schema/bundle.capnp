@0xc4b1f0e27a93d658;
# What a bundle holds beside its state and its batches.

using Cxx = import "/capnp/c++.capnp";
$Cxx.namespace("trainback::schema");

using import "manifest.capnp".Hash128;
using import "journal.capnp".JournalEntry;
using import "run.capnp".Failure;
using import "run.capnp".RunInfo;

struct Bundle {
  info @0 :RunInfo;         # Without the data folder.
  failure @1 :Failure;      # Absent if there is none. Its step is `end`.
  end @2 :Int64;            # The last state that the run reached within the bundle.
  steps @3 :List(Step);
  digests @4 :List(Digest);
  minimized @5 :Bool;       # The failing step's batch is a part of the recorded one.
  contents @6 :Contents;
  withheld @7 :List(Text);  # The parts of the first state that were left out, or blanked.
  wholeDigest @8 :Hash128;  # Of that state with them. Absent if there are none.

  enum Contents {
    # Of records.
    unstated @0;            # The first release did not say whether it was asked to leave them out.
    included @1;
    withheld @2;
  }

  struct Step {
    step @0 :Int64;
    entry @1 :JournalEntry;
  }

  struct Digest {
    step @0 :Int64;
    digest @1 :Hash128;
  }
}
