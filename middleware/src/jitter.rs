//! Spreading waits at random, so that clients do not move in step.

use std::time::Duration;

/// A random factor within `share` of 1.
pub(crate) fn factor(share: f64) -> f64 {
    if share > 0.0 { 1.0 + share.min(1.0) * (2.0 * fastrand::f64() - 1.0) } else { 1.0 }
}

/// `wait` times `factor`, kept small enough to add to any instant.
pub(crate) fn spread(wait: Duration, factor: f64) -> Duration {
    Duration::from_secs_f64((wait.as_secs_f64() * factor).min(1e9))
}
