//! TfIdfVectorizer: counting the n-grams of a pool in rows of tokens.

use crate::{
    node::{OnnxNode, Outputs},
    operator::{Operator, op},
    value::Value,
};
use aotc_ir::{
    DType, Dim, Expr, Tensor,
    graph::{INTERNAL, Result},
};

pub const OPERATORS: &[Operator] = &[op("TfIdfVectorizer", tf_idf).limited("The tokens must be integers.")];

fn required<'m>(n: &OnnxNode<'_, 'm>, name: &str) -> Result<&'m [i64]> {
    n.ints(name)?.ok_or_else(|| format!("the attribute {name:?} is missing"))
}

fn constant(n: &mut OnnxNode, shape: &[i64], values: &[i64]) -> Tensor {
    n.constant_of(DType::I64, shape, values.iter().map(|&value| value as u64))
}

/// How often each row of `grams` occurs in each row of `tokens`, with up to `skips` tokens left out
/// between all its neighbours alike.
fn occurrences(n: &mut OnnxNode, tokens: Tensor, grams: Tensor, length: usize, skips: Dim) -> Tensor {
    let size = tokens.dim(1);
    let skips = if length == 1 { 0.into() } else { skips };
    n.map(&[tokens.dim(0), grams.dim(0)], |at| {
        Expr::sum(&[skips + 1, size], |r| {
            let position = |k: usize| r[1] + (r[0] + 1) * k;
            let matches =
                |k: usize| tokens.at(&[at[0], position(k)]).cast(DType::I64).equals(grams.at(&[at[1], k.into()]));
            Expr::guard(
                position(length - 1).below(size),
                (1..length).fold(matches(0), |all, k| all & matches(k)).cast(DType::I32),
                0,
            )
        })
    })
}

fn tf_idf(n: &mut OnnxNode) -> Result<Outputs> {
    let x = n.integer_input(0)?;
    if !matches!(x.rank(), 1 | 2) {
        return Err(format!("{} must have rank 1 or 2", n.describe(0)));
    }
    let rows = &x.shape()[..x.rank() - 1];
    let size = x.dim(x.rank() - 1);
    let tokens = n.reshape(x, &[Dim::product(rows), size]);
    let pool = required(n, "pool_int64s")?;
    let starts = required(n, "ngram_counts")?;
    let mut columns = required(n, "ngram_indexes")?;
    let lengths = n.count("min_gram_length")?..=n.count("max_gram_length")?;
    let skips = n.required_int("max_skip_count")?;
    let mode = n.choice("mode", &["TF", "IDF", "TFIDF"])?;
    let weights = n.floats("weights")?.unwrap_or_default();
    let last =
        columns.iter().max().filter(|_| skips >= 0 && columns.iter().all(|column| (0..1 << 31).contains(column)));
    let width = last.ok_or("ngram_indexes or max_skip_count is out of range")? + 1;

    let mut found = Vec::new();
    for (length, &start) in (1..).zip(starts) {
        let end = starts.get(length).map_or(pool.len(), |&end| end as usize);
        let grams = pool
            .get(start as usize..end)
            .filter(|grams| grams.len() % length == 0)
            .ok_or("ngram_counts does not fit the pool")?;
        let own = columns.split_off(..grams.len() / length).ok_or("ngram_indexes must have an entry per n-gram")?;
        if lengths.contains(&(length as i64)) && !own.is_empty() {
            let grams = constant(n, &[own.len() as i64, length as i64], grams);
            found.push((
                occurrences(n, tokens, grams, length, size.smaller(skips)),
                constant(n, &[own.len() as i64], own),
            ));
        }
    }
    let counts = n.zeros(DType::I32, &[tokens.dim(0), width.into()]);
    n.routine(|r| {
        for (occurrences, columns) in found {
            r.for_each(&occurrences.shape(), |r, at| {
                r.lookup(columns.at(&at[1..]), width.into(), INTERNAL, |r, column| {
                    r.store(counts, &[at[0], column], counts.at(&[at[0], column]) + occurrences.at(at));
                });
            });
        }
    });
    if !weights.is_empty() && (weights.len() as i64) < width {
        return Err("there must be a weight per output".into());
    }
    let weights = (!weights.is_empty()).then(|| {
        n.constant_of(DType::F32, &[weights.len() as i64], weights.iter().map(|weight| weight.to_bits().into()))
    });
    let y = n.map(&counts.shape(), |at| {
        let count = if mode == "IDF" { counts.at(at).min(1) } else { counts.at(at) }.cast(DType::F32);
        weights.filter(|_| mode != "TF").map_or(count, |weights| count * weights.at(&at[1..]))
    });
    Ok(Value::native(n.reshape(y, &[rows, &[width.into()]].concat())).into())
}
