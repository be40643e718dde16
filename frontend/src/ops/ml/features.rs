//! Operators that prepare features, or pick among them. Features lie along the last axis.

use super::{attributes, classes, scores, tables};
use crate::{
    node::{OnnxNode, Outputs},
    operator::{Operator, op},
    value::Value,
};
use aotc_ir::{
    Binary, DType, Dim, Expr, Operand, Tensor,
    graph::{Result, replaced},
    metadata::Legend,
};

pub const OPERATORS: &[Operator] = &[
    op("ai.onnx.ml.ArrayFeatureExtractor", array_feature_extractor),
    op("ai.onnx.ml.Binarizer", binarizer).limited("NaN gives 0, where ONNX Runtime fails."),
    op("ai.onnx.ml.FeatureVectorizer", feature_vectorizer),
    op("ai.onnx.ml.Imputer", imputer),
    op("ai.onnx.ml.Normalizer", normalizer)
        .limited("`MAX` divides by the greatest value, not magnitude, as in ONNX Runtime."),
    op("ai.onnx.ml.Scaler", scaler),
    op("ai.onnx.ml.ZipMap", zip_map).limited("Its result must be an output of the model, where it stays a matrix."),
];

/// Demands that the vector `values`, from the attribute `name`, has one element or one for each feature of `x`.
fn per_feature(n: &mut OnnxNode, x: Tensor, name: &str, values: Tensor) -> Result<Tensor> {
    let count = values.dim(0);
    if count.is(1) {
        return Ok(n.reshape(values, &[]));
    }
    let rule = format!("{name} has {count} values, but must have 1, or 1 for each feature of {}", n.describe(0));
    if !(1..=2).contains(&x.rank()) {
        return Err(rule);
    }
    n.require(x.dim(x.rank() - 1).equals(count), || rule)?;
    Ok(values)
}

fn floats_per_feature(n: &mut OnnxNode, x: Tensor, name: &str, default: Option<f64>) -> Result<Tensor> {
    let mut values = attributes::floats(n, name)?;
    if values.is_empty() {
        values.push(default.ok_or_else(|| format!("the attribute {name:?} is missing"))?);
    }
    let values = tables::floats(n, x.dtype(), &[values.len()], &values);
    per_feature(n, x, name, values)
}

fn scaler(n: &mut OnnxNode) -> Result<Outputs> {
    let x = n.numeric_input(0)?;
    let x = if x.dtype().is_float() { x } else { n.cast(x, DType::F32) };
    let offset = floats_per_feature(n, x, "offset", Some(0.0))?;
    let scale = floats_per_feature(n, x, "scale", Some(1.0))?;
    let y = n.elementwise([x, offset, scale], |[x, offset, scale]| ((x - offset) * scale).cast(DType::F32))?;
    Ok(Value::native(y).into())
}

fn imputer(n: &mut OnnxNode) -> Result<Outputs> {
    let x = n.numeric_input(0)?;
    let missing_float = n.float("replaced_value_float", 0.0)?;
    let missing_integer = n.int("replaced_value_int64", 0)?;
    let (missing, imputed) = if x.dtype().is_float() {
        (Expr::float(x.dtype(), missing_float), floats_per_feature(n, x, "imputed_value_floats", None)?)
    } else {
        let name = "imputed_value_int64s";
        let imputed = attributes::integers(n, name)?;
        let imputed = tables::integers(n, x.dtype(), imputed);
        (Expr::int(x.dtype(), missing_integer), per_feature(n, x, name, imputed)?)
    };
    let is_missing = |x: Expr| x.equals(missing) | (x.is_nan() & missing.is_nan());
    Ok(n.elementwise([x, imputed], |[x, imputed]| is_missing(x).select(imputed, x))?.into())
}

fn binarizer(n: &mut OnnxNode) -> Result<Outputs> {
    let x = n.numeric_input(0)?;
    let threshold = n.float("threshold", 0.0)?;
    let compared = if x.dtype().is_float() { x.dtype() } else { DType::F64 };
    Ok(n.apply(x, |x| x.cast(compared).greater(threshold).cast(x.dtype())).into())
}

fn normalizer(n: &mut OnnxNode) -> Result<Outputs> {
    let x = scores::samples(n)?;
    let x = n.cast(x, DType::F32);
    let kind = n.choice("norm", &["MAX", "L1", "L2"])?;
    let norms = n.map(&[x.dim(0), 1.into()], |at| {
        let feature = |k: &[Dim]| x.at(&[at[0], k[0]]);
        let without_nan = |x: Expr| x.is_nan().select(f64::NEG_INFINITY.like(x), x);
        match kind {
            "MAX" => Expr::reduce(Binary::Max, &[x.dim(1)], |k| without_nan(feature(k))),
            "L1" => Expr::sum(&[x.dim(1)], |k| feature(k).abs()),
            _ => Expr::sum(&[x.dim(1)], |k| feature(k) * feature(k)).sqrt(),
        }
    });
    let y = n.elementwise([x, norms], |[x, norm]| norm.equals(0.0).select(x, x / norm))?;
    let shape = n.input(0)?.shape();
    Ok(Value::native(n.reshape(y, &shape)).into())
}

fn array_feature_extractor(n: &mut OnnxNode) -> Result<Outputs> {
    let x = match n.input(0)? {
        x if x.rank() == 0 => return Err(format!("{} must have an axis", n.describe(0))),
        x if x.rank() == 1 => n.reshape(x, &[1.into(), x.dim(0)]),
        x => x,
    };
    let indices = n.integer_input(1)?;
    let indices = n.reshape(indices, &[indices.count()]);
    let last = x.rank() - 1;
    let fault = n.message(&format!("an index is out of range for {}", n.describe(0)));
    let y = n.map(&replaced(&x.shape(), last, indices.dim(0)), |at| {
        indices.at(&at[last..]).lookup(x.dim(last), &fault, |feature| x.at(&replaced(at, last, feature)))
    });
    Ok(y.into())
}

/// Joins the rows of its inputs, each cut or padded with zeros to its stated width.
fn feature_vectorizer(n: &mut OnnxNode) -> Result<Outputs> {
    n.input(0)?;
    let widths = attributes::integers(n, "inputdimensions")?;
    attributes::require_lengths(n.inputs.len(), &[("inputdimensions", widths.len())])?;
    let mut pieces = Vec::new();
    for (position, &width) in widths.iter().enumerate() {
        let width = Dim::from(attributes::position("inputdimensions", width, i32::MAX as usize)?);
        let x = n.numeric_input(position)?;
        let x = n.cast(x, DType::F32);
        let rows = if x.rank() < 2 { 1.into() } else { x.dim(0) };
        let features = if x.rank() < 2 { x.count() } else { Dim::product(&x.shape()[1..]) };
        let matrix = n.reshape(x, &[rows, features]);
        let pads = [(0.into(), 0.into()), (0.into(), width - features)];
        pieces.push(n.pad(matrix, &pads, Expr::float(DType::F32, 0.0)));
    }
    Ok(Value::native(n.concat(&pieces, 1)?).into())
}

fn zip_map(n: &mut OnnxNode) -> Result<Outputs> {
    let keys = classes::read(n, "classlabels_int64s")?;
    let x = scores::samples(n)?;
    let rule = format!("{} must have a column for each of the {} keys", n.describe(0), keys.count());
    n.require(x.dim(1).equals(keys.count()), || rule)?;
    let matrix = n.map(&[x.dim(0), keys.count().into()], |at| x.at(at).cast(DType::F32));
    Ok(Value::Coded(matrix, Legend::Keys(keys)).into())
}
