//! The bank's own data: what it announces, what it writes, and the audit at the end.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::{FxHashMap, FxHashSet};
use stormbox::store::StoreError;
use stormbox::{Envelope, async_trait};
use uuid::Uuid;

use crate::history::{Event, Id, TRACE_HEADER, What};
use crate::shop::{self, Records, Shop};
use crate::{Name, Plan, Role, Transfer, typed};

pub(crate) const RECEIPTS_TOPIC: &str = "receipts";
const ANNOUNCEMENT_KIND: &str = "transfer.made";
/// Holds what reports call the message: `#4` for the first of transfer 4, `#4.2` for its second.
const LABEL_HEADER: &str = "label";

/// Money that goes from one account to another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Movement {
    /// The account that pays.
    pub from: u16,
    /// The account that is paid.
    pub to: u16,
    /// How much.
    pub cents: u32,
}

/// One line in a service's book.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry {
    /// Whose book. The ledger is the app's.
    pub book: Role,
    /// The history's number for the transaction that wrote it. It is below 2^48.
    pub tx: u64,
    /// The message that announces it.
    pub message: Uuid,
    /// What it records.
    pub movement: Movement,
}

/// The bank's own statements, on a connection of type `C` with a transaction open.
#[async_trait]
pub trait Books<C>: Shop<C> + Send + Sync + 'static {
    /// Appends `entry`, with no check for repeats, and updates its book's two balances.
    async fn post(&self, connection: &mut C, entry: Entry) -> Result<(), StoreError>;

    /// Sets a savepoint.
    async fn savepoint(&self, connection: &mut C) -> Result<(), StoreError>;

    /// Undoes all since the savepoint.
    async fn roll_back_to_savepoint(&self, connection: &mut C) -> Result<(), StoreError>;
}

/// What the database holds of the bank at the end of a run.
#[derive(Clone, Debug, Default)]
pub struct Closing {
    /// Every entry of every book.
    pub entries: Vec<Entry>,
    /// For each book and account, what it has gained since the run began.
    pub balances: BTreeMap<(Role, u16), i64>,
    /// The saga's tables.
    pub shop: Records,
}

impl Closing {
    /// The events that settle the transactions whose commit `history` does not know of.
    pub fn settle(&self, history: &[Event]) -> Vec<What> {
        let (mut settled, mut rolled_back) = (FxHashSet::default(), FxHashSet::default());
        for event in history {
            match event.what {
                What::Committed { tx } => settled.insert(tx),
                What::RolledBack { tx } => rolled_back.insert(tx),
                _ => false,
            };
        }
        let mut events = Vec::new();
        for &Entry { book, tx, message, .. } in
            self.entries.iter().filter(|it| settled.insert(it.tx))
        {
            // The database's word outweighs the process's.
            if rolled_back.contains(&tx) && book != Role::App {
                events.push(What::Handling {
                    tx,
                    id: message.into(),
                    consumer: book.name(),
                    digest: None,
                });
            }
            events.push(What::Committed { tx });
        }
        events
    }

    /// The events that say what became of the saga's orders, if the plan has one.
    pub fn findings(&self, plan: &Plan) -> Vec<What> {
        plan.saga.map(|_| self.shop.findings(&plan.transfers, &self.entries)).unwrap_or_default()
    }

    /// Checks that money is conserved, and that each service's book matches the ledger but for
    /// what `history` shows to be discarded, cancelled or undelivered.
    pub fn audit(&self, plan: &Plan, history: &[Event]) -> Result<(), String> {
        if let Some(saga) = plan.saga {
            return self.shop.audit(saga, &plan.transfers);
        }
        let mut expected = BTreeMap::new();
        for &Entry { book, movement: Movement { from, to, cents }, .. } in &self.entries {
            *expected.entry((book, from)).or_insert(0) -= i64::from(cents);
            *expected.entry((book, to)).or_insert(0) += i64::from(cents);
        }
        for account @ (book, number) in expected.keys().chain(self.balances.keys()) {
            let [sum, balance] =
                [&expected, &self.balances].map(|it| it.get(account).unwrap_or(&0));
            if sum != balance {
                return Err(format!(
                    "money is not conserved: {book} has {balance} in account-{number}, and entries for {sum}"
                ));
            }
        }

        let excused: FxHashSet<&Id> = history
            .iter()
            .filter(|event| {
                matches!(
                    event.what,
                    What::Discard { .. }
                        | What::Remaining { .. }
                        | What::Cancel { found: true, .. }
                )
            })
            .filter_map(|event| event.what.id())
            .collect();
        let lines = |book| {
            let mut lines = FxHashMap::<_, Vec<_>>::default();
            for entry in self.entries.iter().filter(|entry| entry.book == book) {
                lines.entry(entry.message).or_default().push(entry.movement);
            }
            lines
        };
        let ledger = lines(Role::App);
        for consumer in plan.processes.consumers() {
            let book = lines(consumer);
            let differs = |&&id: &&Uuid| match book.get(&id) {
                None => !excused.contains(&Id::from(id)),
                copy => copy != ledger.get(&id),
            };
            if let Some(&&id) =
                ledger.keys().chain(book.keys()).filter(differs).collect::<BTreeSet<_>>().first()
            {
                return Err(format!(
                    "{consumer} differs from the ledger about message {}",
                    Id::from(id)
                ));
            }
        }
        Ok(())
    }
}

impl Transfer {
    /// The number of the transfer that a message with this label comes from.
    pub fn number_in(label: &str) -> Option<u32> {
        label.split_once('#')?.1.split(|it: char| !it.is_ascii_digit()).next()?.parse().ok()
    }

    pub(crate) fn movement(&self) -> Movement {
        Movement { from: self.from, to: self.to, cents: self.cents }
    }

    fn raw_payload(&self) -> Vec<u8> {
        let mut payload = [self.from.to_be_bytes(), self.to.to_be_bytes()].concat();
        payload.extend(self.cents.to_be_bytes());
        // Not text, so that whatever treats it as text is found out.
        payload.extend([0xff, 0].into_iter().cycle().take(self.padding as usize));
        payload
    }

    /// A message for each part. Their labels end in `suffix`.
    pub(crate) fn announcements(&self, plan: &Plan, suffix: &str) -> Vec<Envelope> {
        let topic = self.topic.as_ref().unwrap_or(&plan.topics[0]);
        let key = (!self.keyless).then(|| format!("account-{}", self.from));
        let mut message = match plan.features.typed {
            true => Envelope { topic: topic.as_str().into(), ..typed::announcement(self, key) },
            false => {
                let raw = Envelope::new(topic.as_str(), self.raw_payload());
                Envelope { key, ..raw.with_kind(ANNOUNCEMENT_KIND) }
            }
        };
        if plan.features.traced {
            let id = u64::from(self.id()) + 1;
            message = message.with_header(TRACE_HEADER, format!("00-{id:032x}-{id:016x}-01"));
        }
        let label = |part| match part {
            1 => format!("#{}{suffix}", self.id()),
            _ => format!("#{}.{part}{suffix}", self.id()),
        };
        (1..=self.parts)
            .map(|part| message.clone().with_header(LABEL_HEADER, label(part)))
            .collect()
    }
}

/// What `message` announces, or `None` if it is not the bank's.
pub(crate) fn movement(message: &Envelope) -> Option<Movement> {
    if let Some(typed) = typed::read(message) {
        return typed.ok();
    }
    let &[a, b, c, d, e, f, g, h] = message.payload.first_chunk()?;
    (message.kind.as_deref() == Some(ANNOUNCEMENT_KIND)).then_some(Movement {
        from: u16::from_be_bytes([a, b]),
        to: u16::from_be_bytes([c, d]),
        cents: u32::from_be_bytes([e, f, g, h]),
    })
}

pub(crate) fn receipt(announcement: &Envelope) -> Envelope {
    let label = format!("receipt for {}", label(announcement).unwrap_or_default());
    let mut receipt = Envelope::new(RECEIPTS_TOPIC, "").with_header(LABEL_HEADER, label);
    receipt.key.clone_from(&announcement.key);
    receipt
}

pub(crate) fn label(message: &Envelope) -> Option<Name> {
    message.headers.get(LABEL_HEADER).map(Name::new).or_else(|| shop::label(message))
}

/// The transfer of which `message` is the first, or the order that it is about.
pub(crate) fn transfer_of(message: &Envelope) -> Option<u32> {
    let labelled = || message.headers.get(LABEL_HEADER)?.strip_prefix('#')?.parse().ok();
    labelled().or_else(|| shop::order_of(message))
}
