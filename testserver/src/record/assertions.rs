//! The server's record, as a test reads it and asserts on it.

use std::sync::{MutexGuard, atomic::Ordering};

use super::{Count, Record};
use crate::{Request, Server, Times, When, lock};

/// The most requests that a failure lists.
const SHOWN: usize = 40;

/// The record.
impl Server {
    /// The recorded requests, oldest first. A request is recorded before it is answered.
    pub fn requests(&self) -> Vec<Request> {
        self.record().log.entries().map(|entry| entry.request).collect()
    }

    /// The recorded requests that match.
    #[track_caller]
    pub fn received(&self, when: impl Into<When>) -> Vec<Request> {
        let when = when.into();
        self.requests().into_iter().filter(|request| when.matches(request)).collect()
    }

    /// The recorded requests that no route took.
    pub fn unmatched(&self) -> Vec<Request> {
        let record = self.record();
        record.log.entries().filter(|entry| entry.unmatched).map(|entry| entry.request).collect()
    }

    /// How many requests have arrived, including those that the record no longer holds.
    pub fn request_count(&self) -> usize {
        self.record().received
    }

    /// Waits until this many requests have arrived.
    pub async fn wait_for_requests(&self, count: usize) {
        let reached = self.record().reached(Count::Received, count);
        let _ = reached.await;
    }

    /// How many requests have arrived and are neither answered in full nor abandoned by the client.
    pub fn in_flight(&self) -> usize {
        self.record().in_flight.now
    }

    /// The most requests that were in flight at once. Those made to a proxy do not count.
    pub fn peak_in_flight(&self) -> usize {
        self.record().in_flight.peak
    }

    /// The most requests that were in flight at once for a host name, on any port.
    pub fn peak_in_flight_at(&self, host: &str) -> usize {
        self.record().peak_at(host)
    }

    /// How many connections have been accepted, whether or not a request followed.
    pub fn connections(&self) -> usize {
        self.shared.connections.load(Ordering::Relaxed) as usize
    }

    /// How many connections are open now.
    pub fn open_connections(&self) -> usize {
        self.shared.open_connections.load(Ordering::Relaxed)
    }

    /// Keeps only the latest so many requests. The default is 100,000, and never more than 256 MiB.
    pub fn set_record_limit(&self, requests: usize) {
        self.record().log.set_limit(requests);
    }

    /// Empties the record and resets the peaks. Routes keep their place in their sequences.
    pub fn clear_record(&self) {
        self.record().clear();
    }

    /// Serves the record as JSON at `GET /__requests`, clears it at `DELETE /__requests`, and serves the
    /// counts and unmet expectations at `GET /__summary`. These requests are not recorded.
    pub fn expose_record(&self) {
        self.shared.exposes_record.store(true, Ordering::Relaxed);
    }

    fn record(&self) -> MutexGuard<'_, Record> {
        lock(&self.shared.record)
    }
}

/// Assertions. Each failure lists the requests that did arrive. Those that search the record also fail
/// if its cap has pushed requests out.
impl Server {
    /// Panics unless this many requests matched: a number or a range. Returns them.
    #[track_caller]
    pub fn assert_received(&self, when: impl Into<When>, times: impl Into<Times>) -> Vec<Request> {
        self.assert_complete();
        let when = when.into();
        let found = self.received(when.clone());
        if let Err(problem) = times.into().check(&when, found.len()) {
            self.fail(&problem);
        }
        found
    }

    /// Panics unless exactly one request matched. Returns it.
    #[track_caller]
    pub fn assert_one(&self, when: impl Into<When>) -> Request {
        self.assert_received(when, 1).swap_remove(0)
    }

    /// Panics unless the requests were these and no others, in this order.
    #[track_caller]
    pub fn assert_order<W: Into<When>>(&self, expected: impl IntoIterator<Item = W>) {
        self.assert_complete();
        let expected: Vec<When> = expected.into_iter().map(Into::into).collect();
        let requests = self.requests();
        for (index, (when, request)) in expected.iter().zip(&requests).enumerate() {
            if !when.matches(request) {
                self.fail(&format!("request {}: expected `{when}`, got {request}", index + 1));
            }
        }
        if expected.len() != requests.len() {
            self.fail(&format!("requests: expected {}, got {}", expected.len(), requests.len()));
        }
    }

    /// Panics if any request found no route.
    #[track_caller]
    pub fn assert_all_matched(&self) {
        let unmatched = self.record().unmatched;
        if unmatched > 0 {
            self.fail(&format!("requests that matched no route: {unmatched}"));
        }
    }

    /// Panics if an [expectation](crate::Route::expect) is not met, or if a closure of the test's
    /// panicked while it handled a request. Dropping the server does this too.
    #[track_caller]
    pub fn verify(&self) {
        let failures = self.shared.failures();
        if !failures.is_empty() {
            self.fail(&failures.join("\n"));
        }
    }

    #[track_caller]
    fn assert_complete(&self) {
        let dropped = self.record().dropped();
        if dropped > 0 {
            self.fail(&format!("the record is full and has dropped {dropped}; see `set_record_limit`"));
        }
    }

    #[track_caller]
    fn fail(&self, problem: &str) -> ! {
        let listing = self.listing();
        panic!("{problem}\n{listing}");
    }

    /// The first requests, and the first unmatched ones beyond them.
    pub(crate) fn listing(&self) -> String {
        let record = self.record();
        let mut text = format!("the test server received {} request(s):\n", record.received);
        let notable =
            record.log.entries().enumerate().filter(|(index, entry)| *index < SHOWN || entry.unmatched);
        let mut shown = 0;
        for (index, entry) in notable.take(2 * SHOWN) {
            let mark = if entry.unmatched { "  <-- NO ROUTE" } else { "" };
            text += &format!("  {}. {}{mark}\n", record.dropped() + index + 1, entry.request);
            shown += 1;
        }
        if record.received > shown {
            text += &format!("  and {} more\n", record.received - shown);
        }
        text
    }
}
