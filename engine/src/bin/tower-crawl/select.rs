//! `select`: tries an expression on one page.

use std::{io::Read, path::Path, sync::Arc};

use serde_json::Value;
use tower_crawl::{
    Page, Result,
    page::{JsonPath, Query, find_all},
    spider_file::RequestSpec,
};

use crate::{args::SelectArgs, config, exit::Exit, log, one_page, terminal};

pub(crate) fn run(args: &SelectArgs) -> Result<Exit> {
    let query =
        args.css.as_deref().map(Query::css).or(args.xpath.as_deref().map(Query::xpath)).transpose()?;
    let path = args.json.as_deref().map(JsonPath::new).transpose()?;
    // A bad pattern is refused before any request.
    args.re.as_deref().map(|pattern| find_all(pattern, "")).transpose()?;
    let (settings, _) = args.settings.gather(config::ONE_OFF)?;
    log::start(&settings)?;

    let page = if args.page == "-" {
        let mut body = Vec::new();
        std::io::stdin().read_to_end(&mut body)?;
        Page::new(Arc::new("about:blank".parse()?), http::Response::new(body.into()))
    } else if args.page.contains("://") && !Path::new(&args.page).exists() {
        match one_page::fetch(RequestSpec::get(&args.page).request((), None)?, settings)? {
            Ok(page) => page,
            Err(failure) => {
                log::fatal(&failure.error);
                return Ok(Exit::NothingFetched);
            }
        }
    } else {
        Page::from_file(&args.page)?
    };

    if let Some(path) = path {
        terminal::print_lines(path.select(page.json_value()?).into_iter().map(terminal::json))?;
    }
    if let Some(query) = query {
        let mut found = if args.text { page.select(&query).texts() } else { page.select(&query).all() };
        if let Some(pattern) = &args.re {
            found = found.iter().map(|text| find_all(pattern, text)).collect::<Result<Vec<_>, _>>()?.concat();
        }
        terminal::print_lines(found.into_iter().map(|text| terminal::json(&Value::String(text))))?;
    }
    Ok(Exit::Done)
}
