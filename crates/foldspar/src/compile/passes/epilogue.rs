//! Gives a matrix product or a convolution the elementwise work that follows it: a folded batch norm, a residual, an
//! activation.

use foldspar_core::op::{Binary, Fused, Map, Op, Step, Unary};

use super::{Operand, bind, interned, operands};
use crate::compile::graph::{Graph, Node, Value};
use crate::{DType, Shape};

pub(super) fn fuse(graph: &mut Graph<'_>) {
    let (readers, steady) = (graph.readers(), graph.steady_buffers());
    let mut nodes: Vec<Option<Node>> = Vec::new();
    let mut writers = vec![None; graph.buffers.len()];
    for (at, node) in std::mem::take(&mut graph.nodes).into_iter().enumerate() {
        let Some(mut consumer) = Consumer::of(&node).filter(|map| !steady[map.output.buffer]) else {
            writers[node.outputs[0].buffer] = Some(nodes.len());
            nodes.push(Some(node));
            continue;
        };
        // A product moves to the place of its only reader, where the other operands exist.
        let mut products = Vec::<Product>::new();
        for input in node.inputs.iter().filter(|input| readers[input.buffer] == [at] && !steady[input.buffer])
        {
            // One that has become the scale or the shift of another must come before that.
            if products
                .iter()
                .flat_map(|product| &product.node.inputs)
                .any(|read| read.buffer == input.buffer)
            {
                continue;
            }
            let Some(writer) = writers[input.buffer].map(|writer: usize| &mut nodes[writer]) else {
                continue;
            };
            if let Some(mut product) = writer.as_ref().and_then(|writer| consumer.product(writer)) {
                consumer.give_scale_and_shift(&mut product);
                products.push(product);
                *writer = None;
            }
        }
        let is_absorbed = products.last_mut().is_some_and(|last| consumer.give_all(last));
        let rest =
            if products.is_empty() { Some(node) } else { (!is_absorbed).then(|| consumer.into_node()) };
        nodes.extend(products.into_iter().map(Product::into_node).chain(rest).map(Some));
    }
    graph.nodes = nodes.into_iter().flatten().collect();
}

/// A product that is gaining an epilogue.
struct Product {
    node: Node,
    fused: Fused,
    /// Its result as a matrix.
    matrix: Shape,
    /// The operand of the consumer that it is.
    slot: u16,
}

impl Product {
    fn into_node(self) -> Node {
        let is_plain = self.fused == Fused::new(self.node.op.clone(), self.fused.factors);
        if is_plain { self.node } else { Node { op: Op::Fused(Box::new(self.fused)), ..self.node } }
    }
}

/// A map of f32 with one result, from whose start steps are being taken.
struct Consumer {
    name: &'static str,
    map: Map,
    operands: Vec<Operand>,
    /// Those that were taken stay, but nothing reads them.
    steps: Vec<Step>,
    result: u16,
    output: Value,
}

impl Consumer {
    fn of(node: &Node) -> Option<Consumer> {
        let (Op::Map(map), [output]) = (&node.op, &node.outputs[..]) else { return None };
        ([map.compute, output.dtype] == [DType::F32; 2]).then(|| Consumer {
            name: node.name,
            map: map.clone(),
            operands: operands(map, &node.inputs),
            steps: map.program.steps().to_vec(),
            result: map.program.results()[0],
            output: output.clone(),
        })
    }

    /// `node`, if it is a product whose result this reads once, in the order of its own output.
    fn product(&self, node: &Node) -> Option<Product> {
        let result = &node.outputs[0];
        let matrix = Fused::matrix(&node.op, &result.layout).filter(|_| result.dtype == DType::F32)?.shape;
        let mut reads = (0..).zip(&self.operands).filter_map(|(slot, operand)| match operand {
            Operand::Tensor(value) if value.buffer == result.buffer => Some((slot, value)),
            _ => None,
        });
        let (slot, read) = reads.next()?;
        let fits =
            reads.next().is_none() && read.is_same_view(&self.output) && read.bytes() == result.bytes();
        fits.then(|| Product {
            node: node.clone(),
            fused: Fused::new(node.op.clone(), node.inputs.len()),
            matrix,
            slot,
        })
    }

    /// An operand in the rows and columns of `product`'s matrix.
    fn as_matrix(&self, value: &Value, product: &Product) -> Option<Value> {
        let output = &self.output.layout;
        let layout = value.layout.expand(&output.shape)?.permute(&output.order()).reshape(&product.matrix)?;
        (product.matrix[1] == 1 || matches!(layout.strides[1], 0 | 1)).then_some(Value { layout, ..*value })
    }

    /// The tensor that step `value` reads, as a matrix of f32 whose rows have no gaps.
    fn rows(&self, value: u16, product: &Product) -> Option<Value> {
        let Operand::Tensor(tensor) = self.operands.get(usize::from(value))? else { return None };
        let matrix = self.as_matrix(tensor, product).filter(|_| tensor.dtype == DType::F32)?;
        (product.matrix[1] == 1 || matrix.layout.strides[1] == 1).then_some(matrix)
    }

    fn number(&self, value: u16) -> Option<f32> {
        let number = match (self.steps[usize::from(value)], self.operands.get(usize::from(value))) {
            (Step::Constant(number), _) => number as f32,
            (_, Some(Operand::Number(number))) => number.to(),
            _ => return None,
        };
        (!number.is_nan()).then_some(number)
    }

    /// The step that reads `value`, if that is its only use.
    fn sole_reader(&self, value: u16) -> Option<u16> {
        let (mut is_needed, mut readers) = (vec![false; self.steps.len()], Vec::new());
        is_needed[usize::from(self.result)] = true;
        for at in (0..self.steps.len()).rev() {
            if is_needed[at] {
                self.steps[at].map_values(|read| {
                    is_needed[usize::from(read)] = true;
                    readers.extend((read == value).then_some(at as u16));
                    read
                });
            }
        }
        readers.pop().filter(|_| readers.is_empty())
    }

    /// The step that is the only use of `value`, if it is `op`, and its other argument.
    fn next(&self, value: u16, op: Binary) -> Option<(u16, u16)> {
        let step = self.sole_reader(value)?;
        match self.steps[usize::from(step)] {
            Step::Binary(found, a, b) if found == op => Some((step, if a == value { b } else { a })),
            _ => None,
        }
    }

    /// Notes that `product` now gives the value of `step`.
    fn take(&mut self, step: u16, product: &Product) {
        let replace = |value: u16| if value == step { product.slot } else { value };
        self.steps.iter_mut().for_each(|each| *each = each.map_values(replace));
        self.result = replace(self.result);
    }

    fn give_scale_and_shift(&mut self, product: &mut Product) -> Option<()> {
        let (scaled, scale) = self.next(product.slot, Binary::Mul)?;
        let (shifted, shift) = self.next(scaled, Binary::Add)?;
        let row = |value| {
            self.rows(value, product).filter(|row| product.matrix[0] == 1 || row.layout.strides[0] == 0)
        };
        let rows = [row(scale)?, row(shift)?];
        product.node.inputs.extend(rows);
        product.fused.is_scaled = true;
        self.take(shifted, product);
        Some(())
    }

    fn give_residual(&mut self, product: &mut Product) -> Option<()> {
        let (sum, residual) = self.next(product.slot, Binary::Add)?;
        let residual = self.rows(residual, product)?;
        product.node.inputs.push(residual);
        product.fused.has_residual = true;
        self.take(sum, product);
        Some(())
    }

    fn give_bounds(&mut self, product: &mut Product) {
        let mut bounds = [f32::NEG_INFINITY, f32::INFINITY];
        for (side, op) in [Binary::Max, Binary::Min].into_iter().enumerate() {
            let is_relu = |step: &u16| {
                side == 0 && matches!(self.steps[usize::from(*step)], Step::Unary(Unary::Relu, _))
            };
            let relu = self.sole_reader(product.slot).filter(is_relu).map(|step| (step, 0.0));
            let bound =
                || self.next(product.slot, op).and_then(|(step, bound)| Some((step, self.number(bound)?)));
            if let Some((step, bound)) = relu.or_else(bound) {
                bounds[side] = bound;
                product.fused.bounds = Some(bounds);
                self.take(step, product);
            }
        }
    }

    /// Gives `product` all that it can take, and says whether nothing is left.
    fn give_all(&mut self, product: &mut Product) -> bool {
        self.give_residual(product);
        self.give_bounds(product);
        if self.result != product.slot {
            let as_matrix = |operand: &Operand| match operand {
                Operand::Tensor(value) => self.as_matrix(value, product).map(Operand::Tensor),
                number => Some(number.clone()),
            };
            let Some(operands) = self.operands.iter().map(as_matrix).collect::<Option<Vec<_>>>() else {
                return false;
            };
            let before = &operands[..usize::from(product.slot)];
            let position = before.iter().filter(|operand| matches!(operand, Operand::Tensor(_))).count();
            let (map, mut inputs) = self.rest(operands);
            inputs.remove(position);
            product.node.inputs.extend(inputs);
            product.fused.map = Some((map, position));
        }
        product.node.outputs[0].buffer = self.output.buffer;
        true
    }

    /// The steps that are left, as a map of `operands`, and its inputs.
    fn rest(&self, operands: Vec<Operand>) -> (Map, Vec<Value>) {
        let mut map = Map { program: interned(self.steps.clone(), vec![self.result]), ..self.map.clone() };
        let inputs = bind(&mut map, operands);
        (map, inputs)
    }

    fn into_node(self) -> Node {
        let (map, inputs) = self.rest(self.operands.clone());
        Node { name: self.name, op: Op::Map(map), inputs, outputs: vec![self.output] }
    }
}
