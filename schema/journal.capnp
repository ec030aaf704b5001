@0xd73d7d839ceac80f;
# The values of the two databases in journal.mdb. Both are keyed by step.

using Cxx = import "/capnp/c++.capnp";
$Cxx.namespace("trainback::schema");

using import "manifest.capnp".Hash128;
using import "manifest.capnp".Metric;

struct JournalEntry {
  dataSum @0 :UInt64;       # Sum of the hashes of the batch's records, modulo 2^64.
  dataWeighted @1 :UInt64;  # The same, with record i counted i + 1 times.
  cursor @2 :UInt64;        # Hash of which records those were.
  rng @3 :UInt64;           # Hash of the random streams after the step.
  update @4 :UInt64;        # Hash of the step's result, such as the new weights.
  loss @5 :Float64;
  hasLoss @6 :Bool;
  metrics @7 :List(Metric); # Usually empty: set where an epoch ends.
  skipped @8 :List(Skipped); # Bad records that the step passed over.

  struct Skipped {
    file @0 :Text;
    index @1 :Int64;
    offset @2 :Int64;
  }
}

struct IndexEntry {
  digest @0 :Hash128;       # Of the snapshot at this step.
  thinned @1 :Bool;         # The snapshot was removed on purpose.
}
