//! Starting programs and judging how they end.

use std::process::{Command, Output};

pub fn aotc() -> Command {
    Command::new(env!("CARGO_BIN_EXE_aotc"))
}

pub trait Run {
    /// A program that is not installed fails the test.
    fn ends_with(&mut self, status: i32) -> Output;

    /// Gives what the program printed.
    #[track_caller]
    fn succeeds(&mut self) -> String {
        String::from_utf8(self.ends_with(0).stdout).expect("the output is text")
    }

    /// Gives the message of a program that must fail, and print nothing else.
    #[track_caller]
    fn fails(&mut self, status: i32) -> String {
        let output = self.ends_with(status);
        assert!(output.stdout.is_empty(), "a failure was reported on stdout");
        String::from_utf8(output.stderr).expect("the message is text")
    }
}

impl Run for Command {
    #[track_caller]
    fn ends_with(&mut self, status: i32) -> Output {
        let output = match self.output() {
            Ok(output) => output,
            Err(error) => panic!("cannot start {:?}: {error}; scripts/test.sh installs it", self.get_program()),
        };
        let printed = str::from_utf8(&output.stdout).ok().filter(|text| !text.contains('\0')).unwrap_or_default();
        let complaint = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(status), "{self:?}\nended with {}\n{printed}{complaint}", output.status);
        output
    }
}

#[track_caller]
pub fn assert_says(message: &str, parts: &[&str]) {
    for part in parts {
        assert!(message.contains(part), "this does not say {part:?}:\n{message}");
    }
}
