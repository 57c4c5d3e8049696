//! Giving a finished stack one short type.

use http::{Request, Response};
use tower::{Service, util::BoxCloneSyncService};

use crate::{Body, Error};

/// A stack with its type erased, whose responses have a body of type `R`.
pub type Erased<R = crate::FullBody> = BoxCloneSyncService<Request<Body>, Response<R>, Error>;

/// Erases the type of a stack, at the cost of one allocation for each request.
///
/// Pass any stack of more than about eight layers through this before you call it. A method such as
/// `oneshot` leaves the request's type open while the compiler checks the layers, and that takes it time
/// exponential in their number.
pub fn erase<S, R>(stack: S) -> Erased<R>
where
    S: Service<Request<Body>, Response = Response<R>, Error = Error, Future: Send + 'static>,
    S: Clone + Send + Sync + 'static,
{
    BoxCloneSyncService::new(stack)
}
