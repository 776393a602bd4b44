//! The suite for a store: [`Transactional`] and [`DeadLetters`].
//!
//! The cases use only the store's traits and the fixture's clock, so they run on simulated time as
//! well as on real servers. They expect a database with no faults, whose clock keeps pace with the
//! fixture's. A handler's effect is stood in for by an enqueue in its transaction.

mod concurrency;
mod handling;
mod intake;
mod leasing;
mod operating;
mod parking;
mod reading;
mod support;

use std::sync::Arc;

use stormbox::Clock;
use stormbox::store::{DeadLetters, Transactional};

use crate::Case;

/// All that the suite asks of a store.
pub trait Subject: Transactional + DeadLetters {}

impl<S: Transactional + DeadLetters> Subject for S {}

/// A store for one case.
pub struct Fixture<S> {
    /// The store under test. Its tables exist and are empty.
    pub store: Arc<S>,
    /// The time that it runs on.
    pub clock: Arc<dyn Clock>,
}

/// What a database may lack and still be a store.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Capabilities {
    /// Several transactions can write at once.
    pub concurrent_writers: bool,
    /// A transaction that stays idle for too long is ended from outside.
    pub ends_idle_transactions: bool,
}

impl Capabilities {
    /// Those of a database server.
    pub const ALL: Self = Self { concurrent_writers: true, ends_idle_transactions: true };
}

/// Every case that applies to a store with these capabilities. Give each a fixture of its own.
pub fn cases<S: Subject>(capabilities: Capabilities) -> Vec<Case<Fixture<S>>> {
    macro_rules! cases {
        ($($module:ident::$name:ident),* $(,)?) => {
            vec![$(Case { name: stringify!($name), run: |fixture| Box::pin($module::$name(fixture)) }),*]
        };
    }
    let mut all: Vec<Case<Fixture<S>>> = cases![
        reading::empty_store_verifies_and_has_no_work,
        reading::message_is_read_as_it_was_enqueued,
        reading::only_committed_messages_are_seen,
        reading::large_batch_keeps_its_order,
        reading::key_keeps_its_lane_and_lanes_fill_evenly,
        reading::similar_names_are_told_apart,
        reading::read_takes_a_prefix_of_each_lane,
        reading::read_passes_over_exactly_the_rows_that_are_leaving,
        reading::read_ends_with_the_message_that_reaches_its_bytes,
        reading::survey_lists_exactly_the_lanes_with_work,
        leasing::heartbeat_returns_the_live_members,
        leasing::claim_needs_the_epoch_that_was_seen,
        leasing::live_owner_keeps_its_lane,
        leasing::expired_owner_is_taken_over,
        leasing::release_and_leave_free_lanes_at_a_new_epoch,
        leasing::remove_deletes_exactly_the_named_rows,
        leasing::one_remove_serves_many_lanes,
        leasing::lost_lease_changes_nothing,
        parking::parked_row_keeps_its_place_and_its_bytes,
        parking::retry_is_due_after_its_delay,
        parking::parked_key_holds_only_its_own_later_messages,
        parking::followers_go_behind_their_head,
        parking::line_is_broken_by_a_row_that_is_not_waiting,
        parking::waiting_row_with_no_head_is_due,
        parking::longest_due_rows_come_first,
        parking::change_to_a_row_that_is_gone_is_passed_over,
        parking::many_rows_are_parked_and_delivered_at_once,
        operating::dead_letter_holds_its_key_until_a_verdict,
        operating::dead_letters_are_listed_in_pages,
        operating::verdict_reaches_only_the_selected_dead,
        intake::each_consumer_admits_an_id_once,
        intake::arrival_is_stored_whatever_its_size,
        intake::defect_lasts_until_the_message_is_dead,
        intake::backlog_counts_one_topic_up_to_a_limit,
        intake::purge_takes_only_expired_ids,
        intake::message_older_than_the_purge_is_flagged,
        handling::effect_and_deletion_commit_together,
        handling::effect_needs_the_lease_and_the_row,
        handling::abandoned_transaction_leaves_nothing,
        handling::completing_a_parked_row_makes_the_next_due,
        concurrency::one_of_many_claims_wins,
        concurrency::overlapping_intakes_admit_each_id_once,
        concurrency::one_of_two_handlers_commits,
        concurrency::follower_parked_as_its_head_goes_is_due,
        concurrency::no_write_commits_after_a_takeover,
    ];
    if capabilities.concurrent_writers {
        all.extend(cases![
            concurrency::late_commit_is_read_in_its_place,
            concurrency::open_producer_delays_no_relay,
            concurrency::takeover_during_a_handler_fences_it,
            concurrency::follower_parked_during_a_handler_is_due,
        ]);
    }
    if capabilities.ends_idle_transactions {
        all.extend(cases![handling::idle_transaction_is_ended]);
    }
    all
}
