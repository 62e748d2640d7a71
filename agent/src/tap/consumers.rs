//! Who wants which pod ports tapped, and getting the exchanges to them.
//!
//! The tap never waits for a consumer. Each has a bounded queue and an equal share of the tap's memory, and one that
//! has used up either misses exchanges.

use std::{
    collections::{BTreeMap, HashMap},
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use nodepulse_common::sample::Thresholds;
use tokio::sync::{mpsc, watch};

use super::{
    CaptureLimits, Exchange,
    memory::{Budget, Reservation},
};

/// Exchanges that wait for one consumer. All pending requests may time out at once, and this has room for them.
pub(super) const QUEUE_LEN: usize = 16384;

/// The tap's consumers. Clones share them.
#[derive(Clone)]
pub(crate) struct Consumers {
    limits: CaptureLimits,
    registry: watch::Sender<Registry>,
}

#[derive(Default)]
pub(super) struct Registry {
    last_id: u64,
    /// What each consumer wants, by its id.
    wanted: BTreeMap<u64, Vec<(SocketAddr, Recipient)>>,
}

/// A consumer's wish to have one port of one pod tapped.
pub(crate) struct Interest<C> {
    pub pod: SocketAddr,
    /// Which exchanges the consumer gets, and which of them with their statuses or responses.
    pub thresholds: Thresholds,
    /// Comes back with each exchange whose request began while this interest stood.
    pub context: C,
}

/// An exchange as one consumer gets it. It counts against that consumer's share of memory until it is dropped.
pub(crate) struct Delivery<C> {
    pub context: C,
    pub exchange: Arc<Exchange>,
    _share: Reservation,
}

/// One consumer's end of the tap. Dropping it withdraws the consumer's interests.
pub(crate) struct Subscription<C> {
    id: u64,
    registry: watch::Sender<Registry>,
    inbox: Arc<Inbox<C>>,
    deliveries: mpsc::Receiver<Delivery<C>>,
}

/// The tap's end of a [`Subscription`].
struct Inbox<C> {
    queue: mpsc::Sender<Delivery<C>>,
    /// The memory of the deliveries that are queued, or that the consumer still holds.
    held: Budget,
    missed: AtomicU64,
}

/// An [`Interest`] joined to its consumer's [`Inbox`], so that the type of its context no longer shows.
#[derive(Clone)]
struct Recipient {
    thresholds: Thresholds,
    deliver: Arc<Deliver>,
}

/// Takes an exchange, and the bytes that the consumer may hold.
type Deliver = dyn Fn(&Arc<Exchange>, usize) + Send + Sync;

/// The consumers of one pod port.
pub(super) struct Recipients {
    recipients: Vec<Recipient>,
    /// The bytes that each consumer may hold.
    memory_share: usize,
}

impl Consumers {
    pub fn new(limits: CaptureLimits) -> Self {
        Self { limits, registry: watch::Sender::default() }
    }

    /// Registers a consumer. It gets nothing until it calls [`Subscription::set_interests`].
    pub fn subscribe<C>(&self) -> Subscription<C> {
        let mut id = 0;
        self.registry.send_modify(|registry| {
            registry.last_id += 1;
            id = registry.last_id;
            registry.wanted.insert(id, Vec::new());
        });
        let (queue, deliveries) = mpsc::channel(QUEUE_LEN);
        let inbox = Inbox { queue, held: Budget::new(self.limits.memory), missed: AtomicU64::new(0) };
        Subscription { id, registry: self.registry.clone(), inbox: Arc::new(inbox), deliveries }
    }

    pub(super) fn limits(&self) -> CaptureLimits {
        self.limits
    }

    /// Signals each change of [`Consumers::by_pod_port`].
    pub(super) fn changes(&self) -> watch::Receiver<Registry> {
        self.registry.subscribe()
    }

    /// The pod ports that any consumer wants.
    pub(super) fn by_pod_port(&self) -> HashMap<SocketAddr, Arc<Recipients>> {
        let registry = self.registry.borrow();
        let memory_share = self.limits.memory / registry.wanted.len().max(1);
        let mut ports = HashMap::<_, Vec<_>>::new();
        for (pod, recipient) in registry.wanted.values().flatten() {
            ports.entry(*pod).or_default().push(recipient.clone());
        }
        ports.into_iter().map(|(pod, recipients)| (pod, Arc::new(Recipients { recipients, memory_share }))).collect()
    }
}

impl<C: Clone + Send + Sync + 'static> Subscription<C> {
    /// Replaces the consumer's interests.
    pub fn set_interests(&self, interests: impl IntoIterator<Item = Interest<C>>) {
        let recipient = |Interest { pod, thresholds, context }: Interest<C>| {
            let inbox = self.inbox.clone();
            let deliver = move |exchange: &Arc<Exchange>, memory_share| inbox.offer(&context, exchange, memory_share);
            (pod, Recipient { thresholds, deliver: Arc::new(deliver) })
        };
        let wanted = interests.into_iter().map(recipient).collect();
        self.registry.send_modify(|registry| {
            registry.wanted.insert(self.id, wanted);
        });
    }

    /// Waits for an exchange, and appends it to `batch` with up to `limit - 1` more. Cancelling loses none.
    pub async fn receive(&mut self, batch: &mut Vec<Delivery<C>>, limit: usize) {
        self.deliveries.recv_many(batch, limit).await;
    }

    /// How many exchanges the consumer has missed by being slow, since it last asked.
    pub fn take_missed(&self) -> u64 {
        self.inbox.missed.swap(0, Relaxed)
    }
}

impl<C> Drop for Subscription<C> {
    fn drop(&mut self) {
        self.registry.send_modify(|registry| {
            registry.wanted.remove(&self.id);
        });
    }
}

impl<C: Clone> Inbox<C> {
    fn offer(&self, context: &C, exchange: &Arc<Exchange>, memory_share: usize) {
        let bytes = exchange.memory.bytes();
        if self.held.reserved() + bytes <= memory_share
            && let Some(share) = self.held.reserve(bytes)
            && let Ok(slot) = self.queue.try_reserve()
        {
            slot.send(Delivery { context: context.clone(), exchange: exchange.clone(), _share: share });
        } else {
            self.missed.fetch_add(1, Relaxed);
        }
    }
}

impl Recipients {
    /// The thresholds at which the kernel must sample: the highest that any consumer asks for.
    pub fn thresholds(&self) -> Thresholds {
        self.recipients.iter().fold(Thresholds::default(), |highest, Recipient { thresholds, .. }| Thresholds {
            request: highest.request.max(thresholds.request),
            response: highest.response.max(thresholds.response),
            status: highest.status.max(thresholds.status),
        })
    }

    /// Gives an exchange to each consumer whose own threshold takes it.
    pub fn deliver(&self, exchange: Exchange) {
        let exchange = Arc::new(exchange);
        for recipient in &self.recipients {
            if u64::from(exchange.draw) < recipient.thresholds.request {
                (recipient.deliver)(&exchange, self.memory_share);
            }
        }
    }
}
