//! Parses and type-checks an expression, so that evaluating it cannot fail.

use super::ast::{Axis, Expr, Operator, Path, Program, Start, Step, Test, Type, Variable};
use super::functions::{Function, with_flags};
use super::lexer::{Token, tokens};
use crate::page::error::Mistake;
use crate::page::html::tag::Tag;
use crate::page::query::regex;

/// How deep brackets may nest.
const MAX_NESTING: usize = 48;

/// The binary operators, loosest first.
const LEVELS: [&[(Token<'static>, Operator)]; 4] = [
    &[(Token::Symbol("="), Operator::Equal), (Token::Symbol("!="), Operator::Unequal)],
    &[
        (Token::Symbol("<"), Operator::Less),
        (Token::Symbol("<="), Operator::AtMost),
        (Token::Symbol(">"), Operator::Greater),
        (Token::Symbol(">="), Operator::AtLeast),
    ],
    &[(Token::Symbol("+"), Operator::Add), (Token::Symbol("-"), Operator::Subtract)],
    &[
        (Token::Symbol("*"), Operator::Multiply),
        (Token::Name("div"), Operator::Divide),
        (Token::Name("mod"), Operator::Modulo),
    ],
];

type Parsed<T> = Result<T, Mistake>;

struct Parser<'a> {
    tokens: Vec<(Token<'a>, usize)>,
    at: usize,
    depth: usize,
    predicates: usize,
    variables: Vec<Variable>,
}

pub(in crate::page) fn parse(source: &str) -> Parsed<Program> {
    let mut parser =
        Parser { tokens: tokens(source)?, at: 0, depth: 0, predicates: 0, variables: Vec::new() };
    let expr = parser.expression()?;
    if parser.peek(0) != Token::End {
        return parser.expected("an operator or the end");
    }
    Ok(Program { expr, variables: parser.variables })
}

impl<'a> Parser<'a> {
    fn peek(&self, ahead: usize) -> Token<'a> {
        self.tokens.get(self.at + ahead).map_or(Token::End, |token| token.0)
    }

    fn offset(&self) -> usize {
        self.tokens[self.at].1
    }

    fn eat(&mut self, token: Token<'_>) -> bool {
        let found = self.peek(0) == token;
        self.at += usize::from(found);
        found
    }

    fn symbol(&mut self, symbol: &'static str) -> bool {
        self.eat(Token::Symbol(symbol))
    }

    fn expected<T>(&self, what: &str) -> Parsed<T> {
        Err(Mistake::new(self.offset(), format!("expected {what}")))
    }

    fn expect(&mut self, symbol: &'static str) -> Parsed<()> {
        if self.symbol(symbol) { Ok(()) } else { self.expected(&format!("`{symbol}`")) }
    }

    fn expression(&mut self) -> Parsed<Expr> {
        if self.depth > MAX_NESTING {
            return Err(Mistake::too_deep(self.offset(), MAX_NESTING));
        }
        self.depth += 1;
        let expr =
            self.list("or", Expr::Or, |parser| parser.list("and", Expr::And, |parser| parser.chain(0)));
        self.depth -= 1;
        expr
    }

    fn list(
        &mut self,
        word: &str,
        join: fn(Vec<Expr>) -> Expr,
        part: fn(&mut Self) -> Parsed<Expr>,
    ) -> Parsed<Expr> {
        let mut parts = vec![part(self)?];
        while self.eat(Token::Name(word)) {
            parts.push(part(self)?);
        }
        Ok(if parts.len() == 1 { parts.remove(0) } else { join(parts) })
    }

    fn chain(&mut self, level: usize) -> Parsed<Expr> {
        let Some(operators) = LEVELS.get(level) else { return self.negation() };
        let (first, mut rest) = (self.chain(level + 1)?, Vec::new());
        while let Some(&(_, operator)) = operators.iter().find(|(token, _)| self.eat(*token)) {
            rest.push((operator, self.chain(level + 1)?));
        }
        Ok(if rest.is_empty() { first } else { Expr::Chain(Box::new(first), rest) })
    }

    fn negation(&mut self) -> Parsed<Expr> {
        let mut factor = None;
        while self.symbol("-") {
            factor = Some(-factor.unwrap_or(1.0));
        }
        let operand = self.union()?;
        Ok(match factor {
            None => operand,
            Some(factor) => Expr::Chain(Box::new(operand), vec![(Operator::Multiply, Expr::Number(factor))]),
        })
    }

    fn union(&mut self) -> Parsed<Expr> {
        let (offset, first) = (self.offset(), self.path()?);
        if self.peek(0) != Token::Symbol("|") {
            return Ok(first);
        }
        let mut parts = vec![nodes(first, offset)?];
        while self.symbol("|") {
            let offset = self.offset();
            parts.push(nodes(self.path()?, offset)?);
        }
        Ok(Expr::Union(parts))
    }

    fn path(&mut self) -> Parsed<Expr> {
        let (offset, mut steps) = (self.offset(), Vec::new());
        let start = if let Some(primary) = self.primary()? {
            if !matches!(self.peek(0), Token::Symbol("[" | "/" | "//")) {
                return Ok(primary);
            }
            Start::Filtered(Box::new(nodes(primary, offset)?), self.predicates()?)
        } else if let Token::Symbol("/" | "//") = self.peek(0) {
            let step_follows = matches!(self.peek(1), Token::Name(_) | Token::Symbol("*" | "@" | "." | ".."));
            if !step_follows && self.symbol("/") {
                return Ok(Expr::Path(Path { start: Start::Root, steps }));
            }
            Start::Root
        } else {
            push_step(&mut steps, self.step("an expression")?);
            Start::Context
        };
        while let Token::Symbol(slash @ ("/" | "//")) = self.peek(0) {
            self.at += 1;
            if slash == "//" {
                steps.push(Step::new(Axis::DescendantOrSelf, Test::Node, Vec::new()));
            }
            push_step(&mut steps, self.step("a step, such as a name, `*`, `@name` or `text()`")?);
        }
        Ok(self.specialise(Path { start, steps }))
    }

    fn specialise(&self, path: Path) -> Expr {
        match (&path.start, &path.steps[..]) {
            (Start::Context, []) => Expr::Context,
            (
                Start::Context,
                [Step { axis: Axis::Attribute, test: Test::Name(name, _), filters, ranked, .. }],
            ) if filters.is_empty() && ranked.is_empty() && !name.contains(':') && name != "xmlns" => {
                Expr::Attribute(name.clone())
            }
            (Start::Root, _) if self.predicates > 0 => Expr::Shared(path, 0),
            (Start::Context, steps) if self.predicates > 0 => {
                let ups = steps
                    .iter()
                    .take_while(|step| matches!(step.axis, Axis::Parent | Axis::Ancestor))
                    .count();
                match steps.get(ups).map(|step| step.axis) {
                    Some(Axis::Child | Axis::Descendant | Axis::DescendantOrSelf) if ups > 0 => {
                        Expr::Shared(path, ups)
                    }
                    _ => Expr::Path(path),
                }
            }
            _ => Expr::Path(path),
        }
    }

    fn step(&mut self, expected: &str) -> Parsed<Step> {
        for (symbol, axis) in [(".", Axis::Itself), ("..", Axis::Parent)] {
            if self.symbol(symbol) {
                return Ok(Step::new(axis, Test::Node, self.predicates()?));
            }
        }
        let (axis, expected) = if let (Token::Name(name), Token::Symbol("::")) = (self.peek(0), self.peek(1))
        {
            let axis = Axis::named(name)
                .ok_or_else(|| Mistake::new(self.offset(), format!("unknown axis `{name}`")))?;
            self.at += 2;
            (axis, "a name, `*` or a node test")
        } else if self.symbol("@") {
            (Axis::Attribute, "an attribute name")
        } else {
            (Axis::Child, expected)
        };
        Ok(Step::new(axis, self.test(expected)?, self.predicates()?))
    }

    fn test(&mut self, expected: &str) -> Parsed<Test> {
        if self.symbol("*") {
            return Ok(Test::Any);
        }
        let Token::Name(name) = self.peek(0) else { return self.expected(expected) };
        if self.peek(1) != Token::Symbol("(") {
            self.at += 1;
            return Ok(match name.strip_suffix(":*") {
                Some(prefix) => Test::Prefix(prefix.into()),
                None => Test::Name(name.into(), Tag::named(name.as_bytes())),
            });
        }
        let Some(mut test) = node_type(name) else {
            return Err(Mistake::new(
                self.offset(),
                format!("`{name}()` cannot be a step; put the path inside it"),
            ));
        };
        self.at += 2;
        if let (Test::Instruction(target), Token::Literal(name)) = (&mut test, self.peek(0)) {
            *target = Some(name.into());
            self.at += 1;
        }
        self.expect(")")?;
        Ok(test)
    }

    fn predicates(&mut self) -> Parsed<Vec<Expr>> {
        let mut predicates = Vec::new();
        self.predicates += 1;
        while self.symbol("[") {
            predicates.push(self.expression()?);
            self.expect("]")?;
        }
        self.predicates -= 1;
        Ok(predicates)
    }

    fn primary(&mut self) -> Parsed<Option<Expr>> {
        let expr = match self.peek(0) {
            Token::Literal(text) => Expr::Literal(text.into()),
            Token::Number(number) => Expr::Number(number),
            Token::Variable(name) => {
                self.variables.push(Variable { name: name.into(), offset: self.offset(), is_pattern: false });
                Expr::Variable(self.variables.len() - 1)
            }
            Token::Symbol("(") => {
                self.at += 1;
                let inner = self.expression()?;
                return self.expect(")").map(|()| Some(inner));
            }
            Token::Name(name) if self.peek(1) == Token::Symbol("(") && node_type(name).is_none() => {
                return self.call(name).map(Some);
            }
            _ => return Ok(None),
        };
        self.at += 1;
        Ok(Some(expr))
    }

    fn call(&mut self, name: &str) -> Parsed<Expr> {
        let offset = self.offset();
        let mistake = |message: String| Mistake::new(offset, message);
        let (function, arity) =
            Function::named(name).ok_or_else(|| mistake(format!("unknown function `{name}`")))?;
        self.at += 2;
        let (mut arguments, mut offsets) = (Vec::new(), Vec::new());
        while !self.symbol(")") {
            if !arguments.is_empty() && !self.symbol(",") {
                return self.expected("`,` or `)`");
            }
            let (offset, argument) = (self.offset(), self.expression()?);
            arguments.push(if function.takes_nodes() { nodes(argument, offset)? } else { argument });
            offsets.push(offset);
        }
        if !arity.contains(&arguments.len()) {
            let wanted = match (*arity.start(), *arity.end()) {
                (least, usize::MAX) => format!("at least {least}"),
                (least, most) if least == most => least.to_string(),
                (least, most) => format!("{least} or {most}"),
            };
            return Err(mistake(format!("`{name}` takes {wanted} argument(s), not {}", arguments.len())));
        }
        if arguments.is_empty() && *arity.end() == 1 {
            arguments.push(Expr::Context);
        }
        if matches!(function, Function::Test | Function::Replace) {
            self.compile_pattern(&mut arguments).map_err(|error| Mistake::new(offsets[1], error))?;
        }
        Ok(Expr::Call(function, arguments))
    }

    fn compile_pattern(&mut self, arguments: &mut [Expr]) -> Result<(), String> {
        let compile = |pattern: &str| regex(pattern).map_err(|error| error.message().to_owned());
        let compiled = match &arguments[1..] {
            [Expr::Literal(pattern)] => compile(pattern)?,
            [Expr::Literal(pattern), Expr::Literal(flags), ..] => compile(&with_flags(pattern, flags))?,
            [Expr::Literal(pattern), ..] => return compile(pattern).map(drop),
            [Expr::Variable(index), ..] => {
                self.variables[*index].is_pattern = true;
                return Ok(());
            }
            _ => return Ok(()),
        };
        arguments[1] = Expr::Pattern(compiled);
        Ok(())
    }
}

fn node_type(name: &str) -> Option<Test> {
    match name {
        "node" => Some(Test::Node),
        "text" => Some(Test::Kind(Tag::TEXT)),
        "comment" => Some(Test::Kind(Tag::COMMENT)),
        "processing-instruction" => Some(Test::Instruction(None)),
        _ => None,
    }
}

fn nodes(expr: Expr, offset: usize) -> Parsed<Expr> {
    if expr.kind() == Type::Nodes { Ok(expr) } else { Err(Mistake::new(offset, "expected a path to nodes")) }
}

/// Adds a step, dropping `.` and turning `//name` into `descendant::name` where that means the same.
fn push_step(steps: &mut Vec<Step>, mut step: Step) {
    if step.is_bare(Axis::Itself) {
        return;
    }
    if step.axis == Axis::Child
        && step.ranked.is_empty()
        && steps.pop_if(|last| last.is_bare(Axis::DescendantOrSelf)).is_some()
    {
        step.axis = Axis::Descendant;
    }
    steps.push(step);
}
