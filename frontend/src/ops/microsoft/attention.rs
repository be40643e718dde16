//! Attention in the forms of ONNX Runtime's transformer tools. Inside, all is `[batch, head, token, feature]`.

use super::{plus, quantized, standard, without};
use crate::{
    node::{Node, Outputs},
    ops::{
        Operator,
        attention::{
            angles, join_heads, masked_softmax, require_compatible, rotated, scores, weighted_values, with_heads,
        },
        gather::index_input,
        op,
        shape::{extents, split_along},
        window::per_axis,
    },
};
use aotc_ir::{
    DType, Dim, Expr, Tensor,
    dim::SYMBOL_LIMIT,
    graph::{Result, replaced},
};

const PLAIN: &str = "No rotation, and no buffer that past and present share.";

pub const OPERATORS: &[Operator] = &[
    op("com.microsoft.Attention", attention).limited(PLAIN),
    op("com.microsoft.GroupQueryAttention", group_query_attention).limited(
        "Causal, with a full-length cache of floats. No head sinks, smooth softmax or norms of queries and keys.",
    ),
    op("com.microsoft.MultiHeadAttention", multi_head_attention)
        .limited("Queries, keys and values are separate inputs, and past and present separate buffers."),
    op("com.microsoft.QAttention", quantized_attention).limited(PLAIN),
    op("com.microsoft.RotaryEmbedding", rotary_embedding).limited("No packed batches."),
];

fn scaled_scores(n: &mut Node, [q, k, v]: [Tensor; 3]) -> Result<Tensor> {
    require_compatible(n, [q, k, v])?;
    Ok(scores(n, q, k, n.optional_float("scale")?.filter(|&scale| scale != 0.0)))
}

/// The result in tokens, from the scores of the keys that `is_seen`.
fn attended(n: &mut Node, scores: Tensor, v: Tensor, is_seen: impl Fn(&[Dim]) -> Expr) -> Result<Tensor> {
    let seen = n.map(&scores.shape(), |at| is_seen(at).select(scores.at(at), f64::NEG_INFINITY));
    let probabilities = masked_softmax(n, seen)?;
    let y = weighted_values(n, probabilities, v);
    Ok(join_heads(n, y))
}

/// Lowers the scores of padding. The mask has flags per key or per query and key, or where each sample
/// ends, and then perhaps where each starts.
fn with_padding(n: &mut Node, scores: Tensor, position: usize) -> Result<Tensor> {
    let penalty = n.float("mask_filter_value", -10000.0)?;
    let shape = scores.shape();
    let Some(mask) = n.optional(position)?.map(|_| index_input(n, position)).transpose()? else { return Ok(scores) };
    let batch = shape[0];
    let is_kept = if mask.rank() == 1 {
        let size = mask.dim(0);
        let rule = format!("{} must have one or two entries per sample", n.describe(position));
        n.require(size.equals(batch).or(size.equals(batch * 2)), || rule)?;
        n.map(&[batch, 1.into(), shape[3]], |at| {
            let start = Expr::guard((batch + at[0]).below(size), mask.at(&[batch + at[0]]), 0);
            mask.at(&at[..1]).greater(at[2]) & start.at_most(at[2])
        })
    } else {
        let flags = n.apply(mask, |flag| flag.greater(0));
        let flags = if mask.rank() == 2 { n.reshape(flags, &[mask.dim(0), 1.into(), mask.dim(1)]) } else { flags };
        n.broadcast_to(position, flags, &[batch, shape[2], shape[3]])?
    };
    Ok(n.map(&shape, |at| is_kept.broadcast_at(&[at[0], at[2], at[3]]).select(scores.at(at), scores.at(at) + penalty)))
}

/// The result, the keys and the values, where those of the `past` come first.
fn attend(
    n: &mut Node,
    [q, k, v]: [Tensor; 3],
    past: Option<[Tensor; 2]>,
    mask: usize,
    bias: usize,
) -> Result<[Tensor; 3]> {
    let is_causal = n.flag("unidirectional", false)?;
    if is_causal {
        n.require_equal(q.dim(2), k.dim(2), || "unidirectional attention needs one new key for each query".into())?;
    }
    let (k, v, earlier) = match past {
        Some([keys, values]) if [keys, values].iter().all(|x| (x.rank(), x.dtype()) == (4, q.dtype())) => {
            (n.concat(&[keys, k], 2)?, n.concat(&[values, v], 2)?, keys.dim(2))
        }
        Some(_) => return Err("the past keys and values must have rank 4, and the type of the queries".into()),
        None => (k, v, 0.into()),
    };
    let scores = scaled_scores(n, [q, k, v])?;
    let scores = plus(n, scores, bias)?;
    let scores = with_padding(n, scores, mask)?;
    let is_seen = |at: &[Dim]| Expr::condition(if is_causal { (earlier + at[2]).at_least(at[3]) } else { 1.into() });
    Ok([attended(n, scores, v, is_seen)?, k, v])
}

/// From queries, keys and values side by side. The past and the present hold keys and values on their first axis.
fn attend_projected(n: &mut Node, projected: Tensor, mask: usize, past: usize, bias: usize) -> Result<Outputs> {
    without(n, [], &[("do_rotary", 0), ("past_present_share_buffer", 0), ("rotary_embedding_dim", 0)])?;
    let heads = n.count("num_heads")?;
    let _ = extents::<3>(n, 0)?;
    let _ = extents::<2>(n, 1)?;
    let sizes: Vec<Dim> = match n.ints("qkv_hidden_sizes")? {
        Some([_, ..]) => per_axis(n, "qkv_hidden_sizes", 3, 1)?.into_iter().map(Dim::from).collect(),
        _ => vec![projected.dim(2) / 3; 3],
    };
    let parts = split_along(n, projected, 2, &sizes)?;
    let operands =
        [with_heads(n, 0, parts[0], heads)?, with_heads(n, 0, parts[1], heads)?, with_heads(n, 0, parts[2], heads)?];
    let mut halves = None;
    if let Some(both) = n.optional(past)? {
        let [_, batch, heads, length, width] = extents(n, past)?;
        n.require_shape(past, &[2.into(), batch, heads, length, width])?;
        halves = Some([0, 1].map(|half| n.map(&both.shape()[1..], |at| both.at(&[&[half.into()], at].concat()))));
    }
    let [y, k, v] = attend(n, operands, halves, mask, bias)?;
    if !n.has_output(1) {
        return Ok(y.into());
    }
    let present = [k, v].map(|x| n.map(&[&[1.into()], &x.shape()[..]].concat(), |at| x.at(&at[1..])));
    Ok(vec![y, n.concat(&present, 0)?].into())
}

fn attention(n: &mut Node) -> Result<Outputs> {
    without(n, [6], &[])?;
    let projected = standard(n, "MatMul", &[n.float_input(0)?, n.input(1)?])?;
    let projected = plus(n, projected, 2)?;
    attend_projected(n, projected, 3, 4, 5)
}

fn quantized_attention(n: &mut Node) -> Result<Outputs> {
    without(n, [9], &[])?;
    let projected = quantized::product(n, [0, 3, 6], [1, 4, 7], 2)?;
    attend_projected(n, projected, 5, 8, 9)
}

/// Keys and values of rank 4 come from an earlier run, and have had their share of the bias.
fn multi_head_attention(n: &mut Node) -> Result<Outputs> {
    without(n, [8, 9], &[])?;
    let q = n.float_input(0)?;
    let heads = n.count("num_heads")?;
    let _ = extents::<3>(n, 0)?;
    let mut operands = [q, n.input_like(1, q)?, n.input_like(2, q)?];
    let mut start = Dim::from(0);
    let bias = n.optional_like(3, q)?;
    let is_cached = operands[1..].iter().all(|x| x.rank() == 4);
    for (position, x) in operands.iter_mut().enumerate().take(if is_cached { 1 } else { 3 }) {
        if let Some(bias) = bias {
            let [_, _, width] = extents(n, position)?;
            let [size] = extents(n, 3)?;
            n.require(size.at_least(start + width), || "the bias is too short".into())?;
            *x = n.map(&x.shape(), |at| x.at(at) + bias.at(&[start + at[2]]));
            start = start + width;
        }
        *x = with_heads(n, position, *x, heads)?;
    }
    let past = n.optional(6)?.map(|keys| n.input(7).map(|values| [keys, values])).transpose()?;
    Ok(attend(n, operands, past, 4, 5)?.to_vec().into())
}

/// `x` turned by the tables at `tables` and after it, at the `positions` of each sample's tokens.
fn turned(
    n: &mut Node,
    x: Tensor,
    tables: usize,
    positions: Tensor,
    pairs: Dim,
    is_interleaved: bool,
) -> Result<Tensor> {
    n.require(x.dim(3).at_least(pairs * 2), || format!("{} features cannot form {pairs} pairs", x.dim(3)))?;
    let cos = angles(n, tables, x, positions, pairs)?;
    let sin = angles(n, tables + 1, x, positions, pairs)?;
    rotated(n, x, cos, sin, is_interleaved)
}

/// The position of each token of `x`. A single number is that of the first.
fn positions(n: &mut Node, position: usize, x: Tensor) -> Result<Tensor> {
    let ids = index_input(n, position)?;
    let shape = [x.dim(0), x.dim(2)];
    if ids.rank() == 2 {
        return n.broadcast_to(position, ids, &shape);
    }
    let first = n.scalar_input(position)?.expect("the input is given");
    Ok(n.map(&shape, |at| first + at[1]))
}

fn rotary_embedding(n: &mut Node) -> Result<Outputs> {
    without(n, [], &[("is_packed_batching", 0)])?;
    if n.float("scale", 1.0)? != 1.0 {
        return Err("scale must be 1".into());
    }
    let given = n.float_input(0)?;
    let [_, columns] = extents(n, 2)?;
    let is_interleaved = n.flag("interleaved", false)?;
    let width = if n.int("rotary_embedding_dim", 0)? == 0 { None } else { Some(n.count("rotary_embedding_dim")?) };
    let x = match (n.int("num_heads", 0)?, given.rank()) {
        (_, 4) => given,
        (0, _) => {
            n.require(columns.at_least(1), || "the tables must not be empty".into())?;
            with_heads(n, 0, given, extents::<3>(n, 0)?[2] / (columns * 2))?
        }
        _ => with_heads(n, 0, given, n.count("num_heads")?)?,
    };
    let positions = positions(n, 1, x)?;
    let y = turned(n, x, 2, positions, width.map_or(x.dim(3), Dim::from) / 2, is_interleaved)?;
    Ok(if given.rank() == 3 { join_heads(n, y) } else { y }.into())
}

/// Queries, keys and values, from three inputs or side by side in the first.
fn grouped_operands(n: &mut Node) -> Result<[Tensor; 3]> {
    let x = n.float_input(0)?;
    let heads = n.count("num_heads")?;
    let shared = n.count("kv_num_heads")?;
    if n.optional(1)?.is_some() {
        let k = n.input_like(1, x)?;
        let v = n.input_like(2, x)?;
        return Ok([with_heads(n, 0, x, heads)?, with_heads(n, 1, k, shared)?, with_heads(n, 2, v, shared)?]);
    }
    let all = with_heads(n, 0, x, heads + 2 * shared)?;
    let parts = split_along(n, all, 1, &[heads.into(), shared.into(), shared.into()])?;
    Ok([parts[0], parts[1], parts[2]])
}

/// Each sample has its own length. Its new tokens end there, unless they are a first prompt with padding.
fn group_query_attention(n: &mut Node) -> Result<Outputs> {
    without(n, 11..n.inputs.len(), &[("causal", 1), ("qk_output", 0), ("sliding_window_cache", 0)])?;
    if n.int("smooth_softmax", -1)? == 1 {
        return Err("smooth_softmax is not supported".into());
    }
    // These matter only with inputs that have been refused.
    n.optional_float("qk_norm_epsilon")?;
    ["k_quant_type", "v_quant_type"].iter().try_for_each(|name| n.choice(name, &["NONE"]).map(drop))?;
    let [mut q, mut k, v] = grouped_operands(n)?;
    let batch = q.dim(0);
    let count = q.dim(2);
    let last = index_input(n, 5)?;
    n.require(last.count().equals(batch).and(k.dim(0).equals(batch)).and(k.dim(2).equals(count)), || {
        "the queries, keys and lengths must agree in their samples and tokens".into()
    })?;
    require_compatible(n, [q, k, v])?;
    let last = n.reshape(last, &[batch]);
    let starts = n.apply(last, |last| (last.cast(DType::I64) + 1 - count).max(0));
    let total = n.scalar_input(6)?.ok_or("the total length is missing")?;
    let total = n.size(total);
    let is_interleaved = n.flag("rotary_interleaved", false)?;
    if n.flag("do_rotary", false)? {
        let positions = match n.optional(9)? {
            Some(_) => {
                // A first prompt counts on from the very first of them.
                let given = positions(n, 9, q)?;
                n.map(&given.shape(), |at| {
                    Expr::guard(total.equals(count), given.at(&[0.into(); 2]) + at[1], given.at(at))
                })
            }
            None => n.map(&[batch, count], |at| starts.at(&at[..1]) + at[1]),
        };
        let [_, pairs] = extents(n, 7)?;
        (q, k) =
            (turned(n, q, 7, positions, pairs, is_interleaved)?, turned(n, k, 7, positions, pairs, is_interleaved)?);
    }

    let k = cached(n, 3, k, starts, total)?;
    let v = cached(n, 4, v, starts, total)?;
    let scores = scaled_scores(n, [q, k, v])?;
    let cap = n.float("softcap", 0.0)?;
    let scores = if cap > 0.0 { n.apply(scores, |score| (score / cap).tanh() * cap) } else { scores };
    let scores = plus(n, scores, 10)?;
    let window = n.int("local_window_size", -1)?.min(SYMBOL_LIMIT);
    let y = attended(n, scores, v, |at| {
        let distance = starts.at(&at[..1]) + at[2] - at[3];
        let is_seen = distance.at_least(0) & last.at(&at[..1]).at_least(at[3]);
        if window >= 0 { is_seen & distance.less(window) } else { is_seen }
    })?;
    Ok(vec![y, k, v].into())
}

/// The cache at `position` with `new` written at each sample's start, and zeros after that.
fn cached(n: &mut Node, position: usize, new: Tensor, starts: Tensor, total: Dim) -> Result<Tensor> {
    let past = n.optional_like(position, new)?;
    let count = new.dim(2);
    let stored = if past.is_some() { extents::<4>(n, position)?[2] } else { 0.into() };
    n.require_shape(position, &replaced(&new.shape(), 2, stored))?;
    let length = total.larger(stored);
    let fault = n.message("a sequence length does not fit the cache");
    n.require(length.at_least(count), || "the total length must include the new tokens".into())?;
    Ok(n.map(&replaced(&new.shape(), 2, length), |at| {
        starts.at(&at[..1]).lookup(stored.smaller(length - count) + 1, &fault, |start| {
            let offset = at[2] - start;
            let fresh = Expr::guard(offset.within(count), new.at(&replaced(at, 2, offset)), 0);
            past.map_or(fresh, |past| Expr::guard(offset.below(0), past.at(at), fresh))
        })
    }))
}
