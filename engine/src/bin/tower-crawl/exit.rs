//! Exit codes.

pub(crate) enum Exit {
    Done = 0,
    Error = 1,
    NothingFetched = 3,
    ItemsFailed = 4,
}
