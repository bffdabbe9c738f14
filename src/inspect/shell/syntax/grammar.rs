//! The structure of a script's skeleton, from tree-sitter-bash.

use std::collections::BTreeMap;
use std::rc::Rc;

use anyhow::{Context, ensure};

use super::{MAX_NESTING, Node, Redirect, Word};

/// Error recovery is not linear, so a script may hold only so many commands and operators.
const MAX_SKELETON_BYTES: usize = 128 * 1024;

/// A script with the letter `c` in place of everything but its operators and reserved words.
#[derive(Default)]
pub struct Skeleton {
    text: String,
    /// What each `c` stands for, by its offset.
    lifted: BTreeMap<usize, Lifted>,
    /// The redirections of each compound command, by the offset of its end.
    redirects: BTreeMap<usize, Vec<Redirect>>,
    /// The last token ends a command, so a line end here separates.
    complete: bool,
    has_stray_word: bool,
}

pub enum Lifted {
    Node(Node),
    /// The head of a `for`, which stands as the condition of a `while`.
    Loop(String, Vec<Word>),
    FunctionName(String),
}

impl Skeleton {
    /// Adds a token after which a command has to follow.
    pub fn open(&mut self, token: &str) {
        self.text.extend([" ", token]);
        self.complete = false;
    }

    /// Adds the token that ends a compound command.
    pub fn close(&mut self, token: &str, redirects: Vec<Redirect>) {
        self.open(token);
        self.complete = true;
        if !redirects.is_empty() {
            self.redirects.insert(self.text.len(), redirects);
        }
    }

    pub fn lift(&mut self, lifted: Lifted) {
        self.lifted.insert(self.text.len() + 1, lifted);
        self.close("c", Vec::new());
    }

    pub fn separate(&mut self) {
        if self.complete {
            self.open(";");
        }
    }

    /// The tree, and whether the skeleton was well formed. No command is lost either way.
    pub fn into_tree(mut self, depth: usize) -> anyhow::Result<(Node, bool)> {
        ensure!(self.text.len() <= MAX_SKELETON_BYTES, "the command has too many parts to be checked");
        let mut parser = tree_sitter::Parser::new();
        parser.set_language(&tree_sitter_bash::LANGUAGE.into())?;
        let tree = parser.parse(&self.text, None).context("the shell parser gave up")?;
        let ok = !tree.root_node().has_error();
        let mut nodes = if ok { self.children(tree.root_node(), depth)? } else { Vec::new() };
        let ok = ok && !self.has_stray_word && self.lifted.is_empty() && self.redirects.is_empty();

        let mut last = 0;
        for (offset, lifted) in self.lifted {
            let node = match lifted {
                Lifted::Node(node) => node,
                Lifted::Loop(variable, values) => Node::For { variable, values, body: Node::Words(Vec::new()).into() },
                Lifted::FunctionName(_) => continue,
            };
            let piped = self.text.get(last..offset).is_some_and(|between| between.split(' ').any(|it| it == "|"));
            match nodes.last_mut() {
                Some(Node::Pipeline(stages)) if piped => stages.push(node),
                Some(first) if piped => {
                    let first_stage = std::mem::replace(first, Node::Words(Vec::new()));
                    *first = Node::Pipeline(vec![first_stage, node]);
                }
                _ => nodes.push(node),
            }
            last = offset;
        }
        nodes.extend(self.redirects.into_values().map(|it| Node::Redirected(Node::Words(Vec::new()).into(), it)));
        Ok((Node::Sequence(nodes), ok))
    }

    /// The statements under a node, in order. A long `&&` list is a deep tree, so this does not recurse for one.
    fn children(&mut self, parent: tree_sitter::Node, depth: usize) -> anyhow::Result<Vec<Node>> {
        ensure!(depth < MAX_NESTING, "the command nests more than {MAX_NESTING} levels deep");
        let mut nodes = Vec::new();
        let mut pending = vec![parent];
        while let Some(node) = pending.pop() {
            match node.kind() {
                "pipeline"
                | "subshell"
                | "function_definition"
                | "while_statement"
                | "compound_statement"
                | "if_statement"
                | "case_statement"
                    if node != parent =>
                {
                    nodes.push(self.compound(node, depth + 1)?);
                }
                "word" | "extglob_pattern" => {
                    // The grammar takes a stray `fi` or `}` for a command's name.
                    let text = self.text.get(node.byte_range()).unwrap_or_default();
                    self.has_stray_word |= text.trim() != "c";
                    if let Some(Lifted::Node(lifted)) =
                        self.lifted.remove(&(node.start_byte() + text.find('c').unwrap_or(0)))
                    {
                        nodes.push(lifted);
                    }
                }
                _ => pending.extend(node.named_children(&mut node.walk()).collect::<Vec<_>>().into_iter().rev()),
            }
        }
        Ok(nodes)
    }

    fn compound(&mut self, node: tree_sitter::Node, depth: usize) -> anyhow::Result<Node> {
        let head = match node.kind() {
            "function_definition" | "while_statement" => node.named_child(0).map(|head| head.start_byte()),
            _ => None,
        };
        let head = head.filter(|at| !matches!(self.lifted.get(at), Some(Lifted::Node(_))));
        let head = head.filter(|_| node.named_child(0).is_some_and(|head| matches!(head.kind(), "word" | "command")));
        let head = head.and_then(|at| self.lifted.remove(&at));
        // Inner nodes go first, so that redirections fall to the compound command and not to what ends with it.
        let children = self.children(node, depth)?;
        let built = match (node.kind(), head) {
            ("pipeline", _) => Node::Pipeline(children),
            ("subshell", _) => Node::Subshell(Node::Sequence(children).into()),
            (_, Some(Lifted::FunctionName(name))) => Node::Function { name, body: Rc::new(Node::Sequence(children)) },
            (_, Some(Lifted::Loop(variable, values))) => {
                Node::For { variable, values, body: Node::Sequence(children).into() }
            }
            _ => Node::Sequence(children),
        };
        Ok(match self.redirects.remove(&node.end_byte()) {
            Some(redirects) => Node::Redirected(built.into(), redirects),
            None => built,
        })
    }
}
