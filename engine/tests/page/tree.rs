//! Our trees against html5ever's, and against the html5lib test set.

use html5ever::tokenizer::{BufferQueue, Token, TokenSink, TokenSinkResult, Tokenizer};
use html5ever::tree_builder::{TreeBuilder, TreeBuilderOpts, TreeSink};
use tower_crawl::page::Node;

use crate::{cases, html, soup, test_set};

/// Lines in the html5lib format, but with a template's content as its children and no doctype.
#[derive(Default)]
struct Dump(Vec<String>);

impl Dump {
    fn line(&mut self, depth: usize, text: String) {
        self.0.push(format!("{}{text}", "  ".repeat(depth)));
    }

    fn element(&mut self, depth: usize, namespace: &str, name: &str, mut attributes: Vec<(String, String)>) {
        let prefix = match namespace.rsplit('/').next().unwrap() {
            "svg" => "svg ",
            "MathML" => "math ",
            _ => "",
        };
        self.line(depth, format!("<{prefix}{name}>"));
        attributes.sort();
        attributes.into_iter().for_each(|(name, value)| self.line(depth + 1, format!("{name}=\"{value}\"")));
    }

    fn ours(&mut self, depth: usize, node: &Node<'_>) {
        match node.name() {
            Some(name) => self.element(depth, node.namespace().unwrap(), &name, node.attrs()),
            None if node.get() == node.raw_text() => self.line(depth, format!("\"{}\"", node.get())),
            None => self.line(depth, format!("<!-- {} -->", node.raw_text())),
        }
        node.xpath("node()").unwrap().into_iter().for_each(|child| self.ours(depth + 1, &child));
    }
}

fn ours(source: &str) -> Vec<String> {
    let (page, mut dump) = (html(source), Dump::default());
    page.xpath("/node()").unwrap().into_iter().for_each(|node| dump.ours(0, &node));
    dump.0
}

/// html5ever lets a parse error stand between `<pre>` and the line end that it drops; the standard does not.
struct WithoutErrors<S>(S);

impl<S: TokenSink> TokenSink for WithoutErrors<S> {
    type Handle = S::Handle;

    fn process_token(&self, token: Token, line: u64) -> TokenSinkResult<S::Handle> {
        if matches!(token, Token::ParseError(_)) {
            TokenSinkResult::Continue
        } else {
            self.0.process_token(token, line)
        }
    }

    fn adjusted_current_node_present_but_not_in_html_namespace(&self) -> bool {
        self.0.adjusted_current_node_present_but_not_in_html_namespace()
    }
}

fn html5ever(source: &str) -> Vec<String> {
    let options = TreeBuilderOpts { scripting_enabled: false, ..Default::default() };
    let builder = TreeBuilder::new(scraper::HtmlTreeSink::new(scraper::Html::new_document()), options);
    let (tokenizer, input) =
        (Tokenizer::new(WithoutErrors(builder), Default::default()), BufferQueue::default());
    input.push_back(source.into());
    while !matches!(tokenizer.feed(&input), html5ever::TokenizerResult::Done) {}
    tokenizer.end();
    let (document, mut dump) = (tokenizer.sink.0.sink.finish(), Dump::default());
    let mut pending = vec![(0, document.tree.root())];
    while let Some((depth, node)) = pending.pop() {
        match node.value() {
            scraper::Node::Element(element) => {
                let attributes = element.attrs.iter().map(|(name, value)| match name.prefix.as_deref() {
                    None | Some("") => (name.local.to_string(), value.to_string()),
                    Some(prefix) => (format!("{prefix}:{}", name.local), value.to_string()),
                });
                dump.element(depth, &element.name.ns, &element.name.local, attributes.collect());
            }
            scraper::Node::Text(text) => dump.line(depth, format!("\"{}\"", &**text)),
            scraper::Node::Comment(text) => dump.line(depth, format!("<!-- {} -->", &**text)),
            _ => {}
        }
        pending.extend(
            node.children().rev().map(|child| (depth + usize::from(node.value().is_element()), child)),
        );
    }
    dump.0
}

/// scraper's sink never tells html5ever that an `annotation-xml` holds HTML.
fn scraper_misreads(source: &str) -> bool {
    source.split("<annotation-xml").skip(1).any(|rest| rest.contains(" encoding="))
}

#[test]
fn generated_pages_give_html5evers_tree() {
    for seed in 0..cases(4000) {
        let source = soup::document(seed);
        assert!(scraper_misreads(&source) || ours(&source) == html5ever(&source), "seed {seed}: {source:?}");
    }
}

#[test]
fn every_prefix_of_a_page_gives_html5evers_tree() {
    let source = "<!DOCTYPE html><title>a&amp;</title ><script><!--<script></script>--></script><!--a--!><p a=1 \
        b='2' c=\"3\" d/><svg><![CDATA[x]]></svg>&#x41;&notin;<textarea>\r\nb</textarea></p >";
    for end in 0..=source.len() {
        assert_eq!(ours(&source[..end]), html5ever(&source[..end]), "{:?}", &source[..end]);
    }
}

#[test]
#[ignore = "needs $SHARED"]
fn real_pages_give_html5evers_tree() {
    for file in test_set("pages", |name| name.ends_with(".html")) {
        let source = std::fs::read_to_string(&file).unwrap();
        assert!(ours(&source) == html5ever(&source), "{}", file.display());
    }
}

fn expected(document: &str) -> Vec<String> {
    let (mut lines, mut contents) = (Vec::new(), Vec::new());
    for line in format!("\n{}", document.trim_end_matches('\n')).split("\n| ").skip(1) {
        let (depth, mut text) =
            (line.bytes().take_while(|&byte| byte == b' ').count() / 2, line.trim_start().to_owned());
        contents.retain(|&content| content < depth);
        if ["xlink ", "xml ", "xmlns "].iter().any(|prefix| text.starts_with(prefix)) {
            text = text.replacen(' ', ":", 1).replace("xmlns:xmlns", "xmlns");
        }
        match &*text {
            "content" => contents.push(depth),
            _ if text.starts_with("<!DOCTYPE") => {}
            _ => lines.push(format!("{}{text}", "  ".repeat(depth - contents.len()))),
        }
    }
    let is_attribute = |line: &str| !line.trim_start().starts_with(['"', '<']);
    lines.chunk_by_mut(|a, b| is_attribute(a) && is_attribute(b)).for_each(|attributes| {
        attributes.sort_by_key(|line| line.split("=\"").next().map(str::to_owned));
    });
    lines
}

#[test]
#[ignore = "needs $SHARED"]
fn html5lib_set_scores_what_html5ever_scores() {
    let (mut total, mut failed) = (0, Vec::new());
    for file in test_set("html-tree", |name| name.ends_with(".dat")) {
        for case in format!("\n{}", std::fs::read_to_string(file).unwrap()).split("\n#data").skip(1) {
            if case.contains("\n#document-fragment\n") || case.contains("\n#script-on\n") {
                continue;
            }
            let source = case.split_once("\n#errors").unwrap().0.strip_prefix('\n').unwrap_or_default();
            let tree = ours(source);
            assert!(scraper_misreads(source) || tree == html5ever(source), "{source:?}");
            total += 1;
            if tree != expected(case.split_once("\n#document\n").unwrap().1) {
                failed.push(source.to_owned());
            }
        }
    }
    // html5ever leaves it to a browser to copy the chosen option into `<selectedcontent>`.
    assert!(failed.iter().all(|source| source.contains("<selectedcontent>")), "{failed:#?}");
    assert_eq!((total, failed.len()), (1509, 4));
}
