//! Sends each token of a mixture of experts to the experts that it has chosen, and mixes their results.
//!
//! The tokens are listed by expert. A loop then visits the experts that have any, so each is a few ordinary products
//! of its own tokens, and the weights of the others are not read.

use crate::{
    node::OnnxNode,
    ops::{
        control::loops::{Iteration, for_each},
        helpers::ranking::Ranking,
        indexing::top_k::first_in_order,
    },
};
use aotc_ir::{
    DType, Dim, Expr, Tensor,
    graph::{INTERNAL, Result, Store},
};

/// The `k` experts with the highest `logits` for each token. As in ONNX Runtime, the later of two equals wins.
pub fn chosen_experts(n: &mut OnnxNode, logits: Tensor, k: Dim) -> Result<Tensor> {
    let experts = logits.dim(1);
    n.require(experts.at_least(k), || format!("k is {k}, but there are {experts} experts"))?;
    let reversed = n.slice(logits, 1, experts - 1, (-1).into(), experts);
    let [_, positions] = first_in_order(n, reversed, 1, k, Ranking { dtype: logits.dtype(), is_descending: true })?;
    Ok(n.apply(positions, |position| Expr::index(experts - 1) - position))
}

/// The tokens of each expert.
pub struct Routes {
    /// How many each expert has.
    counts: Tensor,
    /// Indexed by expert and row: the token, and the expert's share in its result.
    tokens: Tensor,
    shares: Tensor,
    /// The experts that have any, in ascending order, and how many of those there are.
    busy: Tensor,
    busy_count: Dim,
    /// What cost models take an expert's count to be.
    usual_count: i64,
}

impl Routes {
    /// `chosen` and `shares` have a row for each token, in which no expert comes twice.
    pub fn new(n: &mut OnnxNode, experts: Dim, chosen: Tensor, shares: Tensor) -> Self {
        let length = chosen.dim(0);
        let counts = n.zeros(DType::I64, &[experts]);
        let tokens = n.blank(DType::I64, &[experts, length]);
        let listed_shares = n.blank(shares.dtype(), &[experts, length]);
        let busy = n.blank(DType::I64, &[experts]);
        let busy_count = n.zeros(DType::I64, &[]);
        n.routine(|r| {
            r.for_each(&chosen.shape(), |r, at| {
                // As in ONNX Runtime, an expert without a positive share is left out. A NaN goes on to the result.
                r.when(!shares.at(at).at_most(0.0), |r| {
                    let expert = r.index(chosen.at(at), experts);
                    let row = r.index(counts.at(&[expert]), length);
                    r.store(tokens, &[expert, row], Expr::index(at[0]));
                    r.store(listed_shares, &[expert, row], shares.at(at));
                    r.store(counts, &[expert], Expr::index(row + 1));
                });
            });
            r.for_each(&[experts], |r, expert| {
                r.when(counts.at(expert).greater(0), |r| {
                    let position = r.index(busy_count.at(&[]), experts);
                    r.store(busy, &[position], Expr::index(expert[0]));
                    r.store(busy_count, &[], Expr::index(position + 1));
                });
            });
        });
        let busy_count = n.size(busy_count.at(&[]));
        let usual_count = (chosen.count().estimate() / experts.estimate().max(1)).max(1);
        Self { counts, tokens, shares: listed_shares, busy, busy_count, usual_count }
    }

    /// For each row of `x`, the sum of its experts' shares of what `apply` gives for an expert and its rows.
    pub fn mix(
        &self,
        n: &mut OnnxNode,
        x: Tensor,
        apply: impl Fn(&mut OnnxNode, Dim, Tensor) -> Tensor,
    ) -> Result<Tensor> {
        let length = x.dim(0);
        let width = x.dim(1);
        let y = n.zeros(x.dtype(), &x.shape());
        for_each(n, self.busy_count, &[], |n, step, _| {
            let expert = n.size(self.busy.at(&[step]));
            let count = if length.is(1) { length } else { n.size(self.counts.at(&[expert])) };
            count.expect_about(self.usual_count);
            let token = |row: Dim| self.tokens.at(&[expert, row]);
            let rows =
                n.map(&[count, width], |at| token(at[0]).lookup(length, INTERNAL, |token| x.at(&[token, at[1]])));
            let results = apply(n, expert, rows);
            let results = n.map(&[count, width], |at| results.at(at) * self.shares.at(&[expert, at[0]]));
            n.routine_for_each(&[count], |r, row| {
                let token = r.index(token(row[0]), length);
                r.map(width, |at| vec![Store::new(y, &[token, at], y.at(&[token, at]) + results.at(&[row[0], at]))]);
            });
            Ok(Iteration { state: Vec::new(), items: Vec::new() })
        })?;
        Ok(y)
    }
}
