use crate::compile::graph::Graph;
pub(super) fn fuse(_graph: &mut Graph<'_>) {}
