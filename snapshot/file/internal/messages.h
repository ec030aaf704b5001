// Cap'n Proto messages to and from bytes, and the parts that several messages share.
#pragma once

#include <capnp/message.h>
#include <capnp/serialize.h>

#include <functional>

#include "base/bytes.h"
#include "base/hash.h"
#include "schema/journal.capnp.h"
#include "schema/manifest.capnp.h"
#include "snapshot/state/journal_entry.h"

namespace trainback::internal {

Buffer serialize(capnp::MessageBuilder& message);

// Hands the message in `bytes` to `read`, which must copy out all that it needs: Cap'n Proto finds
// a broken pointer only when it is followed. Throws Damage.
void parse(Bytes bytes, const std::function<void(capnp::MessageReader&)>& read);

inline std::string from_message(capnp::Text::Reader text) { return {text.begin(), text.size()}; }
inline capnp::Text::Reader as_text(const std::string& text) { return {text.c_str(), text.size()}; }

Hash128 from_message(schema::Hash128::Reader hash);
void to_message(Hash128 hash, schema::Hash128::Builder out);

Metrics from_message(capnp::List<schema::Metric>::Reader metrics);
void to_message(const Metrics& metrics, capnp::List<schema::Metric>::Builder out);

JournalEntry from_message(schema::JournalEntry::Reader entry);
void to_message(const JournalEntry& entry, schema::JournalEntry::Builder out);

}  // namespace trainback::internal
