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
  offset @0 :UInt64;       # From the start of the file.
  storedBytes @1 :UInt32;
  hash @2 :Hash128;        # XXH3 of the decoded bytes.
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
}
