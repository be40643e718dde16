//! One packing of each weight for all its readers, so that it is stored once.

use crate::{
    DType, Dim, Dot, Expr, Node, Panels, Tensor, Var,
    analysis::dot::{Field, is_nibble, nibble, unflipped},
    graph::Graph,
    passes::rewriter::rewrite_maps,
    tuning::SMALL_WEIGHT,
};
use rustc_hash::FxHashMap;

#[derive(Default)]
pub struct Packings {
    /// For the weights that a factor reads and the instruction that multiplies them, the columns of their panels.
    widths: FxHashMap<(Vec<Tensor>, Option<Dot>), usize>,
    /// For a large weight, its element as a load from its panels, in its own axes.
    elements: FxHashMap<Tensor, Expr>,
}

impl Packings {
    /// The width in which the weights of `factor` have been packed before, or else that of `wanted`.
    pub fn width(&mut self, factor: Expr, wanted: Panels) -> usize {
        let weights = factor.sources().collect();
        *self.widths.entry((weights, wanted.dot)).or_insert(wanted.columns)
    }

    /// Notes that `packed` is the same as `factor`.
    pub fn note(&mut self, factor: Expr, packed: Expr) {
        match (factor.node(), packed.node()) {
            (Node::Load(weight, index), Node::Load(panels, _)) if panels.is_constant() => {
                self.note_element(weight, &index, packed)
            }
            _ if let Some(Node::Load(weight, index)) = unflipped(factor).map(Expr::node) => {
                self.note_element(weight, &index, packed.cast(DType::U8) ^ 128)
            }
            _ if is_nibble(factor) => {
                let fields = |code: Expr| nibble(code).into_iter().flat_map(|(low, high)| [Some(low), high]).flatten();
                fields(factor)
                    .zip(fields(packed))
                    .for_each(|(field, packed)| _ = self.note_fields(field, packed.value));
            }
            (_, Node::Load(decoded, index)) if decoded.body().is_some() => {
                self.note_narrow(factor, decoded.inlined_at(&index))
            }
            _ => self.note_narrow(factor, packed),
        }
    }

    /// Notes that the `f32` formula `rounded` may stand for `factor`.
    pub fn note_rounded(&mut self, factor: Expr, rounded: Expr) {
        if let Node::Load(weight, index) = factor.without_cast().node() {
            self.note_element(weight, &index, rounded.cast(weight.dtype()));
        }
    }

    /// Likewise for a factor that decodes narrow weights, which `packed` reads from panels of their own type.
    fn note_narrow(&mut self, factor: Expr, packed: Expr) {
        if let (Node::Load(weight, index), Node::Cast(_)) = (factor.node(), packed.node()) {
            return self.note_element(weight, &index, packed);
        }
        let loads = factor.loads();
        let indices_of = |tensor: Tensor| Vec::from_iter(loads.iter().filter(|(source, _)| *source == tensor));
        for (panels, place) in packed.loads() {
            if panels.is_constant()
                && indices_of(panels).is_empty()
                && let Some(Node::Load(weight, _)) = panels.body().map(Expr::node)
                && let [(_, index)] = indices_of(weight)[..]
            {
                self.note_element(weight, index, Expr::load(panels, place));
            }
        }
    }

    /// Likewise for a field of which several make each byte of a weight, the lowest first.
    fn note_fields(&mut self, field: Field, packed: Expr) -> Option<()> {
        let [(weight, index)] = &field.value.loads()[..] else { return None };
        let bits = i64::from(field.bits);
        let per_byte = 8 / bits;
        let step = index.last()?.vars().iter().find(|&var| index[index.len() - 1].stride(var).is_none())?;
        let first = Dim::from(Var::index("k", step.extent().exact_quotient(per_byte.into())?)) * per_byte;
        let part = |formula: Expr, position: i64| formula.substitute(&[(step, first + position)]);
        let index = Vec::from_iter(index.iter().map(|at| at.substitute(&[(step, first)])));
        let byte = weight.stored_at(index.clone()).cast(DType::I32);
        let is_in_order = (0..per_byte).all(|at| part(field.value, at) == byte.field(at * bits, bits));
        let joined = (1..per_byte).fold(part(packed, 0), |joined, at| joined | (part(packed, at) << (at * bits)));
        (weight.dtype() == DType::U8 && is_in_order).then(|| self.note_element(*weight, &index, joined.cast(DType::U8)))
    }

    /// Notes that `packed` is the element of `weight` at `index`, if that index visits every element once.
    fn note_element(&mut self, weight: Tensor, index: &[Dim], packed: Expr) {
        let mut place: Vec<(Var, Dim)> = Vec::new();
        for (at, axis) in index.iter().zip(weight.axes()).filter(|(_, axis)| !axis.extent().is(1)) {
            let var = at.as_var().filter(|var| var.is_index());
            match var.filter(|var| var.extent() == axis.extent() && place.iter().all(|(used, _)| used != var)) {
                Some(var) => place.push((var, axis.into())),
                None => return,
            }
        }
        // A small weight may be kept in its own order too, which its other readers find faster.
        if weight.estimated_bytes() > SMALL_WEIGHT {
            self.elements.entry(weight).or_insert(packed.substitute(&place));
        }
    }

    /// `graph`, in which equal constants are one tensor, and a weight that has been packed is read only from its
    /// panels, as a tied embedding is by its gather.
    pub fn shared_with_all_readers(&self, graph: Graph) -> Graph {
        rewrite_maps(&graph, |tensor, body, output| {
            // Register tiles rely on the order that their factors have been given.
            let factors = body.contraction().map(|contraction| Expr::from(contraction).loads()).unwrap_or_default();
            let body = body.rewrite_loads(|source, index| {
                self.element_in_panels(source, index).filter(|_| factors.iter().all(|(factor, _)| *factor != source))
            });
            let body = body.rewrite_loads(|source, index| {
                source.is_constant().then(|| Expr::load(output.deduplicated(source), index.to_vec()))
            });
            output.keep(tensor, body)
        })
    }

    fn element_in_panels(&self, weight: Tensor, index: &[Dim]) -> Option<Expr> {
        let Some(element) = self.elements.get(&weight) else {
            // A gather may have been given a transposed copy before the weight was packed.
            let is_copy =
                weight.is_constant() && weight.body().is_some_and(|body| matches!(body.node(), Node::Load(..)));
            let Node::Load(source, index) = is_copy.then(|| weight.inlined_at(index))?.node() else { return None };
            return self.element_in_panels(source, &index);
        };
        Some(element.substitute(&weight.axes_at(index)))
    }
}
