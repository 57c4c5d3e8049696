//! The order of requests.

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

/// A value that is ordered by its rank alone.
pub(super) struct Ranked<T>(pub(super) Rank, pub(super) T);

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
    use super::Rank;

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
