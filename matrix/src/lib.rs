//! Runs Stormbox's failure scenarios on real databases and brokers.
