"""The bucket client: a process beside the one that trains or reads, which base/bucket.cc starts."""
