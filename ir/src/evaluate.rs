//! Computes constant tensors at compile time, a batch of elements at a time.
//!
//! The innermost axes form a batch whose lanes are evaluated together. An integer expression is then
//! a number, from the outer axes, plus a list of lane offsets that is computed once for all batches.

use crate::{
    Binary, Contraction, DType, Definition, Dim, Expr, Node, Tensor, Var,
    dim::{Atom, Term},
    scalar::{self, Bits},
    walk::post_order,
};
use bytes::Bytes;
use rustc_hash::FxHashMap;
use std::rc::Rc;

/// The lanes in a batch, so that a few lists of them fit the first-level cache.
const BATCH: i64 = 1024;
/// The most work, in elements times reduction steps, that a question about a single value may cause.
const MOST_EAGER_WORK: f64 = (1 << 20) as f64;
/// How many tensors deep such a question is followed.
const MOST_EAGER_DEPTH: usize = 512;

/// Fails with the message of a lookup that is out of range.
type Result<T> = std::result::Result<T, Rc<str>>;

#[derive(Default)]
pub struct Evaluator {
    tensors: FxHashMap<Tensor, Bytes>,
    simplified: FxHashMap<Expr, Expr>,
    depth: usize,
}

/// The number of times that the innermost part of `formula` is evaluated.
pub(crate) fn steps(formula: Expr) -> f64 {
    let trips = |expr: &Expr| match expr.as_reduction() {
        Some((_, vars, body)) => {
            vars.iter().map(|var| var.extent().estimate().max(1) as f64).product::<f64>() * steps(body)
        }
        None => 1.0,
    };
    formula.nodes().iter().map(trips).fold(1.0, f64::max)
}

impl Tensor {
    /// As [`Evaluator::tensor`], which keeps nothing for later.
    pub(crate) fn evaluated(self) -> Result<Bytes> {
        Evaluator::default().tensor(self)
    }
}

impl Evaluator {
    /// See [`crate::graph::GraphBuilder::simplified`]. Loads that lead to run-time data stay as they are.
    pub fn simplified(&mut self, value: Expr) -> Expr {
        if let Some(&known) = self.simplified.get(&value) {
            return known;
        }
        if self.depth > MOST_EAGER_DEPTH {
            return value;
        }
        self.depth += 1;
        let result = match value.node() {
            Node::Load(tensor, index)
                if matches!(tensor.definition(), Definition::Map(_)) && !index.iter().any(|at| at.has_index()) =>
            {
                let element = self.simplified(tensor.inlined_at(&index));
                if element.loads().is_empty() { element } else { value }
            }
            Node::Reduce(op, vars, body) if vars[0].extent().constant().is_some() && steps(value) <= 64.0 => {
                let term = |at: i64| body.substitute(&[(vars[0], at.into())]).reduced(op, vars[1..].to_vec());
                let terms: Vec<Expr> = (0..vars[0].extent().estimate()).map(|at| self.simplified(term(at))).collect();
                terms.into_iter().reduce(|a, b| a.binary(op, b)).filter(|all| all.loads().is_empty()).unwrap_or(value)
            }
            Node::Contraction(contraction) => self.simplified(contraction.as_sum()),
            Node::Reduce(..) => self.small_constant(value).unwrap_or(value),
            Node::Lookup { var, position, fault, body } => {
                match self.simplified(position).looked_up(var, fault, body) {
                    resolved if matches!(resolved.node(), Node::Lookup { var: same, .. } if same == var) => resolved,
                    resolved => self.simplified(resolved),
                }
            }
            _ => value.rebuilt(|operand| self.simplified(operand), |dim| dim),
        };
        self.depth -= 1;
        self.simplified.insert(value, result);
        result
    }

    fn small_constant(&mut self, value: Expr) -> Option<Expr> {
        let scalar = Tensor::new(value.dtype(), &[], Definition::Map(value), Rc::new([]));
        let data = value.vars().is_empty().then(|| self.if_cheap(scalar))??;
        Some(Expr::constant(value.dtype(), scalar::read(value.dtype(), &data, 0)))
    }

    /// The elements of a tensor that is constant and takes little work.
    pub fn if_cheap(&mut self, tensor: Tensor) -> Option<Bytes> {
        (tensor.is_constant() && self.work(tensor) <= MOST_EAGER_WORK).then(|| self.tensor(tensor).ok())?
    }

    /// The maps that must be computed for `tensor`, itself included, in order.
    fn pending(&self, tensor: Tensor) -> Vec<Tensor> {
        let is_pending = |map: &Tensor| map.body().is_some() && !self.tensors.contains_key(map);
        let sources = |map: Tensor| map.body().into_iter().flat_map(Expr::sources).filter(is_pending);
        post_order(Some(tensor).filter(is_pending), sources)
    }

    fn work(&self, tensor: Tensor) -> f64 {
        self.pending(tensor).iter().map(|map| map.estimated_count() * map.body().map_or(0.0, steps)).sum()
    }

    /// The elements of a constant tensor, little-endian and in row-major order.
    pub fn tensor(&mut self, tensor: Tensor) -> Result<Bytes> {
        for map in self.pending(tensor) {
            let data = self.compute(map)?;
            self.tensors.insert(map, data);
        }
        Ok(self.data(tensor))
    }

    fn data(&self, tensor: Tensor) -> Bytes {
        if let Definition::Data(data) = tensor.definition() { data } else { self.tensors[&tensor].clone() }
    }

    fn compute(&self, tensor: Tensor) -> Result<Bytes> {
        let mut body = tensor.formula();
        let mut outer = tensor.axes();
        let width = tensor.dtype().bytes();
        let mut data = Vec::new();
        data.try_reserve_exact(tensor.count().estimate() as usize * width)
            .map_err(|_| format!("there is not enough memory to compute a constant {tensor}"))?;
        if tensor.count().is(0) {
            return Ok(data.into());
        }
        // The batch is the innermost axes, and the largest piece of the next that divides it.
        let mut inner = Vec::new();
        let mut lanes = 1;
        while let Some(var) = outer.pop() {
            let extent = var.extent().estimate();
            let piece = (1..=extent.min(BATCH / lanes)).rfind(|piece| extent % piece == 0).unwrap_or(1);
            let piece = if lanes * piece < BATCH / 64 { extent } else { piece };
            let [high, low] = [extent / piece, piece].map(|extent| Var::index("batch", extent));
            body = body.substitute(&[(var, Dim::from(high) * piece + low)]);
            inner.push((low, lanes));
            lanes *= piece;
            if piece < extent {
                outer.push(high);
                break;
            }
        }
        let counted = |&(var, span): &(Var, i64)| {
            let extent = var.extent().estimate();
            (var, (0..lanes).map(|lane| lane / span % extent).collect())
        };
        Batch::new(self, lanes as usize, inner.iter().map(counted).collect()).for_each(&outer, &mut |batch| {
            let values = batch.value(body, None, &mut FxHashMap::default())?;
            // With a known width, this loop is vectorized.
            match width {
                4 => data.extend(values.iter().flat_map(|&bits| (bits as u32).to_le_bytes())),
                _ => values.iter().for_each(|bits| data.extend_from_slice(&bits.to_le_bytes()[..width])),
            }
            Ok(())
        })?;
        Ok(data.into())
    }
}

pub(crate) type List = Rc<[i64]>;
type Values = Rc<[Bits]>;

/// The values of an integer formula that loads nothing, where each of its variables has a list of `count` values.
pub(crate) fn at_samples(formula: Expr, count: usize, lists: &[(Var, List)]) -> List {
    let values =
        Batch::new(&Evaluator::default(), count, lists.to_vec()).value(formula, None, &mut FxHashMap::default());
    values.expect("only a lookup can fail").iter().map(|&bits| bits as i64).collect()
}

struct Batch<'a> {
    evaluator: &'a Evaluator,
    lanes: usize,
    /// Indices that are the same in all lanes, and those that differ.
    numbers: Vec<(Var, i64)>,
    lists: Vec<(Var, List)>,
    /// The batch's own axes, and for each expression `(its part in them alone, the rest)`.
    fixed_vars: Vec<Var>,
    fixed: FxHashMap<Dim, (List, Dim)>,
    /// The row-major position of each load.
    offsets: FxHashMap<Expr, Dim>,
}

impl<'a> Batch<'a> {
    fn new(evaluator: &'a Evaluator, lanes: usize, lists: Vec<(Var, List)>) -> Self {
        let fixed_vars = lists.iter().map(|&(var, _)| var).collect();
        let (fixed, offsets) = Default::default();
        Self { evaluator, lanes, numbers: Vec::new(), lists, fixed_vars, fixed, offsets }
    }

    fn for_each(&mut self, vars: &[Var], visit: &mut dyn FnMut(&mut Self) -> Result<()>) -> Result<()> {
        let Some((&var, inner)) = vars.split_first() else { return visit(self) };
        // An extent that comes from a lookup differs between lanes; those past theirs are masked.
        let extent = var.extent().constant().unwrap_or_else(|| {
            let (base, list) = self.integer(var.extent());
            base + list.iter().max().unwrap_or(&0)
        });
        for at in 0..extent {
            self.numbers.push((var, at));
            let result = self.for_each(inner, visit);
            self.numbers.pop();
            result?;
        }
        Ok(())
    }

    fn number(&self, dim: Dim) -> Option<i64> {
        let find = |var: Var| self.numbers.iter().rev().find(|(known, _)| *known == var).map(|&(_, value)| value);
        dim.vars().iter().all(|var| find(var).is_some()).then(|| dim.evaluate(&|var| find(var).unwrap_or(0)))
    }

    /// Each lane's value is the number plus that lane's entry of the list.
    fn integer(&mut self, dim: Dim) -> (i64, List) {
        if !self.fixed.contains_key(&dim) {
            let is_fixed =
                |term: &Term| Dim::from(term.clone()).vars().iter().all(|var| self.fixed_vars.contains(&var));
            let part = dim.filtered(is_fixed);
            let list = self.list(part);
            self.fixed.insert(dim, (list, dim - part));
        }
        let (list, rest) = self.fixed[&dim].clone();
        if let Some(base) = self.number(rest) {
            return (base, list);
        }
        let uniform = rest.filtered(|term| self.number(term.clone().into()).is_some());
        let others = self.list(rest - uniform);
        (self.number(uniform).unwrap_or(0), others.iter().zip(list.iter()).map(|(a, b)| a.wrapping_add(*b)).collect())
    }

    fn list(&mut self, dim: Dim) -> List {
        let mut sum = vec![0i64; self.lanes];
        for term in dim.terms().iter() {
            let mut product = vec![term.coefficient; self.lanes];
            for factors in term.factors.iter().map(|&atom| self.atom(atom)) {
                product
                    .iter_mut()
                    .zip(&*factors)
                    .for_each(|(product, &factor)| *product = product.wrapping_mul(factor));
            }
            sum.iter_mut().zip(product).for_each(|(sum, term)| *sum = sum.wrapping_add(term));
        }
        sum.into()
    }

    fn atom(&mut self, atom: Atom) -> List {
        if let Some(number) = self.number(atom.into()) {
            return vec![number; self.lanes].into();
        }
        if let Some((_, list)) = self.lists.iter().rev().find(|(var, _)| atom == Atom::Var(*var)) {
            return list.clone();
        }
        let operands = atom.operands();
        let (a, first) = self.integer(operands[0]);
        let (b, second) = self.integer(operands[operands.len() - 1]);
        first.iter().zip(second.iter()).map(|(x, y)| atom.apply(a.wrapping_add(*x), b.wrapping_add(*y))).collect()
    }

    /// The lanes of `active` in which `holds` is `wanted`.
    fn narrowed(&mut self, active: Option<&[bool]>, holds: Dim, wanted: bool) -> Vec<bool> {
        let (base, list) = self.integer(holds);
        let is_taken = |lane: usize| (base + list[lane] != 0) == wanted && active.is_none_or(|active| active[lane]);
        (0..self.lanes).map(is_taken).collect()
    }

    /// Lanes that are not `active` get an arbitrary value and cannot fail.
    fn value(&mut self, expr: Expr, active: Option<&[bool]>, done: &mut FxHashMap<Expr, Values>) -> Result<Values> {
        if let Some(values) = done.get(&expr) {
            return Ok(values.clone());
        }
        let dtype = expr.dtype();
        let lanes = self.lanes;
        let values: Values = match expr.node() {
            Node::Const(bits) => std::iter::repeat_n(bits, lanes).collect(),
            Node::Index(dim) => {
                let (base, list) = self.integer(dim);
                list.iter().map(|offset| base.wrapping_add(*offset) as Bits).collect()
            }
            Node::Load(tensor, index) => self.load(expr, tensor, &index),
            Node::Unary(op, a) => self.value(a, active, done)?.iter().map(|&a| scalar::unary(op, dtype, a)).collect(),
            Node::Binary(op, a, b) => {
                combine(op, a.dtype(), &self.value(a, active, done)?, &self.value(b, active, done)?)
            }
            Node::MulAdd(a, b, c) => {
                let product = combine(Binary::Mul, dtype, &self.value(a, active, done)?, &self.value(b, active, done)?);
                combine(Binary::Add, dtype, &product, &self.value(c, active, done)?)
            }
            Node::Cast(a) => {
                let from = a.dtype();
                self.value(a, active, done)?.iter().map(|&bits| scalar::cast(from, dtype, bits)).collect()
            }
            Node::Bitcast(a) => self.value(a, active, done)?.iter().map(|&bits| scalar::wrap(dtype, bits)).collect(),
            Node::Composite(kind, operands) => self.value(kind.expansion(&operands), active, done)?,
            Node::Select(holds, a, b) => {
                let holds = self.value(holds, active, done)?;
                let a = self.value(a, active, done)?;
                let b = self.value(b, active, done)?;
                (0..lanes).map(|lane| if holds[lane] != 0 { a[lane] } else { b[lane] }).collect()
            }
            Node::Guard(holds, a, b) => {
                let first = self.narrowed(active, holds, true);
                let second = self.narrowed(active, holds, false);
                let a = self.value(a, Some(&first), &mut done.clone())?;
                let b = self.value(b, Some(&second), &mut done.clone())?;
                (0..lanes).map(|lane| if first[lane] { a[lane] } else { b[lane] }).collect()
            }
            Node::Rarely(holds, a, b) => self.value(holds.select(a, b.unwrap_or(a)), active, done)?,
            Node::Contraction(contraction) => self.value(contraction.as_sum(), active, done)?,
            // A sum of `f32` is kept in `f64`, which bounds its error.
            Node::Reduce(Binary::Add, vars, body) if dtype == DType::F32 => match expr.as_products() {
                Some(products) if !vars.iter().any(|var| var.extent().has_index()) => {
                    self.products(products, active)?
                }
                _ => self.value(body.cast(DType::F64).reduced(Binary::Add, vars).cast(dtype), active, done)?,
            },
            Node::Reduce(op, vars, body) => {
                let mut total: Values = std::iter::repeat_n(scalar::identity(op, dtype), lanes).collect();
                let uneven = vars.iter().filter(|var| var.extent().has_index());
                let inside = Dim::all(uneven.map(|&var| Atom::NonNegative(var.extent() - var - 1).into()));
                self.for_each(&vars, &mut |batch| {
                    let mask = (!inside.is(1)).then(|| batch.narrowed(active, inside, true));
                    let terms = batch.value(body, mask.as_deref().or(active), &mut FxHashMap::default())?;
                    let next = combine(op, dtype, &total, &terms);
                    total = match mask {
                        Some(mask) => {
                            (0..lanes).map(|lane| if mask[lane] { next[lane] } else { total[lane] }).collect()
                        }
                        None => next,
                    };
                    Ok(())
                })?;
                total
            }
            Node::Lookup { var, position, fault, body } => {
                let positions: List = self.value(position, active, done)?.iter().map(|&bits| bits as i64).collect();
                let (base, extents) = self.integer(var.extent());
                let is_inside = |lane: usize| (0..base + extents[lane]).contains(&positions[lane]);
                if (0..lanes).any(|lane| !is_inside(lane) && active.is_none_or(|active| active[lane])) {
                    return Err(fault);
                }
                self.lists
                    .push((var, (0..lanes).map(|lane| if is_inside(lane) { positions[lane] } else { 0 }).collect()));
                let values = self.value(body, active, &mut FxHashMap::default());
                self.lists.pop();
                values?
            }
        };
        done.insert(expr, values.clone());
        Ok(values)
    }

    /// A sum of products of `f32`, as most of the work on weights is.
    fn products(&mut self, Contraction { depth, factors, .. }: Contraction, active: Option<&[bool]>) -> Result<Values> {
        let mut totals = vec![0.0; self.lanes];
        self.for_each(&depth, &mut |batch| {
            let [left, right] = factors.map(|factor| batch.value(factor, active, &mut FxHashMap::default()));
            for (total, (&a, &b)) in totals.iter_mut().zip(left?.iter().zip(right?.iter())) {
                *total += f64::from(single(a)) * f64::from(single(b));
            }
            Ok(())
        })?;
        Ok(totals.into_iter().map(|total| (total as f32).to_bits().into()).collect())
    }

    fn load(&mut self, load: Expr, tensor: Tensor, index: &[Dim]) -> Values {
        let data = self.evaluator.data(tensor);
        let dtype = tensor.dtype();
        let offset = *self.offsets.entry(load).or_insert_with(|| Dim::flatten(index, &tensor.shape()));
        let read = |at: usize| if at < data.len() / dtype.bytes() { scalar::read(dtype, &data, at) } else { 0 };
        if let Some(at) = self.number(offset) {
            return std::iter::repeat_n(read(at as usize), self.lanes).collect();
        }
        let (base, offsets) = self.integer(offset);
        let positions = offsets.iter().map(|offset| base.wrapping_add(*offset) as usize);
        if dtype == DType::F32 {
            let (elements, _) = data.as_chunks::<4>();
            return positions.map(|at| elements.get(at).map_or(0, |bytes| u32::from_le_bytes(*bytes).into())).collect();
        }
        positions.map(read).collect()
    }
}

#[inline(always)]
fn single(bits: Bits) -> f32 {
    f32::from_bits(bits as u32)
}

fn combine(op: Binary, dtype: DType, a: &[Bits], b: &[Bits]) -> Values {
    let pairs = a.iter().zip(b);
    // Spelling out the common cases lets the optimizer vectorize them.
    match (op, dtype) {
        (Binary::Add, DType::F32) => pairs.map(|(&a, &b)| (single(a) + single(b)).to_bits().into()).collect(),
        (Binary::Mul, DType::F32) => pairs.map(|(&a, &b)| (single(a) * single(b)).to_bits().into()).collect(),
        (Binary::Add, DType::F64) => pairs.map(|(&a, &b)| (f64::from_bits(a) + f64::from_bits(b)).to_bits()).collect(),
        (Binary::Mul, DType::F64) => pairs.map(|(&a, &b)| (f64::from_bits(a) * f64::from_bits(b)).to_bits()).collect(),
        (Binary::Div, DType::F32) => pairs.map(|(&a, &b)| (single(a) / single(b)).to_bits().into()).collect(),
        _ => pairs.map(|(&a, &b)| scalar::binary(op, dtype, a, b)).collect(),
    }
}
