//! A folder of saved pages.

use std::{
    fs, io,
    path::{Component, Path, PathBuf},
};

use super::{not_found, unless_reading};
use crate::{Reply, Request, Respond};

/// The largest file served, since each is read whole.
const MAX_FILE: u64 = 256 << 20;

/// Serves the files in a folder, with `index.html` for a directory and a type from the extension.
///
/// No path leads out of the folder, whether by `..`, by an encoding of it or by a symbolic link. A page
/// saved by `wget` under a name with its query, such as `list?page=2`, is found by that query. No charset
/// is declared, so a page's own declaration holds.
#[derive(Clone, Debug)]
pub struct Folder {
    root: PathBuf,
    prefix: String,
}

impl Folder {
    /// Serves this folder, or says why it cannot.
    pub fn new(root: impl AsRef<Path>) -> io::Result<Self> {
        let root = root.as_ref();
        let named = |error: io::Error| {
            io::Error::new(error.kind(), format!("cannot serve {}: {error}", root.display()))
        };
        fs::read_dir(root).map_err(named)?;
        Ok(Self { root: root.canonicalize().map_err(named)?, prefix: String::new() })
    }

    /// Puts the folder under a path, for a route such as `/docs/*`.
    #[must_use]
    pub fn under(self, prefix: &str) -> Self {
        Self { prefix: prefix.trim_end_matches('/').to_owned(), ..self }
    }

    /// The real path of something that exists inside the folder.
    fn locate(&self, relative: &Path) -> Option<PathBuf> {
        let is_plain =
            relative.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
        is_plain
            .then(|| self.root.join(relative).canonicalize().ok())?
            .filter(|real| real.starts_with(&self.root))
    }

    fn serve(&self, request: &Request) -> Option<Reply> {
        let decode = |text| percent_encoding::percent_decode_str(text).decode_utf8().ok();
        let path = decode(request.path())?;
        let inside =
            path.strip_prefix(&self.prefix).filter(|rest| rest.is_empty() || rest.starts_with('/'))?;
        let mut name = inside.trim_start_matches('/').to_owned();
        if self.locate(name.as_ref()).is_some_and(|found| found.is_dir()) {
            if !path.ends_with('/') {
                let query = request.query().map(|query| format!("?{query}")).unwrap_or_default();
                // One leading slash, or `//host` would redirect to another site.
                return Some(Reply::redirect(
                    301,
                    format!("/{}/{query}", request.path().trim_start_matches(['/', '\\'])),
                ));
            }
            name += "index.html";
        }
        let with_query = request
            .query()
            .and_then(decode)
            .and_then(|query| self.locate(format!("{name}?{query}").as_ref()));
        let file = with_query.or_else(|| self.locate(name.as_ref()))?;
        if fs::metadata(&file).ok().filter(fs::Metadata::is_file)?.len() > MAX_FILE {
            return Some(Reply::text(format!("the file is over {} MiB\n", MAX_FILE >> 20)).with_status(500));
        }
        Some(match fs::read(file) {
            Ok(body) => Reply::ok().content_type(content_type(name.as_ref())).body(body),
            Err(error) => Reply::text(format!("cannot read the file: {error}\n")).with_status(500),
        })
    }
}

pub(crate) fn content_type(file: &Path) -> &'static str {
    // A saved page often has no extension, or that of the script which made it.
    match file.extension().and_then(|extension| extension.to_str()) {
        None | Some("php" | "asp" | "aspx" | "jsp") => "text/html",
        Some(extension) => mime_guess::from_ext(extension).first_raw().unwrap_or("application/octet-stream"),
    }
}

impl Respond for Folder {
    fn respond(&self, request: &Request, _: usize) -> Reply {
        unless_reading(request).or_else(|| self.serve(request)).unwrap_or_else(not_found)
    }
}
