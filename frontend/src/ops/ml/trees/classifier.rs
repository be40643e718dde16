//! From a forest's votes to a class and its scores. For two classes the spec is silent, and ONNX Runtime has many cases.

use super::{forest::Forest, read, walk::Walk};
use crate::{
    node::{OnnxNode, Outputs},
    ops::ml::{
        attributes, classes,
        linear::shifted,
        scores::{self, Transform},
    },
    value::Value,
};
use aotc_ir::{Binary, DType, Expr, Tensor, graph::Result, metadata::Classes};

/// What a node says besides its trees.
struct Classifier {
    classes: Classes,
    base: Vec<f64>,
    transform: Transform,
}

pub fn classifier(n: &mut OnnxNode) -> Result<Outputs> {
    let classifier = Classifier {
        classes: classes::read(n, "classlabels_int64s")?,
        base: attributes::floats_or_tensor(n, "base_values")?,
        transform: Transform::read(n)?,
    };
    let count = classifier.classes.count();
    if classifier.base.len() > count {
        return Err(format!("base_values has {} values for {count} classes", classifier.base.len()));
    }
    let forest = read::numbered(n, "class", count)?;
    let (label, scores) = match count {
        1 => classifier.of_one(n, &forest)?,
        2 if forest.votes().all(|vote| vote.target == 0) && classifier.base.len() < 2 => {
            classifier.of_one_score(n, forest)?
        }
        2 => classifier.of_two_scores(n, &forest)?,
        _ => classifier.of_many(n, &forest)?,
    };
    Ok(vec![label, Value::native(n.cast(scores, DType::F32))].into())
}

/// Votes that are never negative are taken for probabilities, and others for margins.
fn holds_probabilities(forest: &Forest) -> bool {
    forest.votes().all(|vote| vote.weight >= 0.0)
}

fn threshold(forest: &Forest) -> f64 {
    if holds_probabilities(forest) { 0.5 } else { 0.0 }
}

impl Classifier {
    fn with_base(&self, n: &mut OnnxNode, scores: Tensor) -> Tensor {
        if self.base.is_empty() {
            return scores;
        }
        let mut base = self.base.clone();
        base.resize(scores.dim(1).estimate() as usize, 0.0);
        shifted(n, scores, &base)
    }

    fn of_many(&self, n: &mut OnnxNode, forest: &Forest) -> Result<(Value, Tensor)> {
        let walk = Walk::new(n, forest, Binary::Add)?;
        let scores = walk.scores(n);
        let scores = self.with_base(n, scores);
        let has_votes = walk.has_votes(n);
        // A class with neither a vote nor a base value cannot win, even against negative scores.
        let standing = n.map(&scores.shape(), |at| {
            let has_base = Expr::condition(at[1].below(self.base.len()));
            let stands = has_base | has_votes.at(at);
            stands.select(scores.at(at), f64::NEG_INFINITY)
        });
        let best = scores::best(n, standing);
        Ok((classes::named(n, &self.classes, best), self.transform.apply(n, scores)))
    }

    fn of_one(&self, n: &mut OnnxNode, forest: &Forest) -> Result<(Value, Tensor)> {
        let scores = Walk::new(n, forest, Binary::Add)?.scores(n);
        let scores = self.with_base(n, scores);
        let only = n.map(&[scores.dim(0)], |_| Expr::index(0));
        Ok((classes::named(n, &self.classes, only), self.transform.apply(n, scores)))
    }

    /// What exporters write: all votes name the first class, but are the second one's score.
    fn of_one_score(&self, n: &mut OnnxNode, forest: Forest) -> Result<(Value, Tensor)> {
        let forest = Forest { targets: 1, ..forest };
        let second = Walk::new(n, &forest, Binary::Add)?.scores(n);
        let second = self.with_base(n, second);
        let is_second = scores::exceeds(n, second, 0, threshold(&forest));
        let scores = if holds_probabilities(&forest) {
            self.transform.of_probability(n, second)
        } else {
            self.transform.of_margin(n, second)
        };
        Ok((classes::named(n, &self.classes, is_second), scores))
    }

    /// The second class's score alone decides, or the first one's if no leaf votes for the second.
    fn of_two_scores(&self, n: &mut OnnxNode, forest: &Forest) -> Result<(Value, Tensor)> {
        let walk = Walk::new(n, forest, Binary::Add)?;
        let [has_first, has_second] = [0, 1].map(|class| forest.votes().any(|vote| vote.target == class));
        if has_second && !walk.always_votes_for(1) {
            return Err("of its two classes, the second gets a vote for some samples only".into());
        }
        let sums = walk.scores(n);
        let scores = match self.base[..] {
            [_, base] if has_second => {
                let second = n.map(&[sums.dim(0), 1.into()], |at| sums.at(at) + base);
                Transform::None.of_margin(n, second)
            }
            _ => self.with_base(n, sums),
        };
        let threshold = if has_first && has_second { 0.0 } else { threshold(forest) };
        let is_second = scores::exceeds(n, scores, has_second.into(), threshold);
        let has_votes = walk.has_votes(n);
        let scores = n.elementwise([has_votes, scores], |[has_votes, score]| has_votes.select(score, 0.0))?;
        Ok((classes::named(n, &self.classes, is_second), self.transform.apply(n, scores)))
    }
}
