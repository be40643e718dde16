//! The CPU quotas of Linux's control groups.
//!
//! A quota binds the groups below it too, so every folder from the process's own up to the root
//! counts. A container may see only its own part of the tree, as the root; the rest is then missing.

use crate::words::{Words, call, string};
use aotc_ir::{
    Binary, DType,
    loops::{Builder, Module, Value},
};

/// A longer line of `/proc/self/cgroup` is cut, which leaves the outer groups.
const LINE_BYTES: usize = 1024;
/// Room for a line, a root before it and a file's name after it.
const PATH_BYTES: usize = LINE_BYTES + 64;

/// One version of cgroups.
struct Tree {
    root: &'static str,
    /// The process's line in `/proc/self/cgroup` contains one of these.
    marks: &'static [&'static str],
    /// The files that hold the quota and then the period.
    files: &'static [&'static str],
}

const TREES: [Tree; 2] = [
    Tree { root: "/sys/fs/cgroup", marks: &["0::/"], files: &["/cpu.max"] },
    Tree {
        root: "/sys/fs/cgroup/cpu",
        marks: &[":cpu:", ":cpu,", ",cpu:", ",cpu,"],
        files: &["/cpu.cfs_quota_us", "/cpu.cfs_period_us"],
    },
];

/// Calls a function of the C library whose second argument is `text`.
fn call_with(code: &mut Builder, module: &mut Module, name: &'static str, first: Value, text: &str) -> Value {
    let text = string(code, module, text);
    call(code, name, &[first, text])
}

fn end_text(code: &mut Builder, at: Value) {
    code.store(DType::U8, at, 0, 0);
}

/// The first line of a file that contains one of `marks`, without its newline. Otherwise it is empty.
fn find_line(code: &mut Builder, module: &mut Module, path: Value, marks: &[&str]) -> Value {
    let file = call_with(code, module, "fopen", path, "re");
    let line = code.frame(LINE_BYTES);
    end_text(code, line);
    Builder::when(code, file, |code| {
        Builder::repeat(code, &[], |code, _| {
            let size = code.int(LINE_BYTES as i64);
            let has_read = call(code, "fgets", &[line, size, file]);
            let at_end = code.not(has_read);
            Builder::when(code, at_end, |code| end_text(code, line));
            let stops = marks.iter().fold(at_end, |stops, mark| {
                let found = call_with(code, module, "strstr", line, mark);
                code.or(stops, found)
            });
            (Vec::new(), code.not(stops))
        });
        call(code, "fclose", &[file]);
    });
    let length = call_with(code, module, "strcspn", line, "\n");
    let end = code.add(line, length);
    end_text(code, end);
    line
}

impl Tree {
    fn own_folder(&self, code: &mut Builder, module: &mut Module) -> Value {
        let list = string(code, module, "/proc/self/cgroup");
        let folder = code.frame(PATH_BYTES);
        let line = find_line(code, module, list, self.marks);
        let start = call_with(code, module, "strcspn", line, "/");
        let group = code.add(line, start);
        call_with(code, module, "strcpy", folder, self.root);
        call(code, "strcat", &[folder, group]);
        folder
    }

    /// `cores` within the quota of one folder. A missing number, or the word "max", reads as 0.
    fn limit(&self, code: &mut Builder, module: &mut Module, folder: Value, cores: Value) -> Value {
        let length = call(code, "strlen", &[folder]);
        let rest = code.frame(8);
        let ten = code.int(10);
        let end = code.add(folder, length);
        let mut numbers = Vec::new();
        for file in self.files {
            call_with(code, module, "strcpy", end, file);
            let line = find_line(code, module, folder, &[""]);
            numbers.push(call(code, "strtol", &[line, rest, ten]));
        }
        end_text(code, end);
        let after = code.get(rest, 0);
        let period = numbers.get(1).copied().unwrap_or_else(|| call(code, "strtol", &[after, rest, ten]));
        let is_limited = code.lt(0, numbers[0]);
        let last = code.sub(numbers[0], 1);
        let period = code.max(period, 1);
        let whole = code.unsigned(Binary::Div, last, period);
        let share = code.add(whole, 1);
        let limited = code.min(cores, share);
        code.select(is_limited, limited, cores)
    }

    fn limit_all(&self, code: &mut Builder, module: &mut Module, cores: Value) -> Value {
        let folder = self.own_folder(code, module);
        let after_root = code.add(folder, self.root.len() as i64);
        let results = Builder::repeat(code, &[cores], |code, cores| {
            let cores = self.limit(code, module, folder, cores[0]);
            let slash = code.int(i64::from(b'/'));
            let parent_end = call(code, "strrchr", &[folder, slash]);
            end_text(code, parent_end);
            (vec![cores], code.le(after_root, parent_end))
        });
        results[0]
    }
}

/// `cores`, or fewer if a quota of this process says so.
pub fn within_quotas(code: &mut Builder, module: &mut Module, cores: Value) -> Value {
    TREES.iter().fold(cores, |cores, tree| tree.limit_all(code, module, cores))
}
