//! Binary trees with a label at every node.

/// A node's content. Children are positions in the same tree.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Content {
    Word(usize),
    Children(usize, usize),
}

/// Nodes with children before their parent, so that no walk needs recursion. The last is the root.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tree {
    pub nodes: Vec<Content>,
    pub labels: Vec<i64>,
}

impl Tree {
    /// Adds a node and returns its position.
    pub fn push(&mut self, content: Content, label: i64) -> usize {
        self.nodes.push(content);
        self.labels.push(label);
        self.nodes.len() - 1
    }
}

/// Trees to train on and trees to judge by.
pub struct Corpus {
    pub train: Vec<Tree>,
    pub dev: Vec<Tree>,
    pub words: usize,
    pub classes: usize,
}
