//! A list of requests in JSON Lines.

use std::path::Path;

use futures_util::Stream;

use super::{
    RequestSpec,
    lines::{Input, in_background},
    source::NOT_UTF8,
};
use crate::Error;

/// The requests of a JSON Lines file, or of standard input for `-`. Blank lines and comments are skipped.
/// A regular file is checked to its end first, so that a bad line stops nothing halfway.
///
/// # Errors
/// If it cannot be read. An error names the line.
pub fn load_requests(
    path: impl AsRef<Path>,
) -> Result<impl Stream<Item = Result<RequestSpec, Error>> + Send + 'static, Error> {
    let path = path.as_ref();
    if path.is_file() {
        requests(Input::open(path)?).try_for_each(|request| request.map(drop))?;
    }
    Ok(in_background(requests(Input::open(path)?)))
}

fn requests(mut input: Input) -> impl Iterator<Item = Result<RequestSpec, Error>> {
    let mut next = move || {
        while let Some(line) = input.next_line()? {
            let text = str::from_utf8(&line).map_err(|_| input.error(NOT_UTF8))?;
            let text = text.trim_start_matches('\u{feff}').trim();
            if text.is_empty() || text.starts_with('#') || text.starts_with("//") {
                continue;
            }
            if !text.starts_with('{') || !text.ends_with('}') {
                return Err(
                    input.error("expected one whole JSON object on each line, with nothing around it")
                );
            }
            let cause =
                |cause: serde_json::Error| cause.to_string().replace(" at line 1 column", " at column");
            return serde_json::from_str(text).map(Some).map_err(|error| input.error(cause(error)));
        }
        Ok(None)
    };
    std::iter::from_fn(move || next().transpose())
}
