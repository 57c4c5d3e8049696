//! hyper-util's client is a `Service` already, and needs only its errors explained.

use std::error::Error;

use crate::ErrorKind;

/// A [`Classifier`](crate::Classifier) for `hyper_util::client::legacy::Client`.
pub fn classify(error: &(dyn Error + 'static)) -> Option<ErrorKind> {
    if error.downcast_ref::<hyper_util::client::legacy::Error>().is_some_and(|error| error.is_connect()) {
        return Some(ErrorKind::Connect);
    }
    let by_caller = error.downcast_ref::<hyper::Error>()?.is_user();
    Some(if by_caller { ErrorKind::InvalidRequest } else { ErrorKind::ConnectionLost })
}
