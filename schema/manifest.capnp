@0xdb92d5e8b58ab0eb;
# The table of contents at the end of a snapshot file, and of a slice file.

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

  # Since format 2.
  sharded @5 :Bool;        # The client keeps it in slices. With one such, the digest is summed.
  grid @6 :Int32 = -1;     # Its place in `grids`, if it is in slice files. It then has no chunks.
  sum @7 :UInt64;          # Of its elements' hashes, if the digest is summed.
  hashes @8 :List(Hash128); # Else, if it has a grid: what each MiB of it adds to the digest.
}

struct Grid {
  # How arrays of one shape are cut into slices, which therefore neither overlap nor leave gaps.
  cuts @0 :List(List(Int64)); # For each dimension: from 0 to its size, strictly ascending.
  files @1 :List(UInt32);     # For each slice, in row-major order: its file's place in `sliceFiles`.
}

struct SliceFile {
  rank @0 :UInt32;         # Of the process that wrote it. Strictly ascending.
  contents @1 :Hash128;    # Of its entries' paths, types, shapes and chunks' hashes.
}

struct Manifest {
  step @0 :Int64;          # Not negative.
  digest @1 :Hash128;
  numerics @2 :UInt32;     # 0 where the arithmetic is not trainback's own.
  entries @3 :List(Entry); # Ascending by the bytes of the path.
  metrics @4 :List(Metric);
  moreParts @5 :UInt16;    # How many further files hold its entries' chunks.

  # Since format 2.
  grids @6 :List(Grid);
  sliceFiles @7 :List(SliceFile);
  firstSliceFile @8 :UInt32;   # A slice file's name ends in this plus its rank.
  sliceBases @9 :List(Int64);  # The steps of the snapshots that the slice files need.
}
