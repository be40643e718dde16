//! The one way in which a decision is made: as it was pinned, or by cost, or in a test at random.

use super::{
    Policy,
    cost::CostModel,
    decisions::{Decision, Decisions},
};
use crate::{Dim, Expr, Machine, Tensor, Var};
use rustc_hash::FxHashMap;
use std::{cell::RefCell, collections::VecDeque, rc::Rc};

#[derive(Clone)]
pub struct Chooser {
    pub cost: CostModel,
    /// Whether weights, and what they multiply, may be rounded to 16 bits.
    pub reduces_precision: bool,
    /// What its decisions are about. Those of a trial are about nothing, and leave no record.
    node: Option<Rc<str>>,
    record: Rc<RefCell<Record>>,
}

#[derive(Default)]
struct Record {
    random: Option<fastrand::Rng>,
    /// For each key, its choices in turn. The last one stays.
    pinned: FxHashMap<String, VecDeque<String>>,
    made: Decisions,
}

impl Record {
    fn pinned_choice(&mut self, key: &str) -> Option<String> {
        let choices = self.pinned.get_mut(key)?;
        if choices.len() > 1 { choices.pop_front() } else { choices.front().cloned() }
    }
}

impl Chooser {
    pub fn new(machine: Machine, policy: &Policy) -> Self {
        let mut record = Record { random: policy.random_seed.map(fastrand::Rng::with_seed), ..Record::default() };
        for Decision { key, choice, .. } in &policy.pinned.0 {
            record.pinned.entry(key.clone()).or_default().push_back(choice.clone());
        }
        let cost = CostModel::new(machine, Vec::new());
        Self { cost, reduces_precision: policy.reduced_precision, node: None, record: Rc::new(record.into()) }
    }

    /// A chooser that takes these symbols to have these sizes.
    pub fn assuming(&self, sizes: Vec<(Var, Dim)>) -> Self {
        Self { cost: self.cost.assuming(sizes), ..self.clone() }
    }

    /// A chooser for the node that `tensor` comes from.
    pub fn about(&self, tensor: Tensor) -> Self {
        Self { node: Some(tensor.origin().first().cloned().unwrap_or_default()), ..self.clone() }
    }

    /// Likewise, with the lanes that its `formula` needs.
    pub fn for_map(&self, tensor: Tensor, formula: Expr) -> Self {
        Self { cost: self.cost.for_formula(formula), ..self.about(tensor) }
    }

    pub fn on_trial(&self) -> Self {
        Self { node: None, ..self.clone() }
    }

    pub fn decisions(&self) -> Decisions {
        self.record.take().made
    }

    /// The first of the candidates that take the fewest cycles. All of them must be legal.
    pub fn cheapest<T>(
        &self,
        name: &str,
        candidates: impl IntoIterator<Item = (T, f64)>,
        label: impl Fn(&T) -> String,
    ) -> Option<T> {
        let mut ranked = Vec::from_iter(candidates);
        ranked.sort_by(|a, b| a.1.total_cmp(&b.1));
        let reason = |(_, cycles): &(T, f64), others: &[(T, f64)]| match others.first().filter(|it| it.1.is_finite()) {
            Some((rival, more)) => format!("{cycles:.2} cycles, and {more:.2} for {}", label(rival)),
            None => String::new(),
        };
        self.first(name, ranked, |(candidate, _)| label(candidate), reason).map(|(candidate, _)| candidate)
    }

    /// The first of the candidates, which a rule has put in order.
    pub fn preferred<T>(&self, name: &str, candidates: Vec<T>, label: impl Fn(&T) -> String) -> Option<T> {
        self.first(name, candidates, label, |_, _| String::new())
    }

    /// Whether to do something that is legal either way.
    pub fn follows(&self, name: &str, is_faster: bool) -> bool {
        let label = |&answer: &bool| if answer { "yes" } else { "no" }.into();
        self.preferred(name, vec![is_faster, !is_faster], label) == Some(true)
    }

    fn first<T>(
        &self,
        name: &str,
        mut ranked: Vec<T>,
        label: impl Fn(&T) -> String,
        reason: impl Fn(&T, &[T]) -> String,
    ) -> Option<T> {
        let Some(node) = self.node.as_ref().filter(|_| ranked.len() > 1) else { return ranked.into_iter().next() };
        let mut record = self.record.borrow_mut();
        let key = Decision::key(name, node);
        let pinned = record.pinned_choice(&key);
        let position = pinned.and_then(|choice| ranked.iter().position(|candidate| label(candidate) == choice));
        let position = position.or_else(|| Some(record.random.as_mut()?.usize(..ranked.len())));
        let chosen = ranked.remove(position.unwrap_or(0));
        record.made.0.push(Decision { key, choice: label(&chosen), reason: reason(&chosen, &ranked) });
        Some(chosen)
    }
}
