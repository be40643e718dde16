//! Weights that a file has in quantized blocks already, as a DequantizeLinear with a `block_size` gives them.

use super::selection::WeightProduct;
use crate::{Binary, DType, Dim, Expr, Node, Var, analysis::axes::factor, scalar, tuning::LONG_LOOP};

/// A weight that is `(code − zero) × scale`, with an unsigned code. Only that varies within a block.
pub struct Given {
    block: Var,
    pub step: Var,
    pub bits: i64,
    code: Expr,
    zero: Expr,
    scale: Expr,
}

impl Given {
    pub fn of(product: &WeightProduct) -> Option<Self> {
        let weight = product.weight;
        if !weight.is_constant() || weight.dtype() != DType::F32 || weight.body().is_none() {
            return None;
        }
        let element = weight.inlined_at(&product.index);
        let Node::Binary(Binary::Mul, centered, scale) = element.node() else { return None };
        let size = factor(scale.loads().into_iter().flat_map(|(_, index)| index), product.step)?;
        let block = Var::index("b", product.step.extent() / size);
        let step = Var::index("k", size);
        let place = [(product.step, Dim::from(block) * size + step)];
        let [centered, scale] = [centered.without_cast(), scale].map(|part| part.substitute(&place));
        let (code, zero) = match centered.node() {
            Node::Binary(Binary::Sub, code, zero) if centered.dtype() == DType::I32 => (code, zero),
            _ => (centered.cast(DType::I32), Expr::int(DType::I32, 0)),
        };
        let Node::Load(codes, _) = code.without_cast().node() else { return None };
        let is_byte = |value: Expr| matches!(value.without_cast().dtype(), DType::I8 | DType::U8);
        let has_byte_zero = is_byte(zero) || zero.as_dim().is_some_and(|it| it.range().lies_in(codes.dtype().range()));
        let has_whole_groups = (size % LONG_LOOP).is(0) && size.never_exceeds(i16::MAX as i64);
        if !is_byte(code) || !has_byte_zero || !has_whole_groups || zero.uses(step) || scale.uses(step) {
            return None;
        }
        // Codes of four bits have been imported as bytes.
        let bytes = codes.evaluated().ok()?;
        let middle = |bits: i64| if codes.dtype().is_signed_integer() { 1 << (bits - 1) } else { 0 };
        let is_nibble = |at: usize| (0..16).contains(&(scalar::read(codes.dtype(), &bytes, at) as i64 + middle(4)));
        let bits = if (0..bytes.len()).all(is_nibble) { 4 } else { 8 };
        Some(Self { block, step, bits, code: code + middle(bits), zero: zero + middle(bits), scale })
    }

    pub fn code(&self, block: Dim, step: Dim) -> Expr {
        let code = self.code.substitute(&[(self.block, block), (self.step, step)]);
        if self.bits == 8 { code.cast(DType::U8) } else { code.field(0, self.bits) }
    }

    pub fn has_zeros(&self) -> bool {
        self.zero.as_constant() != Some(1 << (self.bits - 1))
    }

    pub fn zero(&self, block: Dim) -> Expr {
        self.zero.substitute(&[(self.block, block)]).cast(DType::I16).cast(DType::I32)
    }

    pub fn scale(&self, block: Dim) -> Expr {
        self.scale.substitute(&[(self.block, block)])
    }
}
