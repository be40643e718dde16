//! Small codes packed into bytes or words along one axis.

use crate::{
    ElementType,
    element::bitstream::Fields,
    node::{OnnxNode, Outputs},
    operator::{Operator, op},
};
use aotc_ir::{
    DType, Dim, Expr,
    graph::{Result, replaced},
};

pub const OPERATORS: &[Operator] = &[op("Pack", pack), op("Unpack", unpack)];

/// Each `group` of codes is the digits of a number in `radix`, which takes `width` bits.
struct Layout {
    radix: i64,
    group: i64,
    width: i64,
    word_bits: i64,
}

impl Layout {
    fn new(n: &OnnxNode, word: ElementType) -> Result<Self> {
        if word != ElementType::native(DType::U8) && word != ElementType::native(DType::U32) {
            return Err(format!("the words must be uint8 or uint32, not {word}"));
        }
        let (radix, group): (i64, i64) =
            match (n.optional_int("bits")?, n.optional_int("radix")?, n.optional_int("group_size")?) {
                (Some(bits @ 1..=8), None, None) => (1 << bits, 1),
                (None, Some(radix @ 2..=256), Some(group @ 1..=63)) => (radix, group),
                _ => return Err("give either bits from 1 to 8, or a radix from 2 to 256 and a group_size".into()),
            };
        let numbers = radix.checked_pow(group as u32).ok_or("a group must fit in 63 bits")?;
        Ok(Self { radix, group, width: i64::from((numbers - 1).ilog2()) + 1, word_bits: word.bits().into() })
    }

    fn working_type(&self) -> DType {
        if self.width < 32 { DType::U32 } else { DType::U64 }
    }

    fn groups(&self, codes: Dim) -> Fields {
        Fields { count: codes.div_ceil(self.group), bits: self.width }
    }

    fn words(&self, codes: Dim) -> Fields {
        Fields { count: (self.groups(codes).count * self.width).div_ceil(self.word_bits), bits: self.word_bits }
    }

    fn place_value(&self, digit: i64) -> i64 {
        self.radix.pow(digit as u32)
    }
}

fn pack(n: &mut OnnxNode) -> Result<Outputs> {
    let x = n.integer_input(0)?;
    let word = ElementType::from_code(n.int("output_type", 2)?)?;
    let layout = Layout::new(n, word)?;
    let axis = n.axis(-1, x.rank())?;
    let codes = x.dim(axis);
    let dtype = layout.working_type();
    let numbers = n.map(&replaced(&x.shape(), axis, layout.groups(codes).count), |at| {
        (0..layout.group).fold(Expr::int(dtype, 0), |number, digit| {
            let position = at[axis] * layout.group + digit;
            number
                + Expr::guard(position.below(codes), x.at(&replaced(at, axis, position)).cast(dtype), 0)
                    * layout.place_value(digit)
        })
    });
    let packed = n.map(&replaced(&x.shape(), axis, layout.words(codes).count), |at| {
        let number = |position| numbers.at(&replaced(at, axis, position));
        layout.groups(codes).regrouped(number, layout.word_bits, at[axis]).cast(word.computed_as())
    });
    Ok(packed.into())
}

fn unpack(n: &mut OnnxNode) -> Result<Outputs> {
    let x = n.input(0)?;
    let count = n.scalar_input(1)?.ok_or("the count is missing")?;
    let layout = Layout::new(n, n.element_type(0)?)?;
    let axis = n.axis(-1, x.rank())?;
    let codes = n.integer(count);
    let dtype = layout.working_type();
    n.require(codes.at_least(0), || "the count must not be negative".into())?;
    let codes = codes.larger(0);
    n.require_shape(0, &replaced(&x.shape(), axis, layout.words(codes).count))?;
    let place_values =
        n.constant_of(dtype, &[layout.group], (0..layout.group).map(|digit| layout.place_value(digit) as u64));
    let unpacked = n.map(&replaced(&x.shape(), axis, codes), |at| {
        let word = |position| x.at(&replaced(at, axis, position)).cast(dtype);
        let number = layout.words(codes).regrouped(word, layout.width, at[axis] / layout.group);
        let code = if layout.group == 1 {
            number
        } else {
            number / place_values.at(&[at[axis] % layout.group]) % layout.radix
        };
        code.cast(DType::U8)
    });
    Ok(unpacked.into())
}
