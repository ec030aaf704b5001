@0x9ec15f5d69b460a6;
# What a run folder holds beside its snapshots and its journal.

using Cxx = import "/capnp/c++.capnp";
$Cxx.namespace("trainback::schema");

using import "manifest.capnp".Hash128;
using import "journal.capnp".JournalEntry;

struct Fact {
  name @0 :Text;
  value @1 :Text;
}

struct DataFile {
  name @0 :Text;            # Relative to the data folder, unless the run file made it absolute.
  bytes @1 :UInt64;
  hashedBytes @2 :UInt64;   # Below `bytes`, the hash covers evenly spaced blocks only.
  hash @3 :Hash128;
  modified @4 :Int64;       # In nanoseconds since 1970. 0 if unknown, or if all is hashed.
}

struct Launch {
  # A process that recorded the run, from `step` on.
  step @0 :Int64;
  environment @1 :List(Fact);
  argumentHashes @2 :List(UInt64); # The number of words in its command, then 16 bits of each argument's hash.
  settings @3 :List(Fact);
  packages @4 :List(Fact);         # The installed versions.
  sources @5 :List(Fact);          # The hash of each source file, and of the uncommitted diff.
  changes @6 :List(Text);          # If there are any, no replay is judged across `step`.
}

struct RunInfo {
  client @0 :Text;          # "engine", or a name that the recording program chose.
  environment @1 :List(Fact);
  dataFolder @2 :Text;
  dataFiles @3 :List(DataFile);
  runFile @4 :Text;         # What run.toml must hold, if the run has one.
  launches @5 :List(Launch);
  sourceTexts @6 :List(Fact); # By their hashes in the launches.
  edition @7 :UInt8 = 1;    # By which its data is read, unless the run file names another.
}

struct Record {
  file @0 :Text;            # Empty for a sample that has only an index.
  index @1 :Int64;          # From 0 within the file.
  offset @2 :Int64;         # In bytes, or -1 if unknown.
}

struct Failure {
  enum Kind {
    shape @0;
    data @1;
    nonfinite @2;
    exception @3;
    signal @4;
  }
  kind @0 :Kind;
  step @1 :Int64;
  where @2 :Text;
  message @3 :Text;
  expected @4 :Text;
  actual @5 :Text;
  records @6 :List(Record); # Those to blame, not the whole batch.
  entry @7 :JournalEntry;   # As much as the failing step got to fill in.
  onset @8 :Int64 = -1;     # The first step that had a part in it, or -1 if that is unknown.
  quoted @9 :List(Text);    # The credentials and masked arguments in its texts. No bundle has any.
}
