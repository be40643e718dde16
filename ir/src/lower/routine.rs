//! A routine as scalar loops.

use super::formula::{Emitter, store};
use crate::{graph::Statement, loops::Builder};

impl Emitter<'_> {
    pub fn statements(&mut self, statements: &[Statement]) {
        statements.iter().for_each(|statement| self.statement(statement));
    }

    /// Each formula is evaluated in a scope of its own, because a store may change what it loads.
    fn statement(&mut self, statement: &Statement) {
        match statement {
            Statement::Store(place, value) => self.scoped(|this| {
                let value = this.value(*value);
                store(this, *place, value);
            }),
            Statement::For(var, body) => _ = self.over(*var, false, &[], |this, _| this.body(body)),
            Statement::While(holds, body) => {
                let enters = self.scoped(|this| this.value(*holds));
                Builder::when(self, enters, |this| {
                    Builder::repeat(this, &[], |this, _| {
                        (this.scoped(|this| this.body(body)), this.scoped(|this| this.value(*holds)))
                    });
                });
            }
            Statement::If(holds, then, otherwise) => {
                let holds = self.scoped(|this| this.value(*holds));
                self.branch(holds, |this, taken| this.body(if taken { then } else { otherwise }));
            }
            Statement::Lookup { var, position, fault, body } => {
                let position = self.scoped(|this| this.value(*position));
                self.lookup(
                    *var,
                    position,
                    fault,
                    |this, is_inside| if is_inside { this.body(body) } else { this.stop() },
                );
            }
        }
    }

    fn body(&mut self, statements: &[Statement]) -> Vec<crate::loops::Value> {
        self.statements(statements);
        Vec::new()
    }

    /// Leaves after a fault, since a loop whose body was skipped might never end.
    fn stop(&mut self) -> Vec<crate::loops::Value> {
        let always = self.code.int(1);
        Builder::when(self, always, |this| this.code.push(crate::loops::Statement::Return(None)));
        Vec::new()
    }
}
