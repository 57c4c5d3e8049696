//! The order of requests.

use std::collections::{BinaryHeap, VecDeque};

/// The order among requests of equal priority. Start requests always go oldest first.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Order {
    /// Depth first, with start requests last.
    NewestFirst,
    /// Breadth first.
    OldestFirst,
}

/// The greatest goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Rank {
    pub(super) priority: i32,
    pub(super) order: i64,
}

impl Rank {
    pub(super) fn new(priority: i32, number: u64, order: Order) -> Self {
        let number = number as i64;
        Self { priority, order: if order == Order::OldestFirst { -number } else { number } }
    }

    /// It grows with each request that is queued.
    pub(crate) fn number(self) -> u64 {
        self.order.unsigned_abs()
    }

    /// Bytes of which the least go first.
    pub(crate) fn to_bytes(self) -> [u8; 12] {
        let mut bytes = [0; 12];
        bytes[..4].copy_from_slice(&(self.priority ^ i32::MAX).to_be_bytes());
        bytes[4..].copy_from_slice(&(self.order ^ i64::MAX).to_be_bytes());
        bytes
    }

    pub(crate) fn from_bytes([a, b, c, d, order @ ..]: [u8; 12]) -> Self {
        Self {
            priority: i32::from_be_bytes([a, b, c, d]) ^ i32::MAX,
            order: i64::from_be_bytes(order) ^ i64::MAX,
        }
    }
}

/// Values that leave by rank. A new one is nearly always the best or the worst so far, and joins a sorted
/// run at no cost; only the others need the heap.
pub(super) struct ByRank<T> {
    run: VecDeque<Ranked<T>>,
    heap: BinaryHeap<Ranked<T>>,
}

impl<T> ByRank<T> {
    pub(super) fn new() -> Self {
        Self { run: VecDeque::new(), heap: BinaryHeap::new() }
    }

    pub(super) fn len(&self) -> usize {
        self.run.len() + self.heap.len()
    }

    pub(super) fn best(&self) -> Option<Rank> {
        self.run.back().max(self.heap.peek()).map(|ranked| ranked.0)
    }

    pub(super) fn push(&mut self, rank: Rank, value: T) {
        match self.run.front().zip(self.run.back()) {
            Some((worst, _)) if rank < worst.0 => self.run.push_front(Ranked(rank, value)),
            Some((_, best)) if rank < best.0 => self.heap.push(Ranked(rank, value)),
            _ => self.run.push_back(Ranked(rank, value)),
        }
    }

    pub(super) fn pop(&mut self) -> Option<T> {
        let best = if self.run.back() < self.heap.peek() { self.heap.pop() } else { self.run.pop_back() };
        best.map(|ranked| ranked.1)
    }

    pub(super) fn pop_at_random(&mut self) -> Option<T> {
        let Some(at) = fastrand::choice(0..self.len())?.checked_sub(self.heap.len()) else {
            let mut all = std::mem::take(&mut self.heap).into_vec();
            let taken = all.swap_remove(fastrand::usize(..all.len()));
            self.heap = all.into();
            return Some(taken.1);
        };
        self.run.remove(at).map(|ranked| ranked.1)
    }

    /// Drops the values that `keep` does not want, and gives back their memory.
    pub(super) fn retain(&mut self, mut keep: impl FnMut(Rank, &T) -> bool) {
        self.run.retain(|ranked| keep(ranked.0, &ranked.1));
        self.heap.retain(|ranked| keep(ranked.0, &ranked.1));
        self.run.shrink_to_fit();
        self.heap.shrink_to_fit();
    }
}

/// A value that is ordered by its rank alone.
struct Ranked<T>(Rank, T);

impl<T> Ord for Ranked<T> {
    fn cmp(&self, other: &Self) -> std::cmp::Ordering {
        self.0.cmp(&other.0)
    }
}

impl<T> PartialOrd for Ranked<T> {
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        Some(self.cmp(other))
    }
}

impl<T> PartialEq for Ranked<T> {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl<T> Eq for Ranked<T> {}

#[cfg(test)]
mod tests {
    use super::{ByRank, Rank};

    #[test]
    fn values_leave_best_first_however_they_come() {
        let (mut random, mut queue, mut model) = (fastrand::Rng::with_seed(1), ByRank::new(), Vec::new());
        for number in 1..5000 {
            let rank =
                Rank { priority: random.i32(0..3) / 2, order: if random.bool() { number } else { -number } };
            queue.push(rank, rank);
            model.push(rank);
            model.sort();
            assert_eq!((queue.best(), queue.len()), (model.last().copied(), model.len()));
            match random.u8(..5) {
                0 => assert_eq!(queue.pop(), model.pop()),
                1 => drop(queue.pop_at_random().inspect(|taken| model.retain(|rank| rank != taken))),
                _ => {}
            }
        }
    }

    #[test]
    fn bytes_sort_in_the_order_in_which_requests_go() {
        let orders = [i64::MIN + 1, -256, -1, 1, 255, 256, i64::MAX];
        let ranks =
            [i32::MIN, -1, 0, 1, 256, i32::MAX].map(|priority| orders.map(|order| Rank { priority, order }));
        for pair in ranks.as_flattened().windows(2) {
            assert!(pair[0] < pair[1] && pair[0].to_bytes() > pair[1].to_bytes(), "{pair:?}");
            assert_eq!(Rank::from_bytes(pair[0].to_bytes()), pair[0]);
        }
    }
}
