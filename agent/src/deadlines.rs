//! A queue in order of arrival, whose entries expire.

use std::{
    collections::{BTreeMap, HashMap},
    hash::Hash,
    time::{Duration, Instant},
};

/// A map of unfinished work. Every entry gets the same timeout, so the oldest is always the next to expire.
///
/// Nothing leaves by itself: the owner calls [`DeadlineQueue::evict`] after it inserts, and at each deadline.
pub struct DeadlineQueue<K, V> {
    timeout: Duration,
    capacity: usize,
    by_arrival: BTreeMap<u64, Entry<K, V>>,
    /// Each entry's key in `by_arrival`.
    arrival_of: HashMap<K, u64>,
    arrivals: u64,
}

struct Entry<K, V> {
    key: K,
    value: V,
    deadline: Instant,
}

/// Why an entry had to leave a [`DeadlineQueue`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Eviction {
    /// The queue held more than its capacity, and this entry was the oldest.
    OverCapacity,
    TimedOut,
}

impl<K: Copy + Eq + Hash, V> DeadlineQueue<K, V> {
    pub fn new(timeout: Duration, capacity: usize) -> Self {
        Self { timeout, capacity, by_arrival: BTreeMap::new(), arrival_of: HashMap::new(), arrivals: 0 }
    }

    /// Adds an entry at the back, in place of any other with this key.
    pub fn insert(&mut self, key: K, value: V, now: Instant) -> &mut V {
        self.arrivals += 1;
        if let Some(replaced) = self.arrival_of.insert(key, self.arrivals) {
            self.by_arrival.remove(&replaced);
        }
        let entry = Entry { key, value, deadline: now + self.timeout };
        &mut self.by_arrival.entry(self.arrivals).or_insert(entry).value
    }

    /// An entry's value. The entry keeps its place and its deadline.
    pub fn get_mut(&mut self, key: &K) -> Option<&mut V> {
        let entry = self.by_arrival.get_mut(self.arrival_of.get(key)?)?;
        Some(&mut entry.value)
    }

    pub fn remove(&mut self, key: &K) -> Option<V> {
        let entry = self.by_arrival.remove(&self.arrival_of.remove(key)?)?;
        Some(entry.value)
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        self.by_arrival.first_key_value().map(|(_, entry)| entry.deadline)
    }

    /// Removes the oldest entry, if there are too many or its deadline has come.
    pub fn evict(&mut self, now: Instant) -> Option<(V, Eviction)> {
        let eviction = if self.by_arrival.len() > self.capacity {
            Eviction::OverCapacity
        } else if self.next_deadline()? <= now {
            Eviction::TimedOut
        } else {
            return None;
        };
        let (_, entry) = self.by_arrival.pop_first()?;
        self.arrival_of.remove(&entry.key);
        Some((entry.value, eviction))
    }
}

/// Sleeps until a deadline, or for ever if there is none.
pub async fn wait_until(deadline: Option<Instant>) {
    match deadline {
        Some(deadline) => tokio::time::sleep_until(deadline.into()).await,
        None => std::future::pending().await,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn entries_time_out_in_order_of_arrival_and_exactly_at_their_deadlines() {
        let start = Instant::now();
        let mut queue = DeadlineQueue::new(10 * SECOND, 8);
        queue.insert('b', 1, start);
        queue.insert('a', 2, start + SECOND);
        *queue.get_mut(&'b').unwrap() = 3;

        assert_eq!(queue.next_deadline(), Some(start + 10 * SECOND));
        assert_eq!(queue.evict(start + 10 * SECOND - Duration::from_nanos(1)), None);
        assert_eq!(queue.evict(start + 10 * SECOND), Some((3, Eviction::TimedOut)));
        assert_eq!(queue.evict(start + 10 * SECOND), None);
        assert_eq!(queue.evict(start + 11 * SECOND), Some((2, Eviction::TimedOut)));
        assert_eq!(queue.next_deadline(), None);
        assert!(queue.arrival_of.is_empty());
    }

    #[test]
    fn the_oldest_entry_leaves_once_there_is_one_too_many() {
        let now = Instant::now();
        let mut queue = DeadlineQueue::new(SECOND, 2);
        queue.insert('a', 1, now);
        queue.insert('b', 2, now);
        assert_eq!(queue.evict(now), None);
        queue.insert('c', 3, now);
        assert_eq!(queue.evict(now), Some((1, Eviction::OverCapacity)));
        assert_eq!(queue.evict(now), None);
    }

    #[test]
    fn an_entry_that_is_replaced_or_removed_leaves_no_deadline_behind() {
        let start = Instant::now();
        let mut queue = DeadlineQueue::new(SECOND, 8);
        queue.insert('a', 1, start);
        queue.insert('a', 2, start + SECOND);
        assert_eq!(queue.next_deadline(), Some(start + 2 * SECOND));
        assert_eq!(queue.remove(&'a'), Some(2));
        assert_eq!(queue.next_deadline(), None);
    }
}
