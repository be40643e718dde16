//! A place in one line of text.

pub type Parsed<T> = Result<T, String>;

#[derive(Clone, Copy)]
pub struct Cursor<'a>(&'a str);

impl<'a> Cursor<'a> {
    pub fn new(text: &'a str) -> Self {
        Self(text.trim())
    }

    pub fn rest(self) -> &'a str {
        self.0
    }

    pub fn fail<T>(self, wanted: &str) -> Parsed<T> {
        Err(format!("expected {wanted} at {:?}", self.0))
    }

    fn take(&mut self, bytes: usize) -> &'a str {
        let (taken, rest) = self.0.split_at(bytes);
        self.0 = rest.trim_start();
        taken
    }

    /// Moves past `text`, if that comes next.
    pub fn eat(&mut self, text: &str) -> bool {
        let is_next = self.0.starts_with(text);
        if is_next {
            self.take(text.len());
        }
        is_next
    }

    pub fn expect(&mut self, text: &str) -> Parsed<()> {
        if self.eat(text) { Ok(()) } else { self.fail(&format!("{text:?}")) }
    }

    pub fn expect_end(self) -> Parsed<()> {
        if self.0.is_empty() { Ok(()) } else { self.fail("the end of the line") }
    }

    /// A name or a number without its sign. It is empty if neither comes next.
    pub fn word(&mut self) -> &'a str {
        let is_number = self.0.starts_with(|first: char| first.is_ascii_digit());
        let ends = |&(at, letter): &(usize, char)| {
            let is_exponents_sign = is_number && letter == '-' && self.0[..at].ends_with('e');
            !(letter.is_alphanumeric() || letter == '_' || letter == '.' || is_exponents_sign)
        };
        let end = self.0.char_indices().find(ends).map_or(self.0.len(), |(at, _)| at);
        self.take(end)
    }

    pub fn quoted(&mut self) -> Parsed<&'a str> {
        let Some((inside, _)) = self.0.strip_prefix('"').and_then(|rest| rest.split_once('"')) else {
            return self.fail("a name in quotes");
        };
        self.take(inside.len() + 2);
        Ok(inside)
    }

    /// Items that commas separate, up to and past `closer`.
    pub fn list<T>(&mut self, closer: &str, mut item: impl FnMut(&mut Self) -> Parsed<T>) -> Parsed<Vec<T>> {
        let mut items = Vec::new();
        while !self.eat(closer) {
            if !items.is_empty() {
                self.expect(",")?;
            }
            items.push(item(self)?);
        }
        Ok(items)
    }
}
