//! A deterministic simulator for the Stormbox outbox and inbox.
