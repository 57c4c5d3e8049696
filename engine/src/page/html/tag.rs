//! Element names as one byte, and the classes that the HTML standard sorts them into.

use super::entities::Place;

/// The name of an element, if it is a common one, or the kind of a node that is no element.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::page) struct Tag(pub(in crate::page) u8);

/// Has no content and no end tag.
pub(in crate::page) const VOID: u16 = 1;
/// Holds text in which tags mean nothing.
pub(in crate::page) const RAW: u16 = 1 << 1;
/// Its start tag ends an open `<svg>` or `<math>`.
pub(in crate::page) const BREAKOUT: u16 = 1 << 2;
/// Its start tag ends an open paragraph.
pub(super) const BLOCK: u16 = 1 << 3;
/// Stops the search for the element that an inline end tag closes.
pub(super) const SPECIAL: u16 = 1 << 4;
/// Stops the search for the element that a block's end tag closes.
pub(super) const SCOPE: u16 = 1 << 5;
/// Is opened again if something other than its end tag closes it.
pub(super) const FORMAT: u16 = 1 << 6;
/// Belongs inside a table.
pub(in crate::page) const TABLE_PART: u16 = 1 << 7;
/// Part of a table that holds other parts and no content.
pub(super) const GRID: u16 = 1 << 8;
/// May stand in the head.
pub(in crate::page) const METADATA: u16 = 1 << 9;
/// `h1` to `h6`.
pub(super) const HEADING: u16 = 1 << 10;
/// Its start tag has a rule of its own.
pub(super) const OWN_RULE: u16 = 1 << 11;

const GROUP: u16 = BLOCK | SPECIAL;
const TITLE_LINE: u16 = GROUP | BREAKOUT | HEADING | OWN_RULE;
const STYLED: u16 = FORMAT | BREAKOUT;
const EMPTY: u16 = VOID | SPECIAL;
const ROWS: u16 = TABLE_PART | GRID | SPECIAL;
const CELL: u16 = TABLE_PART | SCOPE | SPECIAL;

macro_rules! tags {
    ($($constant:ident $name:literal $classes:expr,)*) => {
        #[allow(non_camel_case_types, clippy::upper_case_acronyms)]
        enum Index { $($constant),* }
        #[allow(dead_code, reason = "most names are only ever looked up")]
        impl Tag { $(pub(in crate::page) const $constant: Tag = Tag(Index::$constant as u8);)* }
        const TAGS: &[(&str, u16)] = &[$(($name, $classes)),*];
    };
}

tags! {
    DOCUMENT "" 0, TEXT "" 0, COMMENT "" 0, INSTRUCTION "" 0, OTHER "" 0,
    A "a" FORMAT | OWN_RULE, ABBR "abbr" 0, ADDRESS "address" GROUP, APPLET "applet" SPECIAL | SCOPE,
    AREA "area" EMPTY, ARTICLE "article" GROUP, ASIDE "aside" GROUP, B "b" STYLED,
    BASE "base" EMPTY | METADATA, BASEFONT "basefont" EMPTY | METADATA, BGSOUND "bgsound" EMPTY | METADATA,
    BIG "big" STYLED, BODY "body" SPECIAL | BREAKOUT | OWN_RULE, BR "br" EMPTY | BREAKOUT,
    BUTTON "button" SPECIAL | OWN_RULE, CAPTION "caption" CELL, CENTER "center" GROUP | BREAKOUT,
    CITE "cite" 0, CODE "code" STYLED, COL "col" EMPTY | TABLE_PART, COLGROUP "colgroup" ROWS,
    DATALIST "datalist" 0, DD "dd" GROUP | BREAKOUT | OWN_RULE, DESC "desc" 0, DETAILS "details" GROUP,
    DIALOG "dialog" BLOCK, DIR "dir" GROUP, DIV "div" GROUP | BREAKOUT, DL "dl" GROUP | BREAKOUT,
    DT "dt" GROUP | BREAKOUT | OWN_RULE, EM "em" STYLED, EMBED "embed" EMPTY | BREAKOUT,
    FIELDSET "fieldset" GROUP, FIGURE "figure" GROUP, FONT "font" STYLED, FOOTER "footer" GROUP,
    FORM "form" GROUP | OWN_RULE, FRAME "frame" EMPTY | OWN_RULE, FRAMESET "frameset" SPECIAL | OWN_RULE,
    H1 "h1" TITLE_LINE, H2 "h2" TITLE_LINE, H3 "h3" TITLE_LINE, H4 "h4" TITLE_LINE, H5 "h5" TITLE_LINE,
    H6 "h6" TITLE_LINE, HEAD "head" SPECIAL | BREAKOUT | OWN_RULE, HEADER "header" GROUP,
    HGROUP "hgroup" GROUP, HR "hr" EMPTY | BLOCK | BREAKOUT | OWN_RULE,
    HTML "html" SPECIAL | SCOPE | OWN_RULE, I "i" STYLED, IFRAME "iframe" SPECIAL | RAW,
    IMAGE "image" OWN_RULE, IMG "img" EMPTY | BREAKOUT, INPUT "input" EMPTY | OWN_RULE,
    ISINDEX "isindex" SPECIAL, KEYGEN "keygen" VOID, LABEL "label" 0, LEGEND "legend" 0,
    LI "li" GROUP | BREAKOUT | OWN_RULE, LINK "link" EMPTY | METADATA,
    LISTING "listing" GROUP | BREAKOUT | OWN_RULE, MAIN "main" GROUP, MARQUEE "marquee" SPECIAL | SCOPE,
    MATH "math" OWN_RULE, MENU "menu" GROUP | BREAKOUT, META "meta" EMPTY | METADATA | BREAKOUT,
    NAV "nav" GROUP, NOBR "nobr" STYLED | OWN_RULE, NOEMBED "noembed" SPECIAL | RAW,
    NOFRAMES "noframes" SPECIAL | RAW | METADATA, NOSCRIPT "noscript" SPECIAL,
    OBJECT "object" SPECIAL | SCOPE, OL "ol" GROUP | BREAKOUT, OPTGROUP "optgroup" OWN_RULE,
    OPTION "option" OWN_RULE, P "p" GROUP | BREAKOUT, PARAM "param" EMPTY, PATH "path" 0,
    PRE "pre" GROUP | BREAKOUT | OWN_RULE, RB "rb" OWN_RULE, RP "rp" OWN_RULE, RT "rt" OWN_RULE,
    RTC "rtc" OWN_RULE, RUBY "ruby" BREAKOUT, S "s" STYLED, SCRIPT "script" SPECIAL | RAW | METADATA,
    SEARCH "search" BLOCK, SECTION "section" GROUP, SELECT "select" SPECIAL | SCOPE | OWN_RULE,
    SMALL "small" STYLED, SOURCE "source" EMPTY, SPAN "span" BREAKOUT, STRIKE "strike" STYLED,
    STRONG "strong" STYLED, STYLE "style" SPECIAL | RAW | METADATA, SUB "sub" BREAKOUT,
    SUMMARY "summary" GROUP, SUP "sup" BREAKOUT, SVG "svg" OWN_RULE,
    TABLE "table" SPECIAL | SCOPE | GRID | BREAKOUT | OWN_RULE, TBODY "tbody" ROWS, TD "td" CELL,
    TEMPLATE "template" SPECIAL | SCOPE | METADATA, TEXTAREA "textarea" SPECIAL | RAW,
    TFOOT "tfoot" ROWS, TH "th" CELL, THEAD "thead" ROWS, TIME "time" 0,
    TITLE "title" SPECIAL | RAW | METADATA, TR "tr" ROWS, TRACK "track" EMPTY, TT "tt" STYLED, U "u" STYLED,
    UL "ul" GROUP | BREAKOUT, VAR "var" BREAKOUT, WBR "wbr" EMPTY, XMP "xmp" GROUP | RAW,
    // The names of more than eight bytes come last.
    BLOCKQUOTE "blockquote" GROUP | BREAKOUT, FIGCAPTION "figcaption" GROUP,
    FOREIGN_OBJECT "foreignobject" 0, PLAINTEXT "plaintext" GROUP | RAW,
}

const CLASSES: [u16; 256] = {
    let mut classes = [0; 256];
    let mut index = 0;
    while index < TAGS.len() {
        classes[index] = TAGS[index].1;
        index += 1;
    }
    classes
};

const SLOTS: usize = 1024;

const fn slot(key: u64) -> usize {
    (key.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 54) as usize
}

const fn key(name: &[u8]) -> u64 {
    let (mut key, mut index) = (0, 0);
    while index < name.len() {
        key |= (name[index].to_ascii_lowercase() as u64) << (8 * index);
        index += 1;
    }
    key
}

/// An open-addressed table of tags by [`key`], and each tag's key.
static BY_KEY: ([Tag; SLOTS], [u64; 256]) = {
    let (mut slots, mut keys) = ([Tag::OTHER; SLOTS], [0; 256]);
    let mut index = Tag::A.0;
    while index < Tag::BLOCKQUOTE.0 {
        keys[index as usize] = key(TAGS[index as usize].0.as_bytes());
        let mut at = slot(keys[index as usize]);
        while slots[at].0 != Tag::OTHER.0 {
            at = (at + 1) % SLOTS;
        }
        slots[at] = Tag(index);
        index += 1;
    }
    (slots, keys)
};

impl Tag {
    /// The tag with this name in any letter case, or [`Tag::OTHER`].
    pub(in crate::page) fn named(name: &[u8]) -> Tag {
        match name {
            [.., 0] => Tag::OTHER,
            _ if name.len() <= 8 => Tag::from_key(key(name)),
            _ => (Tag::BLOCKQUOTE.0..TAGS.len() as u8)
                .map(Tag)
                .find(|tag| tag.name().as_bytes().eq_ignore_ascii_case(name))
                .unwrap_or(Tag::OTHER),
        }
    }

    /// Looks up a lower-case name of at most eight bytes, packed little-endian.
    #[inline]
    pub(super) fn from_key(key: u64) -> Tag {
        let mut at = slot(key);
        loop {
            let tag = BY_KEY.0[at];
            if BY_KEY.1[usize::from(tag.0)] == key || tag == Tag::OTHER {
                return tag;
            }
            at = (at + 1) % SLOTS;
        }
    }

    pub(in crate::page) fn name(self) -> &'static str {
        TAGS[usize::from(self.0)].0
    }

    /// Whether the tag is in any of these classes.
    #[inline]
    pub(in crate::page) fn is(self, classes: u16) -> bool {
        CLASSES[usize::from(self.0)] & classes != 0
    }

    #[inline]
    pub(in crate::page) fn is_element(self) -> bool {
        self.0 >= Tag::OTHER.0
    }

    /// Whether an SVG element of this name holds HTML.
    pub(in crate::page) fn holds_html_in_svg(self) -> bool {
        matches!(self, Tag::TITLE | Tag::DESC | Tag::FOREIGN_OBJECT)
    }

    /// How this [`RAW`] element's text is decoded.
    pub(in crate::page) fn place(self) -> Place {
        if matches!(self, Tag::TITLE | Tag::TEXTAREA) { Place::Text } else { Place::Raw }
    }
}

/// The SVG elements whose names the parser gives capital letters.
pub(in crate::page) const SVG_ELEMENTS: &str = "altGlyph altGlyphDef altGlyphItem animateColor animateMotion \
    animateTransform clipPath feBlend feColorMatrix feComponentTransfer feComposite feConvolveMatrix \
    feDiffuseLighting feDisplacementMap feDistantLight feDropShadow feFlood feFuncA feFuncB feFuncG feFuncR \
    feGaussianBlur feImage feMerge feMergeNode feMorphology feOffset fePointLight feSpecularLighting \
    feSpotLight feTile feTurbulence foreignObject glyphRef linearGradient radialGradient textPath";

/// The SVG attributes whose names the parser gives capital letters.
pub(in crate::page) const SVG_ATTRIBUTES: &str = "viewBox attributeName attributeType baseFrequency baseProfile \
    calcMode clipPathUnits diffuseConstant edgeMode filterUnits glyphRef gradientTransform gradientUnits \
    kernelMatrix kernelUnitLength keyPoints keySplines keyTimes lengthAdjust limitingConeAngle markerHeight \
    markerUnits markerWidth maskContentUnits maskUnits numOctaves pathLength patternContentUnits \
    patternTransform patternUnits pointsAtX pointsAtY pointsAtZ preserveAlpha preserveAspectRatio \
    primitiveUnits refX refY repeatCount repeatDur requiredExtensions requiredFeatures specularConstant \
    specularExponent spreadMethod startOffset stdDeviation stitchTiles surfaceScale systemLanguage \
    tableValues targetX targetY textLength viewTarget xChannelSelector yChannelSelector zoomAndPan";
