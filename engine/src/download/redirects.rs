//! Both kinds of redirect under one driver, which costs less than a layer for each.

use http::Response;

use super::MetaRefreshLayer;
use crate::{
    Meta,
    middleware::{
        Error, FullBody,
        follow::{Attempt, FollowUp, Policy},
        meta::Owner,
        redirect::RedirectLayer,
    },
};

#[derive(Clone)]
pub(super) struct Redirects {
    pub(super) location: Option<RedirectLayer>,
    pub(super) refresh: Option<MetaRefreshLayer>,
}

impl Policy<FullBody> for Redirects {
    const OWNER: Owner = Owner::Redirect;

    fn check(&self, meta: &Meta) -> Result<(), Error> {
        self.location.as_ref().map_or(Ok(()), |location| Policy::<FullBody>::check(location, meta))
    }

    fn judge(
        &self,
        attempt: &mut Attempt,
        result: &mut Result<Response<FullBody>, Error>,
    ) -> Result<Option<FollowUp>, Error> {
        match self.refresh.as_ref().map_or(Ok(None), |refresh| refresh.judge(attempt, result))? {
            None => self.location.as_ref().map_or(Ok(None), |location| location.judge(attempt, result)),
            refresh => Ok(refresh),
        }
    }
}
