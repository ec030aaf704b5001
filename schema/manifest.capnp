@0xdb92d5e8b58ab0eb;
# The table of contents at the end of a snapshot file.

using Cxx = import "/capnp/c++.capnp";
$Cxx.namespace("trainback::schema");

struct Hash128 {
  high @0 :UInt64;
  low @1 :UInt64;
}

struct Metric {
  name @0 :Text;
  value @1 :Float64;
}

struct Chunk {
  # One MiB of an entry's bytes, or what is left of them.
  offset @0 :UInt64;       # From the start of its part's file.
  storedBytes @1 :UInt32;  # 0 if it equals its base.
  hash @2 :Hash128;        # XXH3 of the decoded bytes.
  storedHash @3 :UInt64;   # XXH3 of the stored bytes.
  valueHash @4 :Hash128;   # Only if it holds a NaN: what it adds to the digest in place of `hash`.
  base @5 :Int64 = -1;     # The step of an earlier snapshot that has this chunk without a base.
  differences @6 :UInt16;  # How many snapshots in a row have stored differences from that base.
  part @7 :UInt16;         # 0 for the file that holds the manifest.
}

struct Part {
  # Ends each file of a snapshot but the first.
  chunks @0 :List(Chunk);
}

struct Entry {
  path @0 :Text;
  dtype @1 :UInt8;         # A code from the table in docs/format.md.
  shape @2 :List(Int64);   # At most 32 sizes, none negative. Row-major, little-endian.
  chunks @3 :List(Chunk);
  incidental @4 :Bool;     # Restored with the rest, but left out of the digest.
}

struct Manifest {
  step @0 :Int64;          # Not negative.
  digest @1 :Hash128;
  numerics @2 :UInt32;     # 0 where the arithmetic is not trainback's own.
  entries @3 :List(Entry); # Ascending by the bytes of the path.
  metrics @4 :List(Metric);
  moreParts @5 :UInt16;    # How many files it has beside this one.
}
