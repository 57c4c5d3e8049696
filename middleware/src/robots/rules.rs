//! Reading and matching robots.txt, to RFC 9309, with `Crawl-delay` and `Sitemap`.

use std::time::Duration;

use foldhash::HashMap;
use percent_encoding::percent_encode_byte;
use url::{Position, Url};

use crate::urls;

/// What lies past this is ignored. The RFC asks for at least 500 KiB.
pub(super) const MOST_BYTES: usize = 2 << 20;
/// In seconds: far beyond any real wait, and small enough to add to any instant.
const LONGEST_DELAY: f64 = 1e9;

/// A parsed robots.txt.
#[derive(Debug, Default)]
pub struct RobotsTxt {
    groups: Vec<Group>,
    /// By product token, in lower case; `*` is one too.
    agents: HashMap<String, Agent>,
    sitemaps: Vec<String>,
}

#[derive(Debug, Default)]
struct Agent {
    groups: Vec<usize>,
    crawl_delay: Option<Duration>,
}

#[derive(Debug, Default)]
struct Group {
    /// By the text before the first wildcard, so that thousands of rules cost a few lookups.
    rules: HashMap<Box<str>, Vec<Rule>>,
    prefix_lengths: Vec<usize>,
}

#[derive(Debug)]
struct Rule {
    /// The rest of the pattern: nothing, or text that starts with `*` or is `$`.
    rest: Box<str>,
    allow: bool,
}

impl RobotsTxt {
    /// Reads any bytes; lines that mean nothing, or end past 2 MiB, are skipped.
    pub fn parse(bytes: &[u8]) -> Self {
        // The byte after the limit shows whether the last line ends there.
        let (is_cut, bytes) = (bytes.len() > MOST_BYTES, &bytes[..bytes.len().min(MOST_BYTES + 1)]);
        let text = encoding_rs::Encoding::for_bom(bytes).map(|(encoding, _)| encoding.decode(bytes).0);
        let bytes = text.as_deref().map_or(bytes, str::as_bytes);
        // Some files start with only part of a byte-order mark.
        let bytes = &bytes[bytes.iter().zip(b"\xef\xbb").take_while(|(byte, mark)| byte == mark).count()..];
        let (mut robots, mut in_rules) = (Self::default(), true);
        // A `Crawl-delay` ends no group, but it is meant only for the agents named just above it.
        let (mut named, mut delay) = (Vec::new(), None);
        let mut lines = bytes.split(|byte| matches!(byte, b'\n' | b'\r'));
        if is_cut {
            // The start of a rule would cover more than the whole of it.
            lines.next_back();
        }
        for (field, value) in lines.filter_map(field) {
            let text = || String::from_utf8_lossy(value);
            match (&field[..], robots.groups.last_mut()) {
                (b"useragent", _) => {
                    if in_rules || delay.is_some() {
                        robots.set_delay(named.drain(..), delay.take());
                    }
                    if std::mem::take(&mut in_rules) {
                        robots.groups.push(Group::default());
                    }
                    let (name, group) = (text().to_ascii_lowercase(), robots.groups.len() - 1);
                    let name = if name.split_whitespace().next() == Some("*") { "*" } else { token(&name) };
                    named.push(name.to_owned());
                    let groups = &mut robots.agents.entry(name.to_owned()).or_default().groups;
                    groups.extend((groups.last() != Some(&group)).then_some(group));
                }
                (
                    b"allow" | b"disallow" | b"dissallow" | b"dissalow" | b"disalow" | b"diasllow"
                    | b"disallaw",
                    Some(group),
                ) => {
                    in_rules = true;
                    group.add(value, field == b"allow");
                }
                (b"crawldelay", Some(_)) => {
                    let seconds = text().parse::<f64>().ok().filter(|seconds| *seconds >= 0.0);
                    delay =
                        seconds.map(|seconds| Duration::from_secs_f64(seconds.min(LONGEST_DELAY))).or(delay);
                }
                (b"sitemap", _) if !value.is_empty() => robots.sitemaps.push(text().into_owned()),
                _ => {}
            }
        }
        robots.set_delay(named.drain(..), delay);
        for group in &mut robots.groups {
            group.prefix_lengths = group.rules.keys().map(|prefix| prefix.len()).collect();
            group.prefix_lengths.sort_unstable();
            group.prefix_lengths.dedup();
        }
        robots
    }

    fn set_delay(&mut self, agents: impl Iterator<Item = String>, delay: Option<Duration>) {
        for name in agents {
            let longest = &mut self.agents.entry(name).or_default().crawl_delay;
            *longest = delay.max(*longest);
        }
    }

    /// Whether a crawler with this `User-Agent`, or product token, may fetch `url`.
    pub fn allows(&self, user_agent: &str, url: &Url) -> bool {
        self.judge(user_agent, url).0
    }

    /// The `Crawl-delay` for this `User-Agent`.
    pub fn crawl_delay(&self, user_agent: &str) -> Option<Duration> {
        self.agent(user_agent)?.crawl_delay
    }

    /// Both at once.
    pub(super) fn judge(&self, user_agent: &str, url: &Url) -> (bool, Option<Duration>) {
        let Some(agent) = self.agent(user_agent) else { return (true, None) };
        let target = &url[Position::BeforePath..Position::AfterQuery];
        let respelled = target.bytes().any(|byte| {
            matches!(byte, b'%' | b'*' | b'$' | b' ' | b'"' | b'<' | b'>') || is_escaped_by_parsing(byte)
        });
        let respelled =
            respelled.then(|| normalize(target.as_bytes()).replace('*', "%2A").replace('$', "%24"));
        let target = respelled.as_deref().unwrap_or(target);
        let matches = agent.groups.iter().filter_map(|at| self.groups[*at].longest_match(target));
        (matches.max().is_none_or(|(_, allow)| allow) || url.path() == "/robots.txt", agent.crawl_delay)
    }

    /// The `Sitemap` lines, as written.
    pub fn sitemaps(&self) -> &[String] {
        &self.sitemaps
    }

    /// The most specific product that is named of a `User-Agent` such as
    /// `Mozilla/5.0 (compatible; ShopBot/1.0)`, or else `*`.
    fn agent(&self, user_agent: &str) -> Option<&Agent> {
        let anyone = self.agents.get("*");
        if self.agents.len() == usize::from(anyone.is_some()) {
            return anyone;
        }
        let user_agent = user_agent.to_ascii_lowercase();
        let products = user_agent.split([' ', '(', ';', ',']).map(token).filter(|name| !name.is_empty());
        let named = products
            .filter_map(|name| self.agents.get_key_value(name))
            .max_by_key(|(name, _)| (*name != "mozilla", name.len()));
        named.map(|(_, agent)| agent).or(anyone)
    }
}

/// The product token at the start of `text`.
fn token(text: &str) -> &str {
    text.split(|c: char| !c.is_ascii_alphanumeric() && !matches!(c, '-' | '_')).next().unwrap_or_default()
}

/// A line's field name, in lower case and without separators, and its value. The colon may be missing.
fn field(line: &[u8]) -> Option<(Vec<u8>, &[u8])> {
    let line = line.split(|byte| *byte == b'#').next()?.trim_ascii();
    let at = memchr::memchr(b':', line).or_else(|| line.iter().position(u8::is_ascii_whitespace))?;
    let name = line[..at].iter().filter(|byte| !b"-_ \t".contains(byte)).map(u8::to_ascii_lowercase);
    Some((name.collect(), line[at + 1..].trim_ascii()))
}

/// Parsing a URL escapes these in its path or its query, so a rule must match them in either spelling.
fn is_escaped_by_parsing(byte: u8) -> bool {
    matches!(byte, b'{' | b'}' | b'|' | b'^' | b'`' | b'\\' | b'\'')
}

fn normalize(path: &[u8]) -> String {
    let mut text = String::with_capacity(path.len());
    for piece in path.split_inclusive(|byte| is_escaped_by_parsing(*byte)) {
        let last = piece.last().filter(|byte| is_escaped_by_parsing(**byte));
        urls::push_normalized(&mut text, &piece[..piece.len() - usize::from(last.is_some())]);
        text.extend(last.copied().map(percent_encode_byte));
    }
    text
}

impl Group {
    fn add(&mut self, pattern: &[u8], allow: bool) {
        let pattern = normalize(pattern);
        // Only a final `$` is an anchor.
        let (pattern, anchor) = pattern.strip_suffix('$').map_or((&*pattern, ""), |pattern| (pattern, "$"));
        let pattern = pattern.replace('$', "%24");
        let (prefix, rest) = pattern.split_at(pattern.find('*').unwrap_or(pattern.len()));
        if !pattern.is_empty() {
            self.rules
                .entry(prefix.into())
                .or_default()
                .push(Rule { rest: [rest, anchor].concat().into(), allow });
        }
    }

    /// The length of the longest pattern that matches, and its verdict. Allow wins a tie.
    fn longest_match(&self, target: &str) -> Option<(usize, bool)> {
        let cuts = self.prefix_lengths.iter().map_while(|length| target.split_at_checked(*length));
        let matches = cuts.flat_map(|(prefix, tail)| {
            let rules = self.rules.get(prefix).into_iter().flatten();
            rules
                .filter(move |rule| rule.matches(tail))
                .map(move |rule| (prefix.len() + rule.rest.len(), rule.allow))
        });
        matches.max()
    }
}

impl Rule {
    /// Takes the earliest place for each piece between wildcards, which never needs to backtrack.
    fn matches(&self, mut tail: &str) -> bool {
        let mut pieces = self.rest.split('*');
        if let Some(anchored) = self.rest.strip_suffix('$') {
            pieces = anchored.split('*');
            match pieces.next_back().and_then(|last| tail.strip_suffix(last)) {
                Some(before) if !anchored.is_empty() || before.is_empty() => tail = before,
                _ => return false,
            }
        }
        pieces.try_fold(tail, |tail, piece| tail.find(piece).map(|at| &tail[at + piece.len()..])).is_some()
    }
}
