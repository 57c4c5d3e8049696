//! Walks location paths, a set of nodes at a time, in time linear in the page.

use std::collections::HashSet;
use std::ops::Range;
use std::rc::Rc;

use super::ast::{Axis, Expr, Need, Path, Start, Step, Test};
use super::eval::{Context, Evaluator};
use super::node::Id;
use crate::page::html::tag::Tag;
use crate::page::tree::{DOCUMENT, split_name};

const ALL: usize = usize::MAX;
const NO_LIMIT: u32 = u32::MAX;

/// One step's walks along one row of siblings, or across the document. Once they have cost as much as
/// listing its matches there would, the list is made, and later walks are binary searches in it.
pub(super) enum Lateral {
    Spent(usize),
    Listed(Rc<[u32]>),
}

impl<'a> Evaluator<'a> {
    /// The path's nodes. With a `limit`, on forward axes, only those before it are sure to be there.
    pub(super) fn path(&self, path: &'a Path, context: Context, limit: u32) -> Vec<Id> {
        match &path.start {
            Start::Context => self.steps(&path.steps, &[context.id], limit),
            Start::Root => self.steps(&path.steps, &[DOCUMENT.into()], limit),
            Start::Filtered(start, predicates) => {
                let mut nodes = match predicates.first() {
                    Some(Expr::Number(1.0)) => Vec::from_iter(self.first(start, context)),
                    _ => self.nodes(start, context).into_vec(),
                };
                self.filter(predicates, &mut nodes, 0);
                self.steps(&path.steps, &nodes, limit)
            }
        }
    }

    fn origin(path: &Path, context: Context) -> Option<Id> {
        match path.start {
            Start::Context => Some(context.id),
            Start::Root => Some(DOCUMENT.into()),
            Start::Filtered(..) => None,
        }
    }

    /// Forward steps never lead to an earlier node, so the first match in a leading part of the page
    /// is the first of all. The part grows until it holds one.
    pub(super) fn first_of_path(&self, path: &'a Path, context: Context) -> Option<Id> {
        let forward = path.steps.iter().all(|step| !step.axis.is_reverse());
        if let Some(origin) = Self::origin(path, context).filter(|_| forward) {
            if let [step] = &path.steps[..] {
                let mut found = Vec::new();
                self.step_from(step, origin, 1, NO_LIMIT, &mut found);
                return found.first().copied();
            }
            let sideways = path.steps.iter().any(|step| step.axis.is_lateral());
            let reach = if sideways { self.tree.len() } else { origin.end(self.tree) } - origin.node;
            let mut window = 256;
            while window < reach / 4 {
                let limit = origin.node + window;
                if let Some(&first) =
                    self.path(path, context, limit).first().filter(|first| first.node < limit)
                {
                    return Some(first);
                }
                window *= 4;
            }
        }
        self.path(path, context, NO_LIMIT).first().copied()
    }

    /// Tries the rest of the path from a growing number of the first step's nodes.
    pub(super) fn exists(&self, path: &'a Path, context: Context) -> bool {
        let Some(mut origin) = Self::origin(path, context) else {
            return !self.path(path, context, NO_LIMIT).is_empty();
        };
        let (mut steps, mut found, mut wanted) = (&path.steps[..], Vec::new(), 1);
        while let [step, rest @ ..] = steps
            && (matches!(step.axis, Axis::Parent | Axis::Itself)
                || matches!(step.need, Need::First(1) | Need::Last))
        {
            self.step_from(step, origin, 1, NO_LIMIT, &mut found);
            let Some(only) = found.pop() else { return false };
            (origin, steps) = (only, rest);
        }
        let [first, rest @ ..] = steps else { return true };
        loop {
            self.step_from(first, origin, wanted, NO_LIMIT, &mut found);
            if rest.is_empty() {
                return !found.is_empty();
            }
            found.sort_unstable();
            if !self.steps(rest, &found, NO_LIMIT).is_empty() {
                return true;
            }
            if found.len() < wanted || !first.ranked.is_empty() {
                return false;
            }
            found.clear();
            wanted *= 16;
        }
    }

    pub(super) fn count(&self, expr: &'a Expr, context: Context) -> usize {
        if let Expr::Path(Path { start: Start::Context, steps }) = expr
            && let [step] = &steps[..]
            && step.ranked.is_empty()
            && let Some((list, range)) = self.listed(step, context.id)
        {
            let ancestors = self.tree.ancestors(context.id.node).filter(|_| step.axis == Axis::Preceding);
            return range.len() - ancestors.filter(|node| list.binary_search(node).is_ok()).count();
        }
        self.nodes(expr, context).len()
    }

    pub(super) fn steps(&self, steps: &'a [Step], from: &[Id], limit: u32) -> Vec<Id> {
        let Some((first, rest)) = steps.split_first() else { return from.to_vec() };
        let (mut current, mut next) = (Vec::new(), Vec::new());
        self.step(first, from, limit, &mut current);
        for step in rest {
            next.clear();
            self.step(step, &current, limit, &mut next);
            std::mem::swap(&mut current, &mut next);
        }
        current
    }

    /// Takes one step from each node, skipping those whose answer another's holds.
    fn step(&self, step: &'a Step, from: &[Id], limit: u32, out: &mut Vec<Id>) {
        let tree = self.tree;
        let mut tidy_at = 2 * tree.len() as usize;
        let mut walk = |&id: &Id| {
            self.step_from(step, id, ALL, limit, out);
            if out.len() > tidy_at {
                tidy(out);
                tidy_at = tidy_at.max(2 * out.len());
            }
        };
        match step.axis {
            _ if from.len() == 1 || !step.ranked.is_empty() => from.iter().for_each(walk),
            Axis::Descendant | Axis::DescendantOrSelf => {
                let mut covered = 0;
                for id in from {
                    if id.node >= covered || id.in_tree().is_none() {
                        walk(id);
                        covered = covered.max(id.end(tree));
                    }
                }
            }
            Axis::FollowingSibling | Axis::PrecedingSibling => {
                let mut parents = HashSet::new();
                let mut is_new = |id: &&Id| id.in_tree().is_some() && parents.insert(id.parent(tree));
                match step.axis {
                    Axis::FollowingSibling => from.iter().filter(&mut is_new).for_each(walk),
                    _ => from.iter().rev().filter(&mut is_new).for_each(walk),
                }
            }
            Axis::Following => from.iter().min_by_key(|id| id.end(tree)).into_iter().for_each(walk),
            Axis::Preceding => from.last().into_iter().for_each(walk),
            _ => from.iter().for_each(walk),
        }
        tidy(out);
    }

    /// Appends one node's answer in the axis's order. It may stop after `wanted` nodes.
    #[inline]
    fn step_from(&self, step: &'a Step, from: Id, wanted: usize, limit: u32, out: &mut Vec<Id>) {
        let start = out.len();
        match step.need {
            _ if step.ranked.is_empty() => return self.along(step, from, wanted, limit, out),
            Need::First(0) => {}
            Need::First(count) => self.along(step, from, count, limit, out),
            Need::Last | Need::All => self.along(step, from, ALL, NO_LIMIT, out),
        }
        self.filter(&step.ranked, out, start);
    }

    /// Appends the first `wanted` nodes along the axis that pass the step's test and filters.
    fn along(&self, step: &'a Step, from: Id, wanted: usize, limit: u32, out: &mut Vec<Id>) {
        let (tree, node) = (self.tree, from.node);
        let mut taker = Taker { evaluator: self, step, wanted, out };
        let ancestors = || {
            from.parent(tree)
                .into_iter()
                .flat_map(|parent| [parent].into_iter().chain(tree.ancestors(parent)))
        };
        if matches!(step.axis, Axis::Itself | Axis::AncestorOrSelf | Axis::DescendantOrSelf) {
            match from.in_tree() {
                Some(node) => _ = taker.nodes([node].into_iter()),
                None => taker.parts([from].into_iter().filter(|_| matches!(step.test, Test::Node))),
            }
        }
        match step.axis {
            Axis::Parent => _ = taker.nodes(from.parent(tree).into_iter()),
            Axis::Ancestor | Axis::AncestorOrSelf => _ = taker.nodes(ancestors()),
            Axis::Following | Axis::Preceding => self.sideways(taker, from, limit),
            _ if from.in_tree().is_none() => {}
            Axis::Itself => {}
            Axis::FollowingSibling | Axis::PrecedingSibling => self.sideways(taker, from, limit),
            Axis::Child => _ = taker.nodes(tree.children(node).take_while(|&child| child < limit)),
            Axis::Descendant | Axis::DescendantOrSelf => _ = taker.range(node + 1..tree.end(node).min(limit)),
            Axis::Attribute => match &step.test {
                Test::Name(name, _) if tree.xml.is_none() => {
                    taker.parts(self.attribute(from, name).into_iter())
                }
                test => {
                    let all = tree.attributes_of(node).map(|index| Id::attribute(node, index));
                    taker.parts(all.filter(|&id| self.has_name(test, id)));
                }
            },
            Axis::Namespace if tree.tag(node).is_element() => {
                taker.parts(
                    Id::namespaces(tree, node).into_iter().filter(|&id| self.has_name(&step.test, id)),
                );
            }
            Axis::Namespace => {}
        }
    }

    fn sideways(&self, mut taker: Taker<'a, '_>, from: Id, limit: u32) {
        const CHEAP: usize = 16;
        let (tree, node, step) = (self.tree, from.node, taker.step);
        let not_ancestor = |&other: &u32| step.axis != Axis::Preceding || tree.end(other) <= node;
        if let Some((list, range)) = self.listed(step, from) {
            let found = list[range].iter().copied().filter(not_ancestor).map(Id::from);
            let (from_the_end, count) = match step.need {
                Need::Last => (!step.axis.is_reverse(), 1),
                _ => (step.axis.is_reverse(), taker.wanted),
            };
            return if from_the_end {
                taker.out.extend(found.rev().take(count))
            } else {
                taker.out.extend(found.take(count))
            };
        }
        let visited = match step.axis {
            Axis::FollowingSibling => {
                taker.nodes(tree.later_siblings(node).take_while(|&other| other < limit))
            }
            Axis::PrecedingSibling => taker.nodes(tree.earlier_siblings(node)),
            Axis::Following => taker.range(from.end(tree)..tree.len().min(limit)),
            _ => taker.nodes((0..node).rev().filter(not_ancestor)),
        };
        if visited <= CHEAP {
            return;
        }
        let key @ (_, scope) = self.lateral_key(step, from);
        let spent = match self.lateral.borrow().get(&key) {
            Some(Lateral::Spent(spent)) => spent + visited,
            _ => visited,
        };
        let mut state = Lateral::Spent(spent);
        if spent > (tree.end(scope) - scope) as usize {
            let mut all = Vec::new();
            let mut taker = Taker { evaluator: self, step, wanted: ALL, out: &mut all };
            match step.axis {
                Axis::Following | Axis::Preceding => taker.range(0..tree.len()),
                _ => taker.nodes(tree.children(scope)),
            };
            state = Lateral::Listed(all.iter().map(|id| id.node).collect());
        }
        self.lateral.borrow_mut().insert(key, state);
    }

    fn lateral_key(&self, step: &Step, from: Id) -> (usize, u32) {
        let across = matches!(step.axis, Axis::Following | Axis::Preceding);
        (std::ptr::from_ref(step).addr(), if across { DOCUMENT } else { self.tree.parent(from.node) })
    }

    /// The step's list, if it has been made, and the part of it that lies on the axis's side of `from`.
    fn listed(&self, step: &Step, from: Id) -> Option<(Rc<[u32]>, Range<usize>)> {
        from.in_tree().filter(|&node| node != DOCUMENT)?;
        let memo = self.lateral.borrow();
        let Lateral::Listed(list) = memo.get(&self.lateral_key(step, from))? else { return None };
        let range = match step.axis.is_reverse() {
            true => 0..list.partition_point(|&other| other < from.node),
            false => list.partition_point(|&other| other < from.end(self.tree))..list.len(),
        };
        Some((Rc::clone(list), range))
    }

    #[inline(always)]
    fn passes(&self, test: &Test, node: u32) -> bool {
        let (tree, tag) = (self.tree, self.tree.tag(node));
        match test {
            Test::Name(name, wanted) if tree.xml.is_none() => {
                tag == *wanted && (tag != Tag::OTHER || tree.is_named(tree.entry(node).span, name))
            }
            Test::Kind(kind) => tag == *kind,
            Test::Node => true,
            Test::Any => tag.is_element(),
            Test::Instruction(target) => {
                tag == Tag::INSTRUCTION
                    && target.as_ref().is_none_or(|target| tree.instruction(node).0 == target)
            }
            Test::Name(..) | Test::Prefix(_) => tag.is_element() && self.has_name(test, node.into()),
        }
    }

    /// A prefix that the query does not bind matches that prefix as the document writes it.
    fn has_name(&self, test: &Test, id: Id) -> bool {
        let (prefix, local) = match test {
            Test::Node | Test::Any => return true,
            Test::Kind(_) | Test::Instruction(_) => return false,
            Test::Prefix(prefix) => (&**prefix, None),
            Test::Name(name, _) => (split_name(name).0, Some(split_name(name).1)),
        };
        let name = id.name(self.tree);
        let (own_prefix, own_local) = split_name(&name);
        local.is_none_or(|local| local == own_local)
            && match self.bindings.uri(prefix) {
                Some(uri) => id.namespace(self.tree) == uri,
                None => own_prefix == prefix && (!prefix.is_empty() || id.namespace(self.tree).is_empty()),
            }
    }
}

/// Collects the nodes that pass a step, until it has enough.
struct Taker<'a, 'e> {
    evaluator: &'e Evaluator<'a>,
    step: &'a Step,
    wanted: usize,
    out: &'e mut Vec<Id>,
}

impl Taker<'_, '_> {
    /// Tells whether there are enough now.
    #[inline(always)]
    fn offer(&mut self, id: Id) -> bool {
        if self.wanted > 0
            && self.step.filters.iter().all(|filter| self.evaluator.boolean(filter, Context::of(id)))
        {
            self.out.push(id);
            self.wanted -= 1;
        }
        self.wanted == 0
    }

    /// Takes attributes or namespaces that have passed the test.
    fn parts(&mut self, mut ids: impl Iterator<Item = Id>) {
        ids.any(|id| self.offer(id));
    }

    /// Gives the number of nodes looked at.
    #[inline]
    fn nodes(&mut self, nodes: impl Iterator<Item = u32>) -> usize {
        let mut visited = 0;
        for node in nodes {
            visited += 1;
            if self.evaluator.passes(&self.step.test, node) && self.offer(node.into()) {
                break;
            }
        }
        visited
    }

    /// Gives the number of nodes passed over.
    fn range(&mut self, range: Range<u32>) -> usize {
        let tree = self.evaluator.tree;
        match self.step.test {
            Test::Name(_, tag) if tree.xml.is_none() => self.nodes(tree.tagged(tag, range.clone())),
            Test::Kind(tag) => self.nodes(tree.tagged(tag, range.clone())),
            _ => self.nodes(range.clone()),
        };
        let stopped_at = self.out.last().filter(|_| self.wanted == 0).map_or(range.end, |id| id.node);
        stopped_at.saturating_sub(range.start) as usize
    }
}

/// Puts nodes in document order, each once.
pub(super) fn tidy(nodes: &mut Vec<Id>) {
    if !nodes.is_sorted_by(|a, b| a < b) {
        nodes.sort();
        nodes.dedup();
    }
}
