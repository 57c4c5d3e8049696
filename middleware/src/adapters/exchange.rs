//! Doing for another client what ours does around each request.

use std::sync::Arc;

use http::{Request, Response};

use crate::{
    Error, Meta, RequestExt, Url, address, ext,
    trip::{self, Trip},
    urls,
};

pub(super) async fn exchange<B, R, F>(
    mut request: Request<B>,
    send: impl FnOnce(Request<B>) -> F,
) -> Result<Response<R>, Error>
where
    F: Future<Output = Result<Response<R>, Error>>,
{
    let url = admit(&mut request).map_err(|error| trip::refuse(&request, error))?;
    let meta = request.extensions_mut().remove::<Meta>();
    let mut response = send(request).await.map_err(|error| error.at(&url).with_meta(meta.as_ref()))?;
    meta.inspect(|meta| ext::attach(&mut response, meta));
    response.extensions_mut().insert(ext::Arrival { public: address::looks_public(&url), url });
    Ok(response)
}

fn admit<B>(request: &mut Request<B>) -> Result<Arc<Url>, Error> {
    let url = trip::sendable_url(request)?;
    if let Some(address) = address::literal(&url) {
        address::Guard::default().check(Trip::of(request).source.as_deref(), &url, address)?;
    }
    // A password in the `Uri` would reach the other client's errors.
    if urls::userinfo(&url).is_some() {
        request.set_url(Arc::clone(&url))?;
    }
    Ok(url)
}
