//! Decides which calls run together, and in what order. It sees numbers only, never tensors.
//!
//! Ops are first put in stages, so that an op starts only when every op that feeds it, and that it does not feed
//! in turn, has finished. A classifier on every node of a tree therefore runs once. Within a stage, the next batch
//! is the one that holds the call with the longest chain still behind it, with every call that can join it.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

/// Calls, and what each must wait for. They are numbered from 0 in the order added.
#[derive(Default)]
pub struct Graph {
    ops: Vec<usize>,
    groups: Vec<usize>,
    /// `(earlier, later)`, in rising order of `later`.
    needs: Vec<(usize, usize)>,
}

/// For each of some numbered things, a list of others.
struct Lists {
    starts: Vec<usize>,
    items: Vec<usize>,
}

impl Lists {
    fn new(count: usize, pairs: impl Iterator<Item = (usize, usize)> + Clone) -> Lists {
        let mut starts = vec![0; count + 2];
        pairs.clone().for_each(|(owner, _)| starts[owner + 2] += 1);
        (2..starts.len()).for_each(|at| starts[at] += starts[at - 1]);
        let mut items = vec![0; starts[count + 1]];
        for (owner, item) in pairs {
            items[starts[owner + 1]] = item;
            starts[owner + 1] += 1;
        }
        Lists { starts, items }
    }

    fn of(&self, owner: usize) -> &[usize] {
        &self.items[self.starts[owner]..self.starts[owner + 1]]
    }
}

impl Graph {
    /// Adds a call of `op` that `needs` earlier calls. It can share a batch with the calls of its `group`, which
    /// are all of one op.
    pub fn add(&mut self, op: usize, group: usize, needs: impl Iterator<Item = usize>) {
        let call = self.ops.len();
        self.ops.push(op);
        self.groups.push(group);
        self.needs.extend(needs.map(|earlier| (earlier, call)));
    }

    /// Every call, in batches that can run in this order.
    pub fn batches(&self) -> Vec<Vec<usize>> {
        let (calls, stages) = (self.ops.len(), self.stages());
        let stage = |call: usize| stages[self.ops[call]];
        let (mut waits, mut chain) = (vec![0usize; calls], vec![0usize; calls]);
        for &(earlier, later) in self.needs.iter().rev() {
            waits[later] += 1;
            if stage(earlier) == stage(later) {
                chain[earlier] = chain[earlier].max(chain[later] + 1);
            }
        }
        let users = Lists::new(calls, self.needs.iter().copied());
        let mut agenda = Agenda::new(count(&self.groups));
        let offer = |agenda: &mut Agenda, call| {
            agenda.offer(self.groups[call], call, (Reverse(stage(call)), chain[call]))
        };
        (0..calls).filter(|&call| waits[call] == 0).for_each(|call| offer(&mut agenda, call));
        let mut batches = Vec::new();
        while let Some(batch) = agenda.take() {
            for &user in batch.iter().flat_map(|&call| users.of(call)) {
                waits[user] -= 1;
                if waits[user] == 0 {
                    offer(&mut agenda, user);
                }
            }
            batches.push(batch);
        }
        batches
    }

    /// A stage for each op: equal for ops that feed each other, and otherwise rising along the flow of data.
    /// These are strongly connected components, by Kosaraju's two searches.
    fn stages(&self) -> Vec<usize> {
        let ops = count(&self.ops);
        let feeds = self
            .needs
            .iter()
            .map(|&(earlier, later)| (self.ops[earlier], self.ops[later]))
            .filter(|(a, b)| a != b);
        let (forward, backward) =
            (Lists::new(ops, feeds.clone()), Lists::new(ops, feeds.map(|(a, b)| (b, a))));
        let (mut finished, mut seen) = (Vec::new(), vec![false; ops]);
        (0..ops).for_each(|op| search(&forward, op, &mut seen, |op| finished.push(op)));
        let mut stages = vec![0; ops];
        seen.fill(false);
        for (stage, &op) in finished.iter().rev().enumerate() {
            search(&backward, op, &mut seen, |op| stages[op] = stage);
        }
        stages
    }
}

fn count(numbers: &[usize]) -> usize {
    numbers.iter().max().map_or(0, |last| last + 1)
}

/// Calls `finish` on all that `start` leads to and that is not yet `seen`, each after those that it leads to.
fn search(edges: &Lists, start: usize, seen: &mut [bool], mut finish: impl FnMut(usize)) {
    let mut path = Vec::new();
    let mut next = Some(start);
    loop {
        match next {
            Some(node) if !std::mem::replace(&mut seen[node], true) => {
                path.push((node, edges.of(node).iter()))
            }
            Some(_) => {}
            None => path.pop().into_iter().for_each(|(node, _)| finish(node)),
        }
        let Some((_, rest)) = path.last_mut() else { return };
        next = rest.next().copied();
    }
}

type Urgency = (Reverse<usize>, usize);

/// The calls that could run now, by group.
struct Agenda {
    ready: Vec<Vec<usize>>,
    /// That of each group's most urgent ready call. An entry of `queue` that differs is out of date.
    urgency: Vec<Option<Urgency>>,
    queue: BinaryHeap<(Urgency, Reverse<usize>)>,
}

impl Agenda {
    fn new(groups: usize) -> Agenda {
        Agenda { ready: vec![Vec::new(); groups], urgency: vec![None; groups], queue: BinaryHeap::new() }
    }

    fn offer(&mut self, group: usize, call: usize, urgency: Urgency) {
        self.ready[group].push(call);
        if Some(urgency) > self.urgency[group] {
            self.urgency[group] = Some(urgency);
            self.queue.push((urgency, Reverse(group)));
        }
    }

    /// All ready calls of the most urgent group.
    fn take(&mut self) -> Option<Vec<usize>> {
        loop {
            let (urgency, Reverse(group)) = self.queue.pop()?;
            if self.urgency[group].take_if(|current| *current == urgency).is_some() {
                let mut batch = std::mem::take(&mut self.ready[group]);
                batch.sort_unstable();
                return Some(batch);
            }
        }
    }
}
