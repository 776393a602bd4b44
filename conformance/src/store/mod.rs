//! The suite for a store: [`Transactional`] and [`DeadLetters`].
//!
//! The cases use only the store's traits and the fixture's clock, so they run on simulated time as
//! well as on real servers. They expect a database with no faults, whose clock keeps pace with the
//! fixture's. A handler's effect is stood in for by an enqueue in its transaction.

mod archiving;
mod concurrency;
mod handling;
mod intake;
mod leasing;
mod operating;
mod parking;
mod reading;
mod recording;
mod scheduling;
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
        reading::every_read_of_a_lone_lane_finds_the_same_keys_held,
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
        parking::survey_finds_each_due_lane_among_many_due_rows,
        parking::change_to_a_row_that_is_gone_is_passed_over,
        parking::many_rows_are_parked_and_delivered_at_once,
        operating::dead_letter_holds_its_key_until_a_verdict,
        operating::dead_letter_that_holds_no_key_lets_its_followers_go,
        operating::replayed_letter_stays_out_of_its_keys_line,
        operating::dead_letters_are_listed_in_pages,
        operating::verdict_reaches_only_the_selected_dead,
        intake::each_consumer_admits_an_id_once,
        intake::arrival_is_stored_whatever_its_size,
        intake::defect_lasts_until_the_message_is_dead,
        intake::backlog_counts_one_topic_up_to_a_limit,
        intake::purge_takes_only_expired_ids,
        intake::message_older_than_the_purge_is_flagged,
        recording::id_is_new_once_for_each_consumer,
        recording::batch_of_ids_is_answered_in_its_own_order,
        recording::id_is_kept_only_if_its_transaction_commits,
        recording::every_way_in_shares_a_consumers_ids,
        recording::recorded_id_is_stamped_now,
        recording::overlapping_transactions_find_each_id_new_once,
        recording::local_message_is_read_as_it_was_enqueued,
        recording::local_messages_keep_their_order_without_repeats,
        recording::local_message_goes_with_its_transaction,
        scheduling::scheduled_message_is_never_early,
        scheduling::any_time_can_be_scheduled,
        scheduling::due_messages_go_by_time_and_then_by_id,
        scheduling::promotion_keeps_to_its_limits,
        scheduling::scheduled_message_reaches_each_destination_intact,
        scheduling::promotion_shares_a_listeners_ids,
        scheduling::scheduled_message_is_counted_and_holds_no_key,
        scheduling::schedule_and_cancel_go_with_their_transactions,
        scheduling::id_is_scheduled_once_at_a_time,
        scheduling::message_is_cancelled_or_promoted_and_never_both,
        scheduling::overlapping_promotions_enqueue_each_message_once,
        archiving::row_of_either_table_is_archived_intact,
        archiving::each_row_of_a_batch_is_archived_with_its_own_position,
        archiving::archiving_needs_the_lease_and_the_row,
        archiving::archiving_a_parked_row_makes_the_next_due,
        archiving::handler_archives_with_its_effect_or_not_at_all,
        archiving::one_of_two_handlers_archives,
        archiving::message_is_archived_for_each_time_and_place,
        archiving::purge_takes_only_expired_copies,
        handling::effect_and_deletion_commit_together,
        handling::effect_needs_the_lease_and_the_row,
        handling::abandoned_transaction_leaves_nothing,
        handling::completing_a_parked_row_makes_the_next_due,
        handling::batch_completes_all_its_rows_or_none,
        handling::batch_takes_exactly_its_rows_from_both_tables,
        concurrency::one_of_many_claims_wins,
        concurrency::overlapping_intakes_admit_each_id_once,
        concurrency::one_of_two_handlers_commits,
        concurrency::one_of_two_overlapping_batches_commits,
        concurrency::follower_parked_as_its_head_goes_is_due,
        concurrency::no_write_commits_after_a_takeover,
    ];
    if capabilities.concurrent_writers {
        all.extend(cases![
            concurrency::late_commit_is_read_in_its_place,
            concurrency::open_producer_delays_no_relay,
            concurrency::takeover_during_a_handler_fences_it,
            concurrency::follower_parked_during_a_handler_is_due,
            recording::open_transaction_delays_no_other_id,
            recording::second_to_record_an_id_waits_for_the_first,
            scheduling::open_transactions_delay_no_promotion,
            scheduling::second_cancel_waits_for_the_first,
        ]);
    }
    if capabilities.ends_idle_transactions {
        all.extend(cases![handling::idle_transaction_is_ended]);
    }
    all
}
