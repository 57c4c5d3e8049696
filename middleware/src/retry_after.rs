//! What a response says about trying again: its status and `Retry-After`.

use std::time::{Duration, SystemTime};

use http::{HeaderMap, StatusCode, header};

/// The statuses that are retried, unless the user says otherwise.
pub(crate) const RETRIED_STATUSES: [u16; 8] = [500, 502, 503, 504, 522, 524, 408, 429];

/// The longest that a server can make us wait, unless the user says otherwise.
pub(crate) const DEFAULT_CAP: Duration = Duration::from_secs(300);

/// How long a 429 or 503 asks us to wait, up to `cap`.
#[inline]
pub(crate) fn wait(status: StatusCode, headers: &HeaderMap, cap: Duration) -> Option<Duration> {
    if !matches!(status, StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE) {
        return None;
    }
    let text = |name| Some(headers.get(name)?.to_str().ok()?.trim());
    let date = |name| httpdate::parse_http_date(text(name)?).ok();
    match text(header::RETRY_AFTER)?.parse::<f64>() {
        Ok(seconds) if seconds >= 0.0 => {
            Some(Duration::try_from_secs_f64(seconds).map_or(cap, |wait| wait.min(cap)))
        }
        Ok(_) => None,
        // A date is read on the server's clock, which may differ from ours.
        Err(_) => {
            let now = date(header::DATE).unwrap_or_else(SystemTime::now);
            Some(date(header::RETRY_AFTER)?.duration_since(now).ok()?.min(cap))
        }
    }
}
