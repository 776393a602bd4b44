//! Stormbox's failure scenarios, their workloads, and the checkers that judge a run.
