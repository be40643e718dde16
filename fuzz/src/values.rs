//! Changes to numbers, shapes, constants and attributes, with a taste for the edges of their ranges.

use aotc_frontend::{
    ElementType,
    proto::{
        AttributeProto, TensorProto, TensorShapeProto, TypeProto, ValueInfoProto,
        tensor_proto::DataType,
        tensor_shape_proto::{Dimension, dimension},
        type_proto,
    },
};
use fastrand::Rng;

const MOST_CONSTANT_BYTES: usize = 2048;

pub fn pick<'a, T>(items: &'a mut [T], rng: &mut Rng) -> Option<&'a mut T> {
    rng.choice(items)
}

fn integer(old: i64, rng: &mut Rng) -> i64 {
    match rng.u8(..8) {
        0..3 => rng.i64(-2..=4),
        3 => old.wrapping_add(rng.i64(-2..=2)),
        4 => rng.i64(-70..=70),
        5 => [i64::MIN, i64::MAX, i32::MIN.into(), i32::MAX.into(), (1 << 24) - 1, 1 << 40][rng.usize(..6)],
        _ => ((1 << rng.u8(..63)) + rng.i64(-1..=1)) * if rng.u8(..4) == 0 { -1 } else { 1 },
    }
}

fn float(old: f32, rng: &mut Rng) -> f32 {
    match rng.u8(..4) {
        0 => [f32::NAN, f32::INFINITY, f32::NEG_INFINITY, f32::MAX, f32::MIN_POSITIVE, -0.0][rng.usize(..6)],
        1 => 1.0 / integer(old as i64, rng) as f32,
        _ => integer(old as i64, rng) as f32,
    }
}

/// Changes one item or all of them, or the list's length.
pub fn list<T: Clone + Default>(items: &mut Vec<T>, rng: &mut Rng, mut change: impl FnMut(T, &mut Rng) -> T) {
    let at = rng.usize(..items.len().max(1));
    match rng.u8(..16) {
        _ if items.is_empty() => items.push(change(T::default(), rng)),
        0 => items.clear(),
        1 => items.resize(rng.usize(..40), items[at].clone()),
        2 | 3 => drop(items.remove(at)),
        4 | 5 => items.insert(at, change(items[at].clone(), rng)),
        6 => rng.shuffle(items),
        7 | 8 => {
            let item = change(items[at].clone(), rng);
            items.fill(item);
        }
        _ => items[at] = change(items[at].clone(), rng),
    }
}

fn element_type(rng: &mut Rng) -> Option<i32> {
    Some(if rng.bool() { rng.i32(0..30) } else { [1, 6, 7, 9, 11][rng.usize(..5)] })
}

pub fn attribute(attribute: &mut AttributeProto, rng: &mut Rng) {
    match attribute {
        _ if rng.u8(..32) == 0 => attribute.r#type = Some(rng.i32(0..15)),
        AttributeProto { i: Some(value), .. } => *value = integer(*value, rng),
        AttributeProto { f: Some(value), .. } => *value = float(*value, rng),
        AttributeProto { t: Some(tensor), .. } => constant(tensor, rng),
        AttributeProto { s: Some(text), .. } => {
            // The letters of an Einsum equation, the one text that is not a choice among a few.
            let mut letters = text.to_vec();
            list(&mut letters, rng, |_, rng| b"abijk,.-> "[rng.usize(..10)]);
            *text = letters.into();
        }
        AttributeProto { floats, .. } if !floats.is_empty() => list(floats, rng, float),
        AttributeProto { strings, .. } if !strings.is_empty() => list(strings, rng, |text, _| text),
        AttributeProto { ints, .. } => list(ints, rng, integer),
    }
}

/// Gives a constant as much data as its type and shape need, so that it is not refused for that.
fn refill(tensor: &mut TensorProto) -> Option<()> {
    let bits = ElementType::from_code(tensor.data_type().into()).ok()?.bits() as usize;
    let bits = tensor.dims.iter().try_fold(bits, |bits, &size| bits.checked_mul(size.try_into().ok()?))?;
    let length = Some(bits.div_ceil(8)).filter(|&length| length <= MOST_CONSTANT_BYTES)?;
    let old = if tensor.raw_data().is_empty() { &[1, 0, 0, 0, 0, 0, 0, 0] } else { tensor.raw_data() };
    tensor.raw_data = Some(old.iter().copied().cycle().take(length).collect());
    Some(())
}

pub fn constant(tensor: &mut TensorProto, rng: &mut Rng) {
    fn elements<const N: usize>(data: &[u8], rng: &mut Rng, change: fn([u8; N], &mut Rng) -> [u8; N]) -> Vec<u8> {
        let mut elements = data.as_chunks().0.to_vec();
        if let Some(element) = pick(&mut elements, rng) {
            *element = change(*element, rng);
            let element = *element;
            if rng.u8(..8) == 0 {
                elements.fill(element);
            }
        }
        elements.concat()
    }
    match rng.u8(..8) {
        0 => tensor.data_type = element_type(rng),
        1 | 2 => list(&mut tensor.dims, rng, integer),
        _ => {
            let old = tensor.raw_data();
            let new = match DataType::try_from(tensor.data_type()) {
                Ok(DataType::Int64) => elements(old, rng, |x, rng| integer(i64::from_le_bytes(x), rng).to_le_bytes()),
                Ok(DataType::Int32) => elements(old, rng, |_, rng| (integer(0, rng) as i32).to_le_bytes()),
                Ok(DataType::Float) => elements(old, rng, |x, rng| float(f32::from_le_bytes(x), rng).to_le_bytes()),
                _ => elements(old, rng, |_, rng| [integer(0, rng) as u8]),
            };
            tensor.raw_data = Some(new.into());
        }
    }
    refill(tensor);
}

fn declared(input: &mut ValueInfoProto) -> Option<&mut type_proto::Tensor> {
    match input.r#type.as_mut()?.value.as_mut()? {
        type_proto::Value::TensorType(tensor) => Some(tensor),
        _ => None,
    }
}

fn axis(value: dimension::Value) -> Dimension {
    Dimension { value: Some(value), ..Default::default() }
}

fn size(axis: &Dimension) -> i64 {
    if let Some(dimension::Value::DimValue(size)) = axis.value { size } else { 2 }
}

/// Makes the same change to the type or shape of each input, so that those that agreed still do.
pub fn inputs(inputs: &mut [ValueInfoProto], rng: &mut Rng) {
    let changed = |old: Dimension, rng: &mut Rng| match rng.u8(..8) {
        0 => Dimension::default(),
        1 | 2 => axis(dimension::Value::DimParam(format!("n{}", size(&old)))),
        _ => axis(dimension::Value::DimValue(integer(size(&old), rng))),
    };
    for tensor in inputs.iter_mut().filter_map(declared) {
        let rng = &mut rng.clone();
        match rng.u8(..4) {
            0 => tensor.elem_type = element_type(rng),
            _ => list(&mut tensor.shape.get_or_insert_default().dim, rng, changed),
        }
    }
}

pub fn constant_like(mut input: ValueInfoProto) -> Option<TensorProto> {
    let name = input.name.take();
    let declared = declared(&mut input)?;
    let dims = declared.shape.as_ref()?.dim.iter().map(size).collect();
    let mut tensor = TensorProto { name, data_type: declared.elem_type, dims, ..Default::default() };
    refill(&mut tensor).map(|()| tensor)
}

pub fn input_like(constant: TensorProto) -> ValueInfoProto {
    let dim = constant.dims.iter().map(|&size| axis(dimension::Value::DimValue(size))).collect();
    let tensor = type_proto::Tensor { elem_type: constant.data_type, shape: Some(TensorShapeProto { dim }) };
    let kind = TypeProto { value: Some(type_proto::Value::TensorType(tensor)), ..Default::default() };
    ValueInfoProto { name: constant.name, r#type: Some(kind), ..Default::default() }
}
