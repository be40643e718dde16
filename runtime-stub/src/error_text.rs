//! Failures whose messages hold numbers of the call that failed.
//!
//! The message is a template in the library. A failing function stores the numbers in the context, and one
//! shared function writes the text there.

use crate::{
    context::{ERROR, Layout, MESSAGE_BYTES, MESSAGE_NUMBERS},
    words::Words,
};
use aotc_ir::{
    DType, Dim,
    loops::{Builder, Function, Value},
};

/// In a template, each of these takes the next number. The first writes it. The second leaves out all up to
/// the next [`END`] unless the number is 0. The third writes the C string at that address.
const NUMBER: u8 = 1;
const UNLESS: u8 = 2;
const STRING: u8 = 3;
const END: u8 = 4;
const MOST_DIGITS: usize = 20;

#[derive(Clone, Copy)]
pub enum Number {
    Size(Dim),
    Computed(Value),
}

impl From<Dim> for Number {
    fn from(size: Dim) -> Self {
        Self::Size(size)
    }
}

impl From<Value> for Number {
    fn from(value: Value) -> Self {
        Self::Computed(value)
    }
}

#[derive(Default)]
pub struct ErrorText {
    pub template: String,
    pub numbers: Vec<Number>,
}

impl ErrorText {
    pub fn new(text: &str) -> Self {
        Self::default().text(text)
    }

    /// Starts with the C string at `address`.
    pub fn after(address: Value) -> Self {
        Self::default().marked(STRING, address.into())
    }

    pub fn text(mut self, text: &str) -> Self {
        self.template.extend(text.chars().map(|letter| if letter <= END.into() { '?' } else { letter }));
        self
    }

    pub fn number(self, number: impl Into<Number>) -> Self {
        self.marked(NUMBER, number.into())
    }

    /// Text for the calls in which a condition does not hold.
    pub fn text_unless(self, holds: Dim, text: &str) -> Self {
        let mut report = self.marked(UNLESS, holds.into()).text(text);
        report.template.push(END.into());
        report
    }

    /// Once the context has no room for more numbers, a question mark stands for each.
    fn marked(mut self, mark: u8, number: Number) -> Self {
        if self.numbers.len() == MESSAGE_NUMBERS {
            return self.text(if mark == NUMBER { "?" } else { "" });
        }
        self.template.push(mark.into());
        self.numbers.push(number);
        self
    }
}

/// Where the text has got to.
struct TextWriter {
    code: Builder,
    /// What would lie beyond this address is dropped.
    limit: Value,
}

impl AsMut<Builder> for TextWriter {
    fn as_mut(&mut self) -> &mut Builder {
        &mut self.code
    }
}

/// `fn(context, template)`: writes the message, cut short if need be, and makes it the context's error.
pub fn function(layout: &Layout) -> Function {
    let mut code = Builder::new(2, 1);
    let [context, template] = code.parameters();
    let start = code.field(context, layout.message);
    let numbers = code.field(context, layout.message_numbers);
    let limit = code.field(start, (MESSAGE_BYTES - MOST_DIGITS - 2) as i32);
    let is_shown = code.int(1);
    let mut writer = TextWriter { code, limit };
    let last = Builder::repeat(&mut writer, &[template, start, numbers, is_shown], |writer, state| {
        let &[from, to, numbers, is_shown] = state else { unreachable!("the state has four values") };
        let byte = writer.code.load(DType::U8, from, 0);
        let number = writer.code.get(numbers, 0);
        let to = writer.piece(to, byte, number, is_shown);
        let code = &mut writer.code;
        let takes_number = code.le(byte, i64::from(STRING));
        let taken = code.mul(takes_number, 8);
        let is_start = code.eq(byte, i64::from(UNLESS));
        let is_end = code.eq(byte, i64::from(END));
        let is_zero = code.not(number);
        let is_shown = code.or(is_shown, is_end);
        let next = vec![code.add(from, 1), to, code.add(numbers, taken), code.select(is_start, is_zero, is_shown)];
        let following = code.load(DType::U8, from, 1);
        (next, code.ne(following, 0))
    });
    let mut code = writer.code;
    code.store(DType::U8, last[1], 0, 0);
    code.set(context, ERROR, start);
    code.give(0);
    code.finish()
}

/// Each of these writes at `to`, and gives the address behind that.
impl TextWriter {
    /// What one byte of a template stands for.
    fn piece(&mut self, to: Value, byte: Value, number: Value, is_shown: Value) -> Value {
        let is_letter = self.code.lt(i64::from(END), byte);
        let is_letter = self.code.and(is_letter, is_shown);
        let to = self.only_if(is_letter, to, |writer| writer.letter(to, byte));
        let is_number = self.code.eq(byte, i64::from(NUMBER));
        let to = self.only_if(is_number, to, |writer| writer.number(to, number));
        let is_string = self.code.eq(byte, i64::from(STRING));
        self.only_if(is_string, to, |writer| writer.string(to, number))
    }

    /// Nothing is written unless `condition` holds and there is room.
    fn only_if(&mut self, condition: Value, to: Value, write: impl Fn(&mut Self) -> Value) -> Value {
        let has_room = self.code.unsigned(aotc_ir::Binary::Lt, to, self.limit);
        let writes = self.code.and(condition, has_room);
        Builder::branch(self, writes, |writer, writes| vec![if writes { write(writer) } else { to }])[0]
    }

    fn letter(&mut self, to: Value, byte: Value) -> Value {
        self.code.store(DType::U8, to, 0, byte);
        self.code.add(to, 1)
    }

    fn string(&mut self, to: Value, from: Value) -> Value {
        let last = Builder::repeat(self, &[from, to], |writer, state| {
            let byte = writer.code.load(DType::U8, state[0], 0);
            let is_letter = writer.code.ne(byte, 0);
            let to = writer.only_if(is_letter, state[1], |writer| writer.letter(state[1], byte));
            (vec![writer.code.add(state[0], 1), to], is_letter)
        });
        last[1]
    }

    fn number(&mut self, to: Value, number: Value) -> Value {
        let code = &mut self.code;
        let is_negative = code.lt(number, 0);
        code.store(DType::U8, to, 0, i64::from(b'-'));
        let first = code.add(to, is_negative);
        // Division truncates, so this also works for the one negative number that has no opposite.
        let ten = code.int(10);
        let counted = Builder::repeat(code, &[number, first], |code, state| {
            let rest = code.binary(aotc_ir::Binary::Div, state[0], ten);
            (vec![rest, code.add(state[1], 1)], code.ne(rest, 0))
        });
        let end = counted[1];
        Builder::repeat(code, &[number, end], |code, state| {
            let rest = code.binary(aotc_ir::Binary::Div, state[0], ten);
            let tens = code.mul(rest, 10);
            let digit = code.sub(state[0], tens);
            let opposite = code.sub(0, digit);
            let digit = code.max(digit, opposite);
            let letter = code.add(digit, i64::from(b'0'));
            let place = code.sub(state[1], 1);
            code.store(DType::U8, place, 0, letter);
            (vec![rest, place], code.ne(rest, 0))
        });
        end
    }
}
